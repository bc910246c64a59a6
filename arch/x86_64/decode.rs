//! What an instruction does to the frame, and where it leads.

use super::encoding::{Encoding, Operand, split};
use super::{R12, R13, R14, R15, RBP, RBX, RSP};
use crate::arch::{Call, Effect, Flow, Instruction, Transfer};
use crate::registers::Register;

/// The numbers of rsp and rbp in an encoding.
const SP: u8 = 4;
const BP: u8 = 5;

#[inline]
pub(super) fn decode(address: u64, read: impl Fn(u64) -> Option<u64>) -> Option<Instruction> {
    let rest = read(address.wrapping_add(8)).unwrap_or(0);
    let encoding = split(u128::from(rest) << 64 | u128::from(read(address)?))?;
    let end = address.checked_add(encoding.len.into())?;
    Some(Instruction { end, effect: effect(&encoding), flow: flow(&encoding, end) })
}

#[inline]
fn flow(encoding: &Encoding, end: u64) -> Flow {
    let target = end.wrapping_add_signed(encoding.immediate.into());
    match (encoding.opcode, encoding.reg % 8) {
        (0x70..=0x7f | 0xe0..=0xe3 | 0x180..=0x18f, _) => Flow::Branch(target),
        (0xe9 | 0xeb, _) => Flow::Jump(target),
        (0xe8, _) => Flow::Call(Call::Direct(target)),
        (0xff, 2) => Flow::Call(Call::Indirect),
        (0xff, 4) if encoding.operand == Operand::Relative => Flow::Import,
        (0xff, 4) => Flow::IndirectJump,
        (0xc2 | 0xc3, _) => Flow::Return,
        // int3, hlt, ud2, enter, and far returns, calls and jumps.
        (0xcc | 0xf4 | 0x10b | 0x1b9 | 0xc8 | 0xca | 0xcb | 0xcf, _) | (0xff, 3 | 5) => Flow::Trap,
        // Linkers fill gaps with zeros.
        (0x00, 0) if encoding.operand == Operand::Based(0, 0) => Flow::Trap,
        _ => Flow::Next,
    }
}

#[inline]
fn effect(&Encoding { opcode, rex, reg, operand, immediate, .. }: &Encoding) -> Effect {
    use Operand::{Based, Register};
    let (is_wide, in_opcode) = (rex & 8 != 0, opcode as u8 & 7 | (rex & 1) << 3);
    let set = |to: u8, from: u8, offset: i32| Effect::Set {
        to: pointer(to),
        from: pointer(from),
        offset,
    };
    let transfer = |is_load: bool, number: u8, base: u8, offset: i32, new_sp: Option<i32>| {
        let (registers, base) = ([callee_saved(number), None], pointer(base));
        Effect::Transfer(Transfer { is_load, registers, base, offset, new_sp })
    };
    match (opcode, reg, operand) {
        // push, pop and leave
        (0x50..=0x57, ..) => transfer(false, in_opcode, SP, -8, Some(-8)),
        (0x68 | 0x6a | 0x9c, ..) | (0xff, 6, _) => set(SP, SP, -8),
        (0x58..=0x5f, ..) if in_opcode == SP => Effect::LoseSp,
        (0x58..=0x5f, ..) => transfer(true, in_opcode, SP, 0, Some(8)),
        (0x8f | 0x9d, ..) => set(SP, SP, 8),
        (0xc9, ..) => transfer(true, BP, BP, 0, Some(8)),
        // add and sub, with an immediate
        (0x81 | 0x83, 0, Register(SP)) => set(SP, SP, immediate),
        (0x81 | 0x83, 5, Register(SP)) => set(SP, SP, immediate.wrapping_neg()),
        // mov and lea
        (0x89, from @ (SP | BP), Register(to @ (SP | BP)))
        | (0x8b, to @ (SP | BP), Register(from @ (SP | BP))) => set(to, from, 0),
        (0x8d, to @ (SP | BP), Based(from @ (SP | BP), offset)) => set(to, from, offset),
        (0x89 | 0x8b, 3 | BP | 12.., Based(base @ (SP | BP), offset)) if is_wide => {
            transfer(opcode == 0x8b, reg, base, offset, None)
        }
        // Whatever else writes to rsp: arithmetic, mov, lea, xchg and cmov.
        (0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x87 | 0x89, _, Register(SP))
        | (0x81 | 0x83, 0..=6, Register(SP))
        | (0x03 | 0x0b | 0x23 | 0x2b | 0x33 | 0x87 | 0x8b | 0x8d | 0x140..=0x14f, SP, _) => {
            Effect::LoseSp
        }
        _ => Effect::None,
    }
}

fn pointer(number: u8) -> Register {
    if number == SP { RSP } else { RBP }
}

fn callee_saved(number: u8) -> Option<Register> {
    match number {
        3 => Some(RBX),
        BP => Some(RBP),
        12..=15 => Some([R12, R13, R14, R15][usize::from(number - 12)]),
        _ => None,
    }
}

/// The call that ends at `address`, given the eight bytes before it.
pub(super) fn call_before(address: u64, code: u64) -> Option<Call> {
    [5, 2, 3, 4, 6, 7].into_iter().find_map(|len: u8| {
        let encoding = split(u128::from(code >> (64 - 8 * len))).filter(|it| it.len == len)?;
        if let Flow::Call(call) = flow(&encoding, address) { Some(call) } else { None }
    })
}

/// Calls `found` with the address and the target of whatever looks like a jump or a branch with a
/// distance of four bytes, and begins in the first half of `bytes`.
#[inline(always)]
pub(super) fn long_jumps(address: u64, bytes: u128, mut found: impl FnMut(u64, u64)) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    // It sets the top bit of each byte that is zero.
    let zeros = |word: u64| !(((word & (0x7f * EACH)) + 0x7f * EACH) | word) & (0x80 * EACH);
    let (first, second) = (bytes as u64, (bytes >> 8) as u64);
    let mut starts = zeros(first ^ (0xe9 * EACH))
        | zeros((first ^ (0x0f * EACH)) | ((second & (0xf0 * EACH)) ^ (0x80 * EACH)));
    while starts != 0 {
        let offset = starts.trailing_zeros() / 8;
        let (from, code) = (address.wrapping_add(offset.into()), (bytes >> (8 * offset)) as u64);
        let len = if code as u8 == 0xe9 { 5 } else { 6 };
        found(from, from.wrapping_add_signed(len + i64::from((code >> (8 * (len - 4))) as i32)));
        starts &= starts - 1;
    }
}
