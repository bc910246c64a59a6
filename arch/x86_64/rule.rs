//! A frame in 30 bits.
//!
//! ```text
//! 29        18 17  15 14  12 11   9 8    6 5    3 2    0
//! |  size / 8 |  r15 |  r12 |  r14 |  rbp |  rbx |  r13 |
//! ```
//!
//! The return address is always at `cfa - 8`. Compilers push registers straight under it, so a
//! register's field names one of the seven slots there: it is at `cfa - 72 + 8 * field`, or not
//! saved if the field is 0.
//! No frame has a size of 0, so that stands for a frame record:
//! `(ip, sp, rbp) = (*(rbp + 8), rbp + 16, *rbp)`.

use super::{R12, R13, R14, R15, RBP, RBX, RIP, X86_64};
use crate::arch::{Arch, Field, Layout, Link, Rule, Save};
use crate::registers::{Register, RegisterMask};

const FRAME_POINTER: Field = Field::new(6, 3);
const SAVES: [(Register, Field); 6] = [
    (RBX, Field::new(3, 3)),
    (RBP, FRAME_POINTER),
    (R12, Field::new(12, 3)),
    (R13, Field::new(0, 3)),
    (R14, Field::new(9, 3)),
    (R15, Field::new(15, 3)),
];
const WORDS: Field = Field::new(18, 12);

pub(super) fn pack(layout: &Layout<X86_64>) -> Option<Rule> {
    let depth = |register: Register| layout.depths[register.index()];
    let slot_of = |register: Register| match depth(register) / 8 {
        0 => Some(0),
        words @ 2..=8 => Some(9 - words),
        _ => None,
    };
    if depth(RIP) != 8 || layout.size == 0 {
        return None;
    }
    let words = match layout.from_fp {
        false => layout.size / 8,
        true => (layout.size == 16 && depth(RBP) == 16).then_some(0)?,
    };
    let mut bits = WORDS.put(words)?;
    for (register, field) in SAVES {
        bits |= field.put(slot_of(register)?)?;
    }
    Some(Rule::from_bits(bits))
}

#[inline(always)]
pub(super) fn link(rule: Rule) -> Link {
    Link {
        from_fp: WORDS.get(rule) == 0,
        above_sp: WORDS.get(rule) * 8,
        above_fp: 16,
        ip: Save { is_saved: true, depth: 8 },
        fp: in_slot(FRAME_POINTER.get(rule)),
        has_record: WORDS.get(rule) == 0,
    }
}

#[inline(always)]
pub(super) fn saves(rule: Rule, mut save: impl FnMut(Register, Save)) -> RegisterMask {
    for (register, field) in SAVES {
        save(register, in_slot(field.get(rule)));
    }
    // Each field starts at its register's index, but for those of r13 and r14.
    let bits = u64::from(rule.bits());
    let used = (bits | bits >> 1 | bits >> 2) & 0o111111;
    RegisterMask::from_bits(used | used << 13 | used << 5).among(X86_64::CALLEE_SAVED)
}

#[inline(always)]
fn in_slot(slot: u64) -> Save {
    Save { is_saved: slot != 0, depth: 72 - 8 * slot }
}
