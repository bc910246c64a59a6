//! Recognises a frame that is jumping to an outer one. Its CFI then leads to a mixture of its
//! caller and its target.

use super::stub;
use crate::arch::{Arch, CfaRule, RegisterRule, Role, Row};
use crate::error::Error;
use crate::instructions::hand_over;
use crate::pc::Pc;
use crate::space::Space;

/// Nearly always, the `row` alone says that it is not. An error is a shortage that may pass.
#[inline]
pub(super) fn is_jumping<A: Arch>(row: &Row<A>, pc: Pc, space: &impl Space) -> Result<bool, Error> {
    // libgcc hands an exception over in the first two registers, which few other functions save.
    let is_saved = |index: usize| matches!(row.rule(A::REGISTERS[index]), RegisterRule::Offset(_));
    if is_saved(0) && is_saved(1) && is_handing_over::<A>(pc, space)? {
        return Ok(true);
    }
    Ok(match row.cfa {
        _ if !pc.is_exact => false,
        // longjmp and setcontext take their argument for the CFA. gcc uses a scratch register so while
        // it realigns or probes the stack, but leaves the return address where the call did.
        CfaRule::Offset { base, offset: 0 } if !A::PRESERVED.contains(base) => {
            match row.rule(row.return_address) {
                RegisterRule::SameValue => base == A::REGISTERS[0],
                rule => rule != RegisterRule::Offset(-8),
            }
        }
        CfaRule::Offset { offset: 0..=8, .. } => ends_hand_over::<A>(pc.address, space),
        _ => false,
    })
}

fn ends_hand_over<A: Arch>(address: u64, space: &impl Space) -> bool {
    let stub = stub::recognise::<A>(space, Pc { address, is_exact: true });
    stub.is_some_and(|stub| stub.role == Role::HandOver)
}

#[cold]
#[inline(never)]
fn is_handing_over<A: Arch>(pc: Pc, space: &impl Space) -> Result<bool, Error> {
    let is_end = |address: u64| ends_hand_over::<A>(address, space);
    match space.with_code(pc.instruction(), |code| hand_over::has_begun::<A>(code, pc, is_end)) {
        Err(Error::NoModule(_)) => Ok(false),
        outcome => outcome,
    }
}
