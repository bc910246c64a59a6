//! A frame in 30 bits.
//!
//! ```text
//! 29        18 17  15 14  12 11   9 8    6 5    3 2    0
//! |  size / 8  | rbp |  r15 |  r14 |  r13 |  r12 |  rbx |
//! ```
//!
//! The return address is always at `cfa - 8`. Compilers push registers straight under it, so a
//! register's field counts pushes: it is at `cfa - 8 - 8 * field`, or not saved if the field is 0.
//! Six registers need at most six pushes, which leaves 7 in rbp's field to mean a frame record:
//! `(ip, sp, rbp) = (*(rbp + 8), rbp + 16, *rbp)`.

use super::{R12, R13, R14, R15, RBP, RBX, RIP, X86_64};
use crate::arch::{Layout, Link};
use crate::cache::{Field, Rule};
use crate::registers::Register;

const SAVES: [(Register, Field); 5] = [
    (RBX, Field::new(0, 3)),
    (R12, Field::new(3, 3)),
    (R13, Field::new(6, 3)),
    (R14, Field::new(9, 3)),
    (R15, Field::new(12, 3)),
];
const FRAME_POINTER: Field = Field::new(15, 3);
const WORDS: Field = Field::new(18, 12);

const FRAME_RECORD: u64 = 7;

pub(super) fn pack(layout: &Layout<X86_64>) -> Option<Rule> {
    let depth = |register: Register| layout.depths[register.index()];
    let pushes = |register: Register| match depth(register) / 8 {
        0 => Some(0),
        words @ 2..=7 => Some(words - 1),
        _ => None,
    };
    if depth(RIP) != 8 || layout.size == 0 {
        return None;
    }
    let frame_pointer = match layout.from_fp {
        false => pushes(RBP)?,
        true => (layout.size == 16 && depth(RBP) == 16).then_some(FRAME_RECORD)?,
    };
    let mut bits = WORDS.put(layout.size / 8)? | FRAME_POINTER.put(frame_pointer)?;
    for (register, field) in SAVES {
        bits |= field.put(pushes(register)?)?;
    }
    Some(Rule::from_bits(bits))
}

#[inline(always)]
pub(super) fn link(rule: Rule) -> Link {
    match FRAME_POINTER.get(rule) {
        FRAME_RECORD => Link { from_fp: true, size: 16, ip_depth: 8, fp_depth: 16 },
        pushes => Link {
            from_fp: false,
            size: WORDS.get(rule) * 8,
            ip_depth: 8,
            fp_depth: depth_of(pushes),
        },
    }
}

#[inline(always)]
pub(super) fn saves(rule: Rule, mut save: impl FnMut(Register, u64)) {
    for (register, field) in SAVES {
        save(register, depth_of(field.get(rule)));
    }
}

#[inline(always)]
fn depth_of(pushes: u64) -> u64 {
    if pushes == 0 { 0 } else { 8 + 8 * pushes }
}
