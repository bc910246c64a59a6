//! Repairs CFI that lags behind the code. LLVM before version 15 describes a prologue only at its
//! end, and an epilogue not at all.

use super::{Aarch64, SP, X29, X30};
use crate::arch::{Arch, CfaRule, RegisterRule, Row};
use crate::registers::Register;

/// Longer than any prologue or epilogue, in instructions.
const REACH: u64 = 32;

/// What an instruction does to the frame.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    /// `sp += amount`
    MoveSp(i64),
    /// `x29 = sp + offset`
    SetFp(i64),
    /// `sp = x29 + offset`
    SpFromFp(i64),
    /// Loads or stores `registers` from `sp + offset` on, and adds `writeback` to sp.
    Transfer {
        is_load: bool,
        registers: [Option<Register>; 2],
        offset: i64,
        writeback: i64,
    },
    /// A jump, call or return: the next instruction is not reached with this one's frame.
    Leave,
    Other,
}

/// Right CFI starts a new row after each instruction that moves the CFA's register. So if one has
/// run since the row began, the row is stale, and the instructions from there on are replayed on it.
#[inline(never)]
pub(super) fn catch_up(row: &mut Row<Aarch64>, ip: u64, read: &dyn Fn(u64) -> Option<u32>) {
    let CfaRule::Offset { mut base, mut offset } = row.cfa else { return };
    let effect_at = |address: u64| read(address).map_or(Effect::Leave, decode);
    let earlier = (1..=REACH.min((ip - row.start) / 4)).map(|back| ip - 4 * back);
    let run = earlier.map(|address| (address, effect_at(address)));
    let run = run.take_while(|(_, effect)| !matches!(effect, Effect::Leave));
    let Some((first, _)) = run.filter(|(_, effect)| effect.moves(base)).last() else { return };

    for effect in (first..ip).step_by(4).map(effect_at) {
        match effect {
            Effect::MoveSp(amount) if base == SP => offset = offset.wrapping_sub(amount),
            Effect::SetFp(up) if base == SP => (base, offset) = (X29, offset.wrapping_sub(up)),
            Effect::SpFromFp(up) if base == X29 => (base, offset) = (SP, offset.wrapping_sub(up)),
            Effect::Transfer { is_load, registers, offset: first_slot, writeback } => {
                for (register, slot) in registers.into_iter().zip([first_slot, first_slot + 8]) {
                    let Some(register) = register else { continue };
                    match (is_load, row.registers[register.index()]) {
                        // Its slot is known from both sides, which ties sp to the CFA again.
                        (true, RegisterRule::Offset(saved)) if register == X29 && base == X29 => {
                            (base, offset) = (SP, slot - i64::from(saved));
                        }
                        (false, RegisterRule::SameValue) if base == SP => {
                            let Ok(saved) = slot.wrapping_sub(offset).try_into() else { return };
                            row.set(register, RegisterRule::Offset(saved));
                        }
                        _ => {}
                    }
                }
                offset = offset.wrapping_sub(if base == SP { writeback } else { 0 });
            }
            _ => {}
        }
    }
    row.cfa = CfaRule::Offset { base, offset };
}

/// There is no red zone, so a slot under sp has been overwritten by the signal's own frame. The
/// epilogue that gave it up has restored its register, though the CFI may say so only later.
pub(super) fn forget_popped_slots(row: &mut Row<Aarch64>) {
    let CfaRule::Offset { base: SP, offset: size } = row.cfa else { return };
    for register in row.described.iter::<Aarch64>() {
        let rule = &mut row.registers[register.index()];
        if matches!(*rule, RegisterRule::Offset(saved) if -i64::from(saved) > size) {
            *rule = RegisterRule::SameValue;
        }
    }
}

impl Effect {
    fn moves(self, base: Register) -> bool {
        match self {
            Self::MoveSp(_) => base == SP,
            Self::Transfer { is_load: true, registers, .. } if base == X29 => {
                registers.contains(&Some(X29))
            }
            Self::Transfer { writeback, .. } => base == SP && writeback != 0,
            _ => false,
        }
    }
}

pub(super) fn decode(code: u32) -> Effect {
    let field = |shift: u32, width: u32| code >> shift & ((1 << width) - 1);
    let signed =
        |shift: u32, width: u32| i64::from((code << (32 - shift - width)) as i32 >> (32 - width));
    let (target, source, is_load) = (field(0, 5), field(5, 5), field(22, 1) == 1);
    // Bit 26 picks d over x, and DWARF numbers d0 as 64.
    let saved = |number: u32| {
        Aarch64::from_dwarf((number + 64 * field(26, 1)) as u16)
            .filter(|&register| Aarch64::CALLEE_SAVED.with(X30).contains(register))
    };
    let transfer = |second: Option<Register>, distance: i64, indexing: u32| {
        let (offset, writeback) = match indexing {
            0b01 => (0, distance),
            0b11 => (distance, distance),
            _ => (distance, 0),
        };
        Effect::Transfer { is_load, registers: [saved(target), second], offset, writeback }
    };
    match (code >> 24, source) {
        // add and sub, with an immediate
        (operation @ (0x91 | 0xd1), 29 | 31) if field(23, 1) == 0 => {
            let amount = i64::from(field(10, 12)) << (12 * field(22, 1));
            let amount = if operation == 0x91 { amount } else { -amount };
            match (target, source) {
                (31, 31) => Effect::MoveSp(amount),
                (29, 31) => Effect::SetFp(amount),
                (31, 29) => Effect::SpFromFp(amount),
                _ => Effect::Other,
            }
        }
        // stp and ldp, of x and of d
        (0xa8 | 0xa9 | 0x6c | 0x6d, 31) => {
            transfer(saved(field(10, 5)), 8 * signed(15, 7), field(23, 2))
        }
        // str and ldr: with an offset, and with writeback
        (0xf9 | 0xfd, 31) if field(23, 1) == 0 => transfer(None, 8 * i64::from(field(10, 12)), 0),
        (0xf8 | 0xfc, 31) if code & 0x00a0_0400 == 0x400 => {
            transfer(None, signed(12, 9), field(10, 2))
        }
        (0x14..=0x17 | 0x94..=0x97 | 0xd4 | 0xd6 | 0xd7, _) => Effect::Leave,
        _ => Effect::Other,
    }
}
