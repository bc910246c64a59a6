//! Works out a frame from its code, where no table covers that. This is safe code over bytes that
//! may hold anything. It needs no heap and no symbols, and its work is bounded.
//!
//! There are two witnesses, and each can be wrong:
//!
//! ```text
//!  push rbx       <- the nearest prologue before: it may be a stranger's, or there may be none
//!  sub  rsp, 16
//!  call f
//!  ...            <- the address
//!  add  rsp, 16
//!  pop  rbx
//!  ret            <- the first return after: if f never returns, this is a stranger's
//! ```

pub(crate) mod callee;
mod code;
mod forward;
mod fragment;
pub(crate) mod hand_over;
mod path;
mod prologue;
mod search;
mod shape;
mod sweep;

pub use code::Code;
use forward::{Exit, Goal, pops_at};
pub(crate) use shape::SHAPE_WORDS;
pub use shape::Shape;
use sweep::{Entry, Extent};

use crate::arch::{Arch, Call};
use crate::pc::Pc;

/// The frame at `pc`.
#[inline]
pub(crate) fn shape<A: Arch>(code: &Code<'_>, pc: Pc) -> Option<Shape<A>> {
    if pc.is_exact { interrupted(code, pc.address) } else { in_call(code, pc.address) }
}

/// The frame at `address` in generated code, which comes `after` a call or was interrupted. Such
/// code keeps no convention and has no order, so only a plain way to a return counts.
#[inline(never)]
pub(crate) fn shape_in_generated<A: Arch>(
    code: &Code<'_>,
    address: u64,
    after: Option<Call>,
) -> Option<Shape<A>> {
    forward::shape(code, address, Goal::PlainReturn, after, None)
}

/// The frame of the call that returns to `address`.
#[inline(never)]
fn in_call<A: Arch>(code: &Code<'_>, address: u64) -> Option<Shape<A>> {
    let exit = forward::to_return::<A>(code, address, Some(code.call_before::<A>(address)?));
    let mut entry = sweep::from_prologue::<A>(code, Pc::after_call(address));
    let may_be_cold =
        A::HAS_COLD_FRAGMENTS && entry.as_ref().is_none_or(|entry| entry.extent != Extent::Inside);
    if let Some(exit) = &exit
        // Among cold fragments, both may be strangers' and agree by chance.
        && (!agree(exit, &entry) || (may_be_cold && exit.is_far))
        && exit.is_proven(code)
    {
        return Some(exit.shape);
    }
    if may_be_cold && exit.as_ref().is_none_or(|exit| exit.is_far || !agree(exit, &entry)) {
        fragment::correct(&mut entry, code, address);
    }
    match (&exit, &entry) {
        (Some(exit), Some(Entry { shape, .. })) if agree(exit, &entry) => {
            Some(Shape { above_fp: shape.above_fp, ..exit.shape })
        }
        // Assembly pushes what it needs around a call, which can pass for a prologue.
        (Some(exit), Some(entry))
            if exit.shape.has_saves()
                && !entry.shape.has_saves()
                && pops_at::<A>(code, address) =>
        {
            Some(exit.shape)
        }
        (_, Some(entry)) => Some(entry.shape),
        (Some(exit), None) if exit.is_aligned => Some(exit.shape),
        _ => None,
    }
}

fn agree<A: Arch>(exit: &Exit<A>, entry: &Option<Entry<A>>) -> bool {
    entry.as_ref().is_some_and(|entry| exit.shape.confirms(&entry.shape))
}

/// An interrupted frame may be half made. So this goes on to where the frame is easier to tell, and
/// takes back what the instructions between have done.
#[inline(never)]
fn interrupted<A: Arch>(code: &Code<'_>, address: u64) -> Option<Shape<A>> {
    let find = |goal: Goal| forward::find::<A>(code, address, goal);
    let mut goal = Goal::SureReturn;
    let there = if find(goal).is_some() {
        None
    } else if let Some(call) = find(Goal::Call) {
        goal = Goal::Call;
        Some(in_call(code, code.instruction::<A>(call)?.end)?)
    } else if let Some(jump) = find(Goal::IndirectJump) {
        goal = Goal::IndirectJump;
        Some(at_indirect_jump(code, jump))
    } else {
        // An endless loop, or a trap.
        return swept(code, address);
    };
    forward::shape(code, address, goal, None, there.as_ref())
}

/// The jump is a `switch` or a tail call.
#[inline(never)]
fn at_indirect_jump<A: Arch>(code: &Code<'_>, address: u64) -> Shape<A> {
    swept(code, address)
        .or_else(|| Some(forward::to_return(code, address, None)?.shape))
        .unwrap_or_else(Shape::frameless)
}

/// Unlike a frame in a call, this one may have no prologue at all, so a stranger's must not count.
#[inline(never)]
fn swept<A: Arch>(code: &Code<'_>, address: u64) -> Option<Shape<A>> {
    let entry = sweep::from_prologue(code, Pc { address, is_exact: true })?;
    (entry.extent != Extent::PastExit).then_some(entry.shape)
}
