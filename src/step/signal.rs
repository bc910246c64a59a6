//! From a signal trampoline to the frame that the signal interrupted.

use super::state::{Caller, State};
use crate::arch::Arch;
use crate::error::Error;
use crate::space::Space;

/// The kernel's layout is ABI, while a trampoline's CFI may be missing or partial, so this reads none.
#[inline(never)]
pub(crate) fn step<A: Arch>(frame: &mut State<A>, space: &impl Space) -> Result<(), Error> {
    let ucontext = frame.value(A::SP, space)?.wrapping_add(A::UCONTEXT_OFFSET);
    let slots = A::ucontext_slots(ucontext, |address| space.read(address).ok());
    let (ip_slot, sp) = (slots[A::IP.index()], space.read(slots[A::SP.index()])?);
    let interrupted = Caller { ip: space.read(ip_slot)? & space.address_mask(), ip_slot, sp };
    frame.check_progress(interrupted, true)?;
    frame.return_from_signal(interrupted, &slots, ucontext);
    if let Some((register, value)) = A::derived_from_ucontext(ucontext, |at| space.read(at).ok()) {
        frame.set_value(register, value);
    }
    Ok(())
}

/// The stack pointer at a trampoline, given the frame record that the kernel put above the signal
/// frame. The frame's size depends on the processor, so this searches down for the `ucontext_t`
/// that holds the same two registers.
#[inline(never)]
pub(super) fn sp_under_record<A: Arch>(
    record: u64,
    lower_bound: u64,
    space: &impl Space,
) -> Option<u64> {
    /// Above the largest signal frame, which holds SME's matrix of 64 KiB.
    const REACH: u64 = 128 << 10;
    let saved =
        [(A::FP, space.read(record).ok()?), (A::LINK?, space.read(record.wrapping_add(8)).ok()?)];
    let offsets = A::ucontext_slots(A::UCONTEXT_OFFSET, |_| None);
    let candidates = (1..REACH / 16).map_while(|pairs| record.checked_sub(16 * pairs));
    candidates.take_while(|&sp| sp >= lower_bound).find(|&sp| {
        let read = |offset: u64| space.read(sp.wrapping_add(offset));
        saved.iter().all(|&(register, value)| read(offsets[register.index()]) == Ok(value))
            && sp.wrapping_add(offsets[A::IP.index()]) < record
    })
}
