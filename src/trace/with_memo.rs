//! The fast loop with a [`Memo`]: it steps until it joins the remembered chain, and copies the rest.

use super::Output;
use super::fast_loop::{self, Observer, Position, Stop};
use super::memo::Memo;
use crate::arch::Rule;
use crate::space::ThisProcess;
use crate::space::local::Window;

/// After so many frames that the last trace did not have, the rest is likely to be strange to the
/// processor's caches too. Where it is not, prefetching would only cost time.
const LONG_STRETCH: usize = 3;

/// Does what [`fast_loop::step_on`] does. `stack` reaches from `at` to the top of the memo's stack.
#[inline(always)]
pub(super) fn run(
    memo: &mut Memo,
    stack: Window,
    space: &ThisProcess,
    at: &mut Position,
    output: &mut Output<'_>,
) -> Stop {
    if !memo.is_worth_a_try() {
        return fast_loop::step_on(&mut Prefetcher(space), space, at, output);
    }
    memo.verify(stack, space);
    let room = output.room().len().min(memo.first());
    let mut recorder = Recorder { memo, stack, space };
    let (stop, count) = fast_loop::step_until(&mut recorder, space, at, &mut output.room()[..room]);
    let new = &output.ips[output.len..][..count];
    output.len += count;

    if let Stop::Known(index) = stop {
        memo.note_gain(index, count);
        memo.attach(new, index, space);
        return follow(memo, index, stack, space, at, output);
    }
    // Odd frames cut a stack into several chains, of which the longest is worth most.
    if (memo.len() + 1..memo.first()).contains(&count) && at.sp <= stack.end() {
        let last = memo.restart(at, stop == Stop::Outermost, stack);
        memo.attach(new, last, space);
    }
    if stop == Stop::Full { fast_loop::step_on(&mut (), space, at, output) } else { stop }
}

struct Recorder<'a> {
    memo: &'a mut Memo,
    stack: Window,
    space: &'a ThisProcess,
}

impl Observer for Recorder<'_> {
    #[inline(always)]
    fn knows(&mut self, at: Position) -> Option<usize> {
        self.memo.find(at, self.stack, self.space)
    }

    #[inline(always)]
    fn has_left(&mut self, number: usize, sp: u64, rule: Rule) {
        self.memo.note(number, sp, rule, self.stack);
        Prefetcher(self.space).has_left(number, sp, rule);
    }
}

struct Prefetcher<'a>(&'a ThisProcess);

impl Observer for Prefetcher<'_> {
    #[inline(always)]
    fn has_left(&mut self, number: usize, sp: u64, _: Rule) {
        if number >= LONG_STRETCH {
            self.0.prefetch_rules_above(sp);
        }
    }
}

/// Copies the chain from the frame `index` on, and steps on from its end.
#[inline(always)]
fn follow(
    memo: &mut Memo,
    index: usize,
    stack: Window,
    space: &ThisProcess,
    at: &mut Position,
    output: &mut Output<'_>,
) -> Stop {
    output.extend(memo.ips_from(index));
    *at = memo.end(index, *at, stack);
    if memo.is_complete() {
        return Stop::Outermost;
    }
    let recalled = output.len;
    let stop = fast_loop::step_on(&mut (), space, at, output);
    // A chain can only grow inwards. If it ends too soon, the next trace had better make another.
    if output.len - recalled > memo.len() / 2 {
        memo.clear();
    }
    stop
}
