//! Finds the function that a cold fragment belongs to.
//!
//! gcc moves a function's unlikely blocks, such as a call of `abort`, far away and among those of
//! other functions. Nothing near such a fragment tells its frame. Only the jump to it does.

use std::ops::Range;

use super::Code;
use super::sweep::{Entry, Extent, Sweep};
use crate::arch::Arch;
use crate::pc::Pc;

/// How far before and after the fragment the jump is looked for. Linkers put cold code either
/// beside that of the same file, or ahead of all other code.
const BEFORE: u64 = 256 << 10;
const AFTER: u64 = 4 << 20;

/// A longer fragment is not recognised.
const MAX_LEN: u64 = 4096;

/// If the call that returns to `address` is in a fragment, replaces `entry`, which is from the
/// nearest prologue, with the one from the fragment's function.
#[inline(never)]
pub(super) fn correct<A: Arch>(entry: &mut Option<Entry<A>>, code: &Code<'_>, address: u64) {
    let nearest = entry.as_ref().map_or(0, |entry| entry.prologue);
    let jumps = jumps_into::<A>(code, (nearest + 1).max(address.saturating_sub(MAX_LEN))..address);
    for Jump { from, to } in jumps.into_iter().flatten().filter(|jump| jump.to != 0) {
        // A jump from cold code tells nothing. Only far beyond the fragment is code sure to be hot.
        if let Some(mut sweep) = Sweep::up_to(code, Pc { address: from, is_exact: true })
            && sweep.prologue != nearest
            && (from > to.saturating_add(MAX_LEN) || sweep.extent == Extent::Inside)
            && sweep.go_on(code, to, Pc::after_call(address)).is_some()
        {
            *entry = sweep.finish();
            return;
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Jump {
    from: u64,
    to: u64,
}

/// The long jump to the last of `targets` that has one, and likewise of the jumps from afar.
#[inline(never)]
fn jumps_into<A: Arch>(code: &Code<'_>, targets: Range<u64>) -> Option<[Jump; 2]> {
    let start = targets.start.saturating_sub(BEFORE).max(code.range.start);
    let end = targets.end.saturating_add(AFTER).min(code.range.end.saturating_sub(15));
    let (mut best, mut bytes) = ([Jump::default(); 2], u128::from(code.word(start)?) << 64);
    let count = targets.end.checked_sub(targets.start)?;
    for address in (start..end).step_by(8) {
        bytes = bytes >> 64 | u128::from((code.read)(address + 8)?) << 64;
        A::long_jumps(address, bytes, |from, to| {
            if to.wrapping_sub(targets.start) < count && !targets.contains(&from) {
                for (best, distance) in best.iter_mut().zip([0, MAX_LEN]) {
                    if to > best.to && from.abs_diff(to) > distance {
                        *best = Jump { from, to };
                    }
                }
            }
        });
    }
    Some(best)
}
