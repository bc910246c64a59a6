//! Repairs CFI that lags behind the code. LLVM before version 15 describes a prologue only at its
//! end, and an epilogue not at all.

use super::{Aarch64, SP, X29};
use crate::arch::{Arch, CfaRule, Effect, Flow, RegisterRule, Row, Transfer};
use crate::registers::Register;

/// Longer than any prologue or epilogue, in instructions.
const REACH: u64 = 32;

/// Right CFI starts a new row after each instruction that moves the CFA's register. So if one has
/// run since the row began, the row is stale, and the instructions from there on are replayed on it.
#[inline(never)]
pub(super) fn catch_up(row: &mut Row<Aarch64>, ip: u64, read: &dyn Fn(u64) -> Option<u64>) {
    let CfaRule::Offset { mut base, mut offset } = row.cfa else { return };
    // After a jump, call or return, the next instruction is not reached with this one's frame.
    let effect_at = |address: u64| {
        let instruction = Aarch64::decode(address, read)?;
        matches!(instruction.flow, Flow::Next | Flow::Branch(_)).then_some(instruction.effect)
    };
    let earlier = (1..=REACH.min((ip - row.start) / 4)).map(|back| ip - 4 * back);
    let run = earlier.map_while(|address| Some((address, effect_at(address)?)));
    let Some((first, _)) = run.filter(|&(_, effect)| moves(effect, base)).last() else { return };

    for effect in (first..ip).step_by(4).filter_map(effect_at) {
        match effect {
            Effect::Set { to, from, offset: up } if from == base => {
                (base, offset) = (to, offset.wrapping_sub(up.into()));
            }
            Effect::Transfer(transfer) if transfer.base == SP => {
                for (register, slot) in transfer.slots() {
                    match (transfer.is_load, row.registers[register.index()]) {
                        // Its slot is known from both sides, which ties sp to the CFA again.
                        (true, RegisterRule::Offset(saved)) if register == X29 && base == X29 => {
                            (base, offset) = (SP, i64::from(slot) - i64::from(saved));
                        }
                        (false, RegisterRule::SameValue) if base == SP => {
                            let saved = i64::from(slot).wrapping_sub(offset);
                            let Ok(saved) = saved.try_into() else { return };
                            row.set(register, RegisterRule::Offset(saved));
                        }
                        _ => {}
                    }
                }
                let rise = transfer.new_sp.filter(|_| base == SP).unwrap_or(0);
                offset = offset.wrapping_sub(rise.into());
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

fn moves(effect: Effect, base: Register) -> bool {
    match effect {
        Effect::Set { to: SP, from: SP, .. } => base == SP,
        Effect::Transfer(Transfer { is_load: true, registers, base: SP, .. }) if base == X29 => {
            registers.contains(&Some(X29))
        }
        Effect::Transfer(Transfer { new_sp, .. }) => base == SP && new_sp.is_some_and(|by| by != 0),
        _ => false,
    }
}
