//! aarch64's memory tags. Where they are checked, an address must carry the tag of the 16 bytes to
//! which it leads, so that a page can be readable and a load from it still fault.

use super::{auxiliary_value, is_readable, probe_by_signal_mask};
use crate::arch::machine;

/// Where an address has its four bits of tag.
const TAG_SHIFT: u32 = 56;

#[inline(always)]
pub(crate) fn has_memory_tags() -> bool {
    machine::has_memory_tags(|| auxiliary_value(libc::AT_HWCAP2))
}

/// Runs `body`, whose loads need not match the tags.
#[inline(always)]
pub(crate) fn ignoring_tags<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: That has just been checked.
    if has_memory_tags() { unsafe { machine::suspending_tag_checks(body) } } else { body() }
}

/// Whether the page that holds `address` can be read within [`ignoring_tags`].
///
/// The kernel checks the tag of a probe even there, and reports a mismatch as it does a hole. Asking
/// for the memory's tag would fault on a hole, so each is tried.
#[inline(always)]
pub(crate) fn is_readable_with_some_tag(address: u64) -> bool {
    is_readable(address) || is_readable_with_another_tag(address)
}

#[cold]
#[inline(never)]
fn is_readable_with_another_tag(address: u64) -> bool {
    has_memory_tags()
        && (1..16).any(|change: u64| probe_by_signal_mask((address & !7) ^ (change << TAG_SHIFT)))
}
