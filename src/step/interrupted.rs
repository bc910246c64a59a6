//! Corrects the registers that tables give the caller of an interrupted frame, in a remote space.

use super::shapes;
use super::state::State;
use crate::arch::{Arch, RegisterRule};
use crate::space::Space;

/// Gives the `caller` of an interrupted frame each register whose slot is missing, if the `callee`
/// is seen to return it as it is. A leaf may also have saved one under sp, and changed it since.
///
/// On x86-64, compilers leave the CFI of a popped register as it is, since its slot stays whole in
/// the red zone. A perf event does not copy that.
#[inline(never)]
pub(crate) fn restore_popped<A: Arch>(
    caller: &mut State<A>,
    callee: &State<A>,
    space: &impl Space,
) {
    let mut shape = None;
    for register in A::CALLEE_SAVED.iter::<A>() {
        if caller.slot(register).is_some_and(|slot| slot < callee.sp() && space.read(slot).is_err())
            && let Some(shape) = shape.get_or_insert_with(|| shapes::of::<A>(callee.pc(), space))
            && shape.rule(register) == RegisterRule::SameValue
        {
            // If the callee does not know it either, the slot's error stands.
            let _ = caller.copy(register, callee, register, space);
        }
    }
}

/// For a `callee` in Go, which preserves no register though its tables do not say so. What is
/// unknown here stays so in the frames further out, and their rules stay packed.
pub(crate) fn forget_unsaved<A: Arch>(caller: &mut State<A>, callee: &State<A>) {
    for register in A::CALLEE_SAVED.iter::<A>() {
        if caller.slot(register) == callee.slot(register) {
            caller.forget(register);
        }
    }
}
