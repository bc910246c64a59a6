//! Where libgcc hands an exception over to a landing pad. Each function that does so ends alike:
//!
//! ```text
//! call uw_install_context_1    overwrites the function's saved registers with the target's
//! call _Unwind_DebugHook       an empty function
//! ...                          the epilogue, which sets sp from a register
//! ```

use super::Code;
use super::search::{Outcome, Traveller, Verdict, search};
use crate::arch::{Arch, Call, Effect, Flow, Instruction};
use crate::pc::Pc;

/// Whether `pc`, in such a function, is in the first of those calls or beyond. `is_end` knows the
/// instruction that sets sp.
pub(crate) fn has_begun<A: Arch>(
    code: &Code<'_>,
    pc: Pc,
    is_end: impl FnOnce(u64) -> bool,
) -> bool {
    let is_hook = &|call: Call| matches!(call, Call::Direct(entry) if is_empty::<A>(code, entry));
    let is_in_hook = !pc.is_exact && code.call_before::<A>(pc.address).is_some_and(is_hook);
    // With a link register, an ordinary return branches to the same epilogue.
    let may_branch = is_in_hook || (pc.is_exact && A::LINK.is_none());
    let mut rest = Rest { is_hook, may_branch, has_hook: false };
    let Outcome::Arrived(end) = search::<A>(code, pc.address, 256, &mut rest) else { return false };
    is_in_hook || rest.has_hook || (pc.is_exact && is_end(end))
}

fn is_empty<A: Arch>(code: &Code<'_>, entry: u64) -> bool {
    let first = code.instruction::<A>(entry);
    let mut start = std::iter::successors(first, |last| code.instruction::<A>(last.end)).take(3);
    start.find(|it| it.flow != Flow::Next).is_some_and(|it| it.flow == Flow::Return)
}

struct Rest<'a> {
    is_hook: &'a dyn Fn(Call) -> bool,
    may_branch: bool,
    has_hook: bool,
}

impl Traveller for Rest<'_> {
    fn restart(&mut self) {
        self.has_hook = false;
    }

    fn pass(&mut self, _: u64, instruction: &Instruction) -> Verdict {
        match instruction.flow {
            _ if instruction.effect == Effect::LoseSp => return Verdict::Arrived,
            Flow::Call(call) if (self.is_hook)(call) => self.has_hook = true,
            Flow::Branch(_) if self.may_branch || self.has_hook => {}
            Flow::Next | Flow::Jump(_) => {}
            _ => return Verdict::DeadEnd,
        }
        Verdict::GoOn
    }
}
