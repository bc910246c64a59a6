//! The stacks that cannot vanish during a walk: the main thread's, and the walking thread's own.
//!
//! Each is probed once, from its top down to where it has been needed. After that, reading it
//! costs a comparison. No file is read and no thread-local used: the first needs a descriptor, the
//! second may call malloc.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::window::Window;
use crate::arch::machine;
use crate::sync::bucket;
use crate::sys::{self, PAGE};

/// The stack that holds `address`, if it is one of the two.
#[inline]
pub(super) fn around(address: u64) -> Option<Window> {
    let known = main_window();
    if known.holds(address) {
        Some(known)
    } else {
        thread_stack(address).or_else(|| grow_main_stack(address))
    }
}

/// Probes down from `known`, which is page-aligned, until it has passed `address` or a page is
/// unreadable. A long way may be one huge frame that no walk will read, so it is gone in stages, or
/// not at all.
fn lowest_readable(mut known: u64, address: u64) -> u64 {
    let goal = match known.saturating_sub(address) / PAGE {
        ..64 => address,
        64..2048 => known - 16 * PAGE,
        _ => return known,
    };
    if goal < known && sys::is_readable_with_some_tag(address) {
        while goal < known && sys::is_readable_with_some_tag(known - PAGE) {
            known -= PAGE;
        }
    }
    known
}

/// The kernel keeps other mappings at least this far below the main stack's top.
const MAIN_STACK_GAP: u64 = 128 << 20;

static MAIN_TOP: AtomicU64 = AtomicU64::new(0);
/// How many bytes under [`MAIN_TOP`] are known to be readable.
static MAIN_DEPTH: AtomicU64 = AtomicU64::new(0);

#[inline]
fn main_window() -> Window {
    let top = MAIN_TOP.load(Relaxed);
    // SAFETY: These pages were probed, and the main stack neither shrinks nor goes. Should the
    // depth be seen before the top, the range is empty.
    unsafe { Window::new(top.saturating_sub(MAIN_DEPTH.load(Relaxed))..top) }
}

#[cold]
fn grow_main_stack(address: u64) -> Option<Window> {
    if MAIN_TOP.load(Relaxed) == 0 {
        // The kernel puts these random bytes above the first frame.
        MAIN_TOP.store(sys::auxiliary_value(libc::AT_RANDOM).next_multiple_of(PAGE), Relaxed);
    }
    let top = MAIN_TOP.load(Relaxed);
    if top.checked_sub(address)? > MAIN_STACK_GAP {
        return None;
    }
    MAIN_DEPTH.fetch_max(top - lowest_readable(top - MAIN_DEPTH.load(Relaxed), address), Relaxed);
    Some(main_window()).filter(|window| window.holds(address))
}

/// glibc and musl put a thread's descriptor at the top of the block that holds its stack, and note
/// the block's start and size in it. This is where, once it has been found.
static BLOCK_OFFSET: AtomicU64 = AtomicU64::new(0);
/// The last thread in whose descriptor no block was found: the main thread, as a rule.
static THREAD_WITHOUT_BLOCK: AtomicU64 = AtomicU64::new(0);

/// How far each thread's stack has been probed: a hash of the block's description, over a count of
/// pages. A later thread in the same place differs in that hash, or has the same stack.
static DEPTHS: [[AtomicU64; 2]; 2048] = [const { [const { AtomicU64::new(0) }; 2] }; 2048];
const DEPTH_MASK: u64 = (1 << 20) - 1;

#[inline]
fn thread_stack(address: u64) -> Option<Window> {
    let descriptor = sys::thread_descriptor();
    let (block, identity) =
        block_at(descriptor, BLOCK_OFFSET.load(Relaxed)).or_else(|| find_block(descriptor))?;
    if !(block.start..descriptor).contains(&address) {
        return None;
    }
    let (top, entries) =
        (descriptor.next_multiple_of(PAGE), &DEPTHS[bucket(descriptor, DEPTHS.len())]);
    let pages = entries
        .iter()
        .map(|entry| entry.load(Relaxed) ^ identity)
        .find(|&pages| pages <= DEPTH_MASK);
    let bottom = match top - pages.unwrap_or(0) * PAGE {
        known if known <= address => known,
        known => probe_thread_stack(entries, identity, known..top, address),
    };
    // SAFETY: These pages were probed, and are part of the stack of the calling thread, which a
    // window cannot leave or outlive.
    Some(unsafe { Window::new(bottom.max(block.start)..descriptor) })
        .filter(|window| window.holds(address))
}

/// Probes from the `known` part down to `address`, and notes and returns how far it got.
#[cold]
#[inline(never)]
fn probe_thread_stack(
    entries: &[AtomicU64; 2],
    identity: u64,
    known: Range<u64>,
    address: u64,
) -> u64 {
    let bottom =
        lowest_readable(known.start, address.max(known.end.saturating_sub(DEPTH_MASK * PAGE)));
    let own = entries.iter().find(|entry| entry.load(Relaxed) ^ identity <= DEPTH_MASK);
    if own.is_none() {
        entries[1].store(entries[0].load(Relaxed), Relaxed);
    }
    own.unwrap_or(&entries[0]).store(identity | ((known.end - bottom) / PAGE), Relaxed);
    bottom
}

/// The block described at this offset in the descriptor, if it is believable, and its hash.
#[inline]
fn block_at(descriptor: u64, offset: u64) -> Option<(Range<u64>, u64)> {
    /// More than any descriptor and static thread-local storage take.
    const ABOVE_DESCRIPTOR: u64 = 16 << 20;
    if offset == 0 {
        return None;
    }
    // The third word is the size of glibc's guard.
    // SAFETY: `find_block` has probed these words in this descriptor, or found a block there in
    // another, which shows them to be fields of the structure that all threads have.
    let [start, size, guard] =
        [0, 8, 16].map(|field| unsafe { machine::load(descriptor + offset + field) });
    let end = start.checked_add(size)?;
    // A size as great as an address is the pointer that follows glibc's thread ID.
    let is_believable = size < start
        && start < descriptor.saturating_sub(PAGE)
        && end.wrapping_sub(descriptor) < ABOVE_DESCRIPTOR;
    // Each word has its own odd multiplier, so that the products are made side by side.
    let products = [
        descriptor.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        start.wrapping_mul(0xc2b2_ae3d_27d4_eb4f),
        size.wrapping_mul(0x1656_67b1_9e37_79f9),
        guard.wrapping_mul(0xd6e8_feb8_6659_fd93),
    ];
    is_believable
        .then(|| (start..end, products.into_iter().fold(0, u64::wrapping_add) & !DEPTH_MASK))
}

#[cold]
fn find_block(descriptor: u64) -> Option<(Range<u64>, u64)> {
    /// The pair is well within this many bytes. musl's descriptor has only 200, and the main thread's
    /// lies among the program's variables.
    const SEARCHED: u64 = if cfg!(target_env = "musl") { 160 } else { 2048 };
    if BLOCK_OFFSET.load(Relaxed) != 0 || THREAD_WITHOUT_BLOCK.load(Relaxed) == descriptor {
        return None;
    }
    let page_end = (descriptor | (PAGE - 1)) + 1;
    let readable =
        if sys::is_readable(page_end) { SEARCHED } else { SEARCHED.min(page_end - descriptor) };
    let found = (8..readable.saturating_sub(23))
        .step_by(8)
        .filter_map(|offset| Some((offset, block_at(descriptor, offset)?)))
        // Every thread will trust this offset, so learn it only from a block of whole pages.
        .find(|(_, (block, _))| (block.start | block.end) % PAGE == 0);
    match found {
        Some((offset, _)) => BLOCK_OFFSET.store(offset, Relaxed),
        None => THREAD_WITHOUT_BLOCK.store(descriptor, Relaxed),
    }
    found.map(|(_, block)| block)
}
