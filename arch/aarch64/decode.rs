//! What an instruction does to the frame, and where it leads.

use super::{Aarch64, SP, X29, X30};
use crate::arch::{Arch, Call, Effect, Flow, Instruction, Transfer};
use crate::registers::Register;

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn field(self, shift: u32, width: u32) -> u32 {
        self.0 >> shift & ((1 << width) - 1)
    }

    fn signed(self, shift: u32, width: u32) -> i32 {
        (self.0 << (32 - shift - width)) as i32 >> (32 - width)
    }
}

#[inline]
pub(super) fn decode(address: u64, read: impl Fn(u64) -> Option<u64>) -> Option<Instruction> {
    let read = |address: u64| Some(Word(read(address)? as u32));
    let word = read(address).filter(|_| address.is_multiple_of(4))?;
    let earlier = |count: u64| read(address.wrapping_sub(4 * count));
    let (effect, flow) = (effect(word, earlier), flow(word, address));
    Some(Instruction { end: address.checked_add(4)?, effect, flow })
}

#[inline]
fn flow(word: Word, address: u64) -> Flow {
    let target = |shift: u32, width: u32| {
        address.wrapping_add_signed(4 * i64::from(word.signed(shift, width)))
    };
    match word.0 >> 24 {
        0x14..=0x17 => Flow::Jump(target(0, 26)),
        0x94..=0x97 => Flow::Call(Call::Direct(target(0, 26))),
        // b.cond, cbz and cbnz; tbz and tbnz
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
        // br, blr and ret, each also with authentication
        0xd6 | 0xd7 => match (word.field(16, 8), word.field(5, 5)) {
            (0x1f, 17) => Flow::Import,
            (0x1f, _) => Flow::IndirectJump,
            (0x3f, _) => Flow::Call(Call::Indirect),
            (0x5f, 30 | 31) => Flow::Return,
            _ => Flow::Trap,
        },
        // udf and brk, but not svc
        0x00 | 0xd4 if word.0 != 0xd400_0001 => Flow::Trap,
        _ => Flow::Next,
    }
}

#[inline]
fn effect(word: Word, earlier: impl Fn(u64) -> Option<Word>) -> Effect {
    let (target, source) = (word.field(0, 5), word.field(5, 5));
    let pointer = |number: u32| if number == 31 { SP } else { X29 };
    // Bit 26 picks d over x, and DWARF numbers d0 as 64.
    let saved = |number: u32| {
        Aarch64::from_dwarf((number + 64 * word.field(26, 1)) as u16)
            .filter(|&register| Aarch64::CALLEE_SAVED.with(X30).contains(register))
    };
    let transfer = |registers: [Option<Register>; 2], distance: i32, indexing: u32| {
        let (offset, new_sp) = match indexing {
            0b01 => (0, Some(distance)),
            0b11 => (distance, Some(distance)),
            _ => (distance, None),
        };
        let (is_load, base) = (word.field(22, 1) == 1, pointer(source));
        let new_sp = new_sp.filter(|_| base == SP);
        Effect::Transfer(Transfer { is_load, registers, base, offset, new_sp })
    };
    let add = |amount: i32| {
        let offset = if word.field(30, 1) == 0 { amount } else { -amount };
        Effect::Set { to: pointer(target), from: pointer(source), offset }
    };
    match (word.0 >> 24, target, source) {
        // add and sub: with an immediate, and with a register
        (0x91 | 0xd1, 29 | 31, 29 | 31) if word.field(23, 1) == 0 => {
            add((word.field(10, 12) << (12 * word.field(22, 1))) as i32)
        }
        (0x8b | 0xcb, 31, 31) if word.field(21, 3) == 1 && word.field(10, 3) == 0 => {
            constant(word.field(16, 5), earlier).map_or(Effect::LoseSp, add)
        }
        // Whatever else writes to sp: those, and, and SVE's addvl.
        (0x91 | 0xd1 | 0x92, 31, _) => Effect::LoseSp,
        (0x8b | 0xcb, 31, _) if word.field(21, 3) == 1 => Effect::LoseSp,
        (0x04, 31, _) if word.0 & 0x00a0_f000 == 0x0020_5000 => Effect::LoseSp,
        // stp and ldp: of x and d, and of q
        (0xa8 | 0xa9 | 0x6c | 0x6d, _, 29 | 31) => {
            let registers = [saved(target), saved(word.field(10, 5))];
            transfer(registers, 8 * word.signed(15, 7), word.field(23, 2))
        }
        (0xac | 0xad, _, 31) => transfer([None; 2], 16 * word.signed(15, 7), word.field(23, 2)),
        // str and ldr: of x and d with a scaled offset, of those with a plain one, and of others
        (0xf9 | 0xfd, _, 29 | 31) if word.field(23, 1) == 0 => {
            transfer([saved(target), None], 8 * word.field(10, 12) as i32, 0)
        }
        (0xf8 | 0xfc, _, 29 | 31) if word.0 & 0x00a0_0000 == 0 => {
            transfer([saved(target), None], word.signed(12, 9), word.field(10, 2))
        }
        (0x38 | 0x3c | 0x78 | 0x7c | 0xb8 | 0xbc, _, 31) if word.field(21, 1) == 0 => {
            transfer([None; 2], word.signed(12, 9), word.field(10, 2))
        }
        _ => Effect::None,
    }
}

/// gcc puts the size of a large frame into a register, a few instructions before it moves sp.
#[cold]
fn constant(register: u32, earlier: impl Fn(u64) -> Option<Word>) -> Option<i32> {
    const REACH: u64 = 16;
    let mut high = 0;
    for word in (1..=REACH).map_while(earlier).take_while(|&word| flow(word, 0) == Flow::Next) {
        match word.0 >> 21 {
            _ if word.field(0, 5) != register => {}
            // movk, of the second 16 bits, and mov
            0x795 => high = word.field(5, 15) << 16,
            // A smaller one is no frame's size, and so may come from only one of several ways here.
            0x694 => return Some((high | word.field(5, 16)) as i32).filter(|&size| size >= 4096),
            _ => break,
        }
    }
    None
}

/// The call that ends at `address`, given the eight bytes before it.
pub(super) fn call_before(address: u64, code: u64) -> Option<Call> {
    match flow(Word((code >> 32) as u32), address.wrapping_sub(4)) {
        Flow::Call(call) if address.is_multiple_of(4) => Some(call),
        _ => None,
    }
}
