//! Checks the caller that instructions lead to, and remembers which guesses have passed. A wrong
//! frame is worse than a short stack.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{lookup, stub};
use crate::arch::{Arch, Call, Rule};
use crate::cache::Part;
use crate::instructions::callee;
use crate::pc::Pc;
use crate::space::Space;

/// Hashes of the pairs that have passed. If other code comes to have just those two addresses, in
/// any space, one check is skipped.
static PASSED: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// Whether a frame at `pc` could return to `address`.
#[inline]
pub(crate) fn is_caller<A: Arch>(space: &impl Space, pc: Pc, address: u64) -> bool {
    has_passed(pc, address) || check::<A>(space, pc, address)
}

/// [`is_caller`], if that takes one load.
#[inline(always)]
pub(crate) fn has_passed(pc: Pc, address: u64) -> bool {
    let (entry, hash) = entry_for(pc, address);
    entry.load(Relaxed) == hash
}

/// Whether a frame in a call at `pc` has had `address` in its frame record, and been believed.
pub(super) fn has_record_passed(pc: Pc, address: u64) -> bool {
    has_passed(pc, !address)
}

pub(super) fn note_record(pc: Pc, address: u64) {
    note(pc, !address);
}

fn note(pc: Pc, address: u64) {
    let (entry, hash) = entry_for(pc, address);
    entry.store(hash, Relaxed);
}

#[inline(always)]
fn entry_for(pc: Pc, address: u64) -> (&'static AtomicU64, u64) {
    let hash = (pc.address.rotate_left(32) ^ address).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    (&PASSED[(hash >> 52) as usize], hash)
}

#[inline(never)]
fn check<A: Arch>(space: &impl Space, pc: Pc, address: u64) -> bool {
    let call = stub::call_before::<A>(space, address);
    let rule = lookup::rule::<A>(space, Pc::after_call(address), Part::Link);
    let is_in_module = || space.with_code(address.wrapping_sub(1), |_| ()).is_ok();
    let passes = match (call, rule) {
        // The kernel and fiber libraries plant these.
        (_, Rule::SIGNAL_RETURN | Rule::OUTERMOST) => true,
        (None, _) => false,
        (Some(Call::Direct(entry)), _) if !may_lead_to::<A>(space, entry, pc) => false,
        // Only in generated code is it usual that nothing is known of the way on.
        (Some(_), Rule::NO_CFI) if !is_in_module() => space.is_executable(address),
        (Some(Call::Direct(_)), _) => true,
        (Some(Call::Indirect), _) => rule != Rule::NO_CFI,
    };
    if passes {
        note(pc, address);
    }
    passes
}

#[inline(never)]
fn may_lead_to<A: Arch>(space: &impl Space, entry: u64, pc: Pc) -> bool {
    let leads =
        space.with_code(entry, |code| callee::may_lead_to::<A>(code, entry, pc.instruction()));
    // Generated code can jump anywhere.
    leads.unwrap_or_else(|_| stub::read_code(space, entry).is_some())
}
