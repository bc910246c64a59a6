//! Recognises a frame that is jumping to an outer one. Its CFI then leads to a mixture of its
//! caller and its target.

use super::stub;
use crate::arch::{Arch, CfaRule, RegisterRule, Role, Row};
use crate::instructions::hand_over;
use crate::pc::Pc;
use crate::space::Space;

/// Nearly always, the `row` alone says that it is not.
#[inline]
pub(super) fn is_jumping<A: Arch>(row: &Row<A>, pc: Pc, space: &impl Space) -> bool {
    // libgcc hands an exception over in the first two registers, which no other function saves.
    let is_saved = |index: usize| matches!(row.rule(A::REGISTERS[index]), RegisterRule::Offset(_));
    if is_saved(0) && is_saved(1) && is_handing_over::<A>(pc, space) {
        return true;
    }
    match row.cfa {
        _ if !pc.is_exact => false,
        // longjmp and setcontext take their argument for the CFA. gcc does the like to realign the
        // stack, but leaves the return address in its place.
        CfaRule::Offset { base, offset: 0 } if !A::PRESERVED.contains(base) => {
            row.rule(row.return_address) != RegisterRule::Offset(-8)
        }
        CfaRule::Offset { offset: 0..=8, .. } => {
            stub::recognise::<A>(space, pc).is_some_and(|stub| stub.role == Role::HandOver)
        }
        _ => false,
    }
}

#[cold]
#[inline(never)]
fn is_handing_over<A: Arch>(pc: Pc, space: &impl Space) -> bool {
    space.with_code(pc.instruction(), |code| hand_over::has_begun::<A>(code, pc)) == Ok(true)
}
