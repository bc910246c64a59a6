//! Repairs the CFI of glibc's `_dl_runtime_resolve`, which leaves out the 16 bytes that the PLT's
//! header has pushed. Taken at its word, it puts every caller's frame that much too low.

use super::{Aarch64, SP, X30};
use crate::arch::{CfaRule, RegisterRule, Row};
use crate::pc::Pc;

const PUSHED: i32 = 16;
/// `stp x8, x9, [sp, -208]!`, which follows the resolver's landing pad.
const SAVE_ARGUMENTS: u32 = 0xa9b3_27e8;

#[inline]
pub(super) fn repair(row: &mut Row<Aarch64>, pc: Pc, read: &dyn Fn(u64) -> Option<u32>) {
    let CfaRule::Offset { base: SP, offset } = row.cfa else { return };
    let is_resolver = match row.registers[X30.index()] {
        // No other function saves its return address in its caller's frame.
        RegisterRule::Offset(8) => true,
        RegisterRule::SameValue if pc.is_exact && pc.address == row.start && offset == 0 => {
            read(pc.address.wrapping_add(4)) == Some(SAVE_ARGUMENTS)
        }
        _ => false,
    };
    if is_resolver {
        row.cfa = CfaRule::Offset { base: SP, offset: offset.wrapping_add(PUSHED.into()) };
        for register in row.described.iter::<Aarch64>() {
            if let RegisterRule::Offset(slot) = &mut row.registers[register.index()] {
                *slot = slot.wrapping_sub(PUSHED);
            }
        }
    }
}
