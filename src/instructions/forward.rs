//! Follows the code from an address on: an epilogue shows what the frame was.

use arrayvec::ArrayVec;

use super::Code;
use super::path::Path;
use super::search::{Outcome, Traveller, Verdict, search};
use super::shape::Shape;
use crate::arch::{Arch, Call, Effect, Flow, Instruction};

/// Where a search is to end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// At a return, by a way without a call or an indirect jump. Such a way cannot mislead.
    SureReturn,
    /// At a return, by any way. After a call that never returns, that leads into strange code.
    AnyReturn,
    /// At a return, by a short way without an indirect jump, and with the stack aligned at each call.
    PlainReturn,
    /// At the first call.
    Call,
    /// At the first indirect jump.
    IndirectJump,
}

/// What a way to a return has shown.
pub(super) struct Exit<A> {
    /// The frame at the way's start.
    pub shape: Shape<A>,
    /// Whether sp was aligned at the last call, as the ABI asks. A way that has run on into the next
    /// function, or into an exit without a frame, shows itself so.
    pub is_aligned: bool,
    /// Whether it takes a long jump, as from a cold fragment back to its function.
    pub is_far: bool,
    callees: Callees,
}

/// The functions that must return for a way to be real, if they are few and known.
type Callees = Option<ArrayVec<u64, 3>>;

/// Whether the instruction at `address` gives back stack.
pub(super) fn pops_at<A: Arch>(code: &Code<'_>, address: u64) -> bool {
    code.instruction::<A>(address).is_some_and(|it| releases_stack::<A>(it.effect))
}

/// Searches from `start`, which comes `after` a call or is an indirect jump.
#[inline(never)]
pub(super) fn to_return<A: Arch>(
    code: &Code<'_>,
    start: u64,
    after: Option<Call>,
) -> Option<Exit<A>> {
    let mut way = Way::BLANK;
    way.find(code, start, Goal::AnyReturn, after)?;
    way.exit()
}

/// The frame at `start`, given that `at_goal`. A return needs none.
#[inline(never)]
pub(super) fn shape<A: Arch>(
    code: &Code<'_>,
    start: u64,
    goal: Goal,
    after: Option<Call>,
    at_goal: Option<&Shape<A>>,
) -> Option<Shape<A>> {
    let mut way = Way::BLANK;
    way.find(code, start, goal, after)?;
    match at_goal {
        Some(shape) => way.path.shape_by(shape),
        None => way.path.shape_by_return(),
    }
}

/// The address of the goal.
#[inline(never)]
pub(super) fn find<A: Arch>(code: &Code<'_>, start: u64, goal: Goal) -> Option<u64> {
    let mut way = Way::<A>::BLANK;
    way.find(code, start, goal, None)
}

impl<A: Arch> Exit<A> {
    /// Whether the way is real: each function that it calls is seen to return. Or else it restores
    /// registers in a frame that is not aligned, which no stranger's code has.
    pub fn is_proven(&self, code: &Code<'_>) -> bool {
        // One that can return, as glibc's `__libc_message` can, need not do so from this call. But
        // hardly any but a leaf is called without alignment.
        let starts_aligned = self.shape.above_sp.is_none_or(|size| size % 16 == 0);
        let is_leaf = |entry: u64| find::<A>(code, entry, Goal::Call).is_none();
        let fits = |&entry: &u64| returns::<A>(code, entry) && (starts_aligned || is_leaf(entry));
        (!self.is_aligned && self.shape.has_saves())
            || self.callees.as_ref().is_some_and(|callees| callees.iter().all(fits))
    }
}

#[inline(never)]
fn returns<A: Arch>(code: &Code<'_>, entry: u64) -> bool {
    let mut way = Way::<A>::BLANK;
    let end =
        way.find(code, entry, Goal::AnyReturn, None).and_then(|end| code.instruction::<A>(end));
    end.is_some_and(|end| end.flow == Flow::Return) && way.path.rise() == Some(0)
}

/// The way from some address to a goal.
struct Way<A> {
    goal: Goal,
    /// The call that ends at the start.
    after: Option<Call>,
    path: Path<A>,
    callees: Callees,
    /// How far sp had risen at the latest call.
    rise_at_call: Option<i32>,
    /// Whether sp has risen since the latest call or branch.
    has_popped: bool,
    is_far: bool,
}

impl<A: Arch> Way<A> {
    /// A function that made one would keep a second copy on the stack.
    const BLANK: Self = Self {
        goal: Goal::AnyReturn,
        after: None,
        path: Path::new(),
        callees: None,
        rise_at_call: None,
        has_popped: false,
        is_far: false,
    };

    fn find(
        &mut self,
        code: &Code<'_>,
        start: u64,
        goal: Goal,
        after: Option<Call>,
    ) -> Option<u64> {
        (self.goal, self.after) = (goal, after);
        let steps = match self.goal {
            Goal::AnyReturn => 16_384,
            // Nothing caches the answer.
            Goal::PlainReturn => 256,
            _ => 4_096,
        };
        match search::<A>(code, start, steps, self) {
            Outcome::Arrived(address) => Some(address),
            Outcome::NoWay | Outcome::GaveUp => None,
        }
    }

    #[inline(never)]
    fn exit(&mut self) -> Option<Exit<A>> {
        let shape = self.path.shape_by_return()?;
        let is_aligned = self.is_aligned(&shape);
        Some(Exit { shape, is_aligned, is_far: self.is_far, callees: self.callees.take() })
    }

    fn is_aligned(&self, shape: &Shape<A>) -> bool {
        shape.above_sp.zip(self.rise_at_call).is_none_or(|(size, rise)| (size - rise) % 16 == 0)
    }

    fn pass_call(&mut self, call: Call) {
        self.path.pass_call();
        self.rise_at_call = self.path.rise();
        self.callees = self.callees.take().and_then(|mut callees| match call {
            Call::Direct(callee) => callees.try_push(callee).ok().map(|()| callees),
            Call::Indirect => None,
        });
    }

    #[inline(never)]
    fn try_return(&self) -> Verdict {
        let is_sound = |shape: Shape<A>| match self.goal {
            Goal::SureReturn | Goal::PlainReturn => self.is_aligned(&shape),
            // Neither gcc nor assembly aligns the stack for a callee that is known not to care.
            Goal::AnyReturn => self.is_aligned(&shape) || self.callees.is_some(),
            Goal::Call | Goal::IndirectJump => false,
        };
        if self.path.shape_by_return().is_some_and(is_sound) {
            Verdict::Arrived
        } else {
            Verdict::DeadEnd
        }
    }
}

impl<A: Arch> Traveller for Way<A> {
    fn restart(&mut self) {
        self.path.restart();
        (self.callees, self.rise_at_call) = (Some(ArrayVec::new()), None);
        (self.has_popped, self.is_far) = (false, false);
        if let Some(call) = self.after {
            self.pass_call(call);
        }
    }

    fn is_hasty(&self) -> bool {
        matches!(self.goal, Goal::SureReturn | Goal::PlainReturn)
    }

    fn pass(&mut self, address: u64, instruction: &Instruction) -> Verdict {
        /// Hardly any jump inside a function's hot part is longer.
        const NEAR: u64 = 4096;
        self.path.apply(instruction.effect);
        let has_popped = self.has_popped || releases_stack::<A>(instruction.effect);
        self.has_popped = has_popped && instruction.flow == Flow::Next;
        match (instruction.flow, self.goal) {
            (Flow::Import | Flow::IndirectJump, Goal::PlainReturn) => return Verdict::DeadEnd,
            (Flow::Return | Flow::Import, _) => return self.try_return(),
            (Flow::IndirectJump, Goal::IndirectJump) | (Flow::Call(_), Goal::Call) => {
                return Verdict::Arrived;
            }
            // After an epilogue, it is a tail call.
            (Flow::IndirectJump, _) if has_popped => return self.try_return(),
            (Flow::Call(call), Goal::AnyReturn | Goal::PlainReturn) => self.pass_call(call),
            // A case of a `switch` usually follows the jump to it.
            (Flow::IndirectJump, Goal::AnyReturn) => self.callees = None,
            (Flow::Call(_) | Flow::IndirectJump, _) => return Verdict::DeadEnd,
            (Flow::Jump(target) | Flow::Branch(target), _) => {
                self.is_far |= target.abs_diff(address) > NEAR;
            }
            (Flow::Next | Flow::Trap, _) => {}
        }
        Verdict::GoOn
    }
}

fn releases_stack<A: Arch>(effect: Effect) -> bool {
    match effect {
        Effect::Set { to, offset, .. } => to == A::SP && offset > 0,
        Effect::Transfer(transfer) => transfer.new_sp.is_some_and(|offset| offset > 0),
        _ => false,
    }
}
