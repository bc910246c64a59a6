//! Which memory outside the modules holds code. Only the kernel's list of mappings tells.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::kernel_maps;
use crate::sys::PAGE;

/// Mappings that were executable, each as its first page above its count of pages. An entry may be
/// stale: it only makes a guess credible, and is never a licence to read.
static KNOWN: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
static COUNT: AtomicUsize = AtomicUsize::new(0);
const LEN_BITS: u32 = 20;

pub(super) fn holds(address: u64) -> bool {
    let page = address / PAGE;
    let covers = |entry: u64| page.wrapping_sub(entry >> LEN_BITS) < entry % (1 << LEN_BITS);
    if KNOWN.iter().any(|entry| covers(entry.load(Relaxed))) {
        return true;
    }
    let Some(mapping) = kernel_maps::executable_around(address) else { return false };
    let first = (mapping.start / PAGE).max(page.saturating_sub(1 << (LEN_BITS - 1)));
    let len = mapping.end / PAGE - first;
    let entry = first << LEN_BITS | len.min((1 << LEN_BITS) - 1);
    KNOWN[COUNT.fetch_add(1, Relaxed) % KNOWN.len()].store(entry, Relaxed);
    true
}
