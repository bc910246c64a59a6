//! The registered code, in a skip list. Writers take turns. Walkers take no lock, and a node is
//! freed only once none of them can be at it.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{LazyLock, Mutex, PoisonError};

use super::blocks::Blocks;
use super::record::Record;
use super::{RegistrationError, anchor};
use crate::cache::Alias;
use crate::cache::local::ALIASES;
use crate::cfi::Table;
use crate::sync::{Readers, Reading, bucket};
use crate::sys;

/// Each level has a quarter of the nodes of the one below.
const LEVELS: usize = 12;
const STRIPES: usize = 16;

type Links = [AtomicPtr<Node>; LEVELS];

/// Other processes read this and the nodes: see [`anchor`].
#[repr(C)]
struct Anchor {
    mark: [u8; 16],
    /// Tells it from a copy.
    itself: &'static Anchor,
    node_words: usize,
    head: Links,
}

/// The words of its [`Record`] follow it.
#[repr(C)]
struct Node {
    start: u64,
    end: u64,
    record_words: usize,
    next: Links,
    alias: Option<Alias>,
}

const NODE_WORDS: usize = size_of::<Node>() / 8;

static ANCHOR: Anchor = Anchor {
    mark: anchor::MARK,
    itself: &ANCHOR,
    node_words: NODE_WORDS,
    head: [const { AtomicPtr::new(null_mut()) }; LEVELS],
};
static READERS: Readers<STRIPES> = Readers::new();
static WRITER: LazyLock<Mutex<Writer>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Writer {
    blocks: Blocks,
    inserted: u64,
    retired: VecDeque<Retired>,
}

/// A node that a walker may still be at.
struct Retired {
    /// The epoch from which none can be.
    safe_from: u64,
    address: usize,
    words: usize,
}

/// Registered code, which is not freed while this lives.
pub(crate) struct Found {
    node: *const Node,
    address: u64,
    _reading: Reading<'static>,
}

impl Found {
    pub fn alias(&self) -> Option<Alias> {
        // SAFETY: This is counted as a reader.
        unsafe { (*self.node).alias }
    }

    /// For the address that was asked about.
    pub fn table(&self) -> Table<'_> {
        self.record().table(self.address)
    }

    /// The start and name of the procedure that holds that address.
    pub fn name(&self) -> Option<(u64, &[u8])> {
        self.record().name_at(self.address)
    }

    fn record(&self) -> Record<'_> {
        // SAFETY: This is counted as a reader, and so many words follow the node.
        let words = unsafe {
            std::slice::from_raw_parts(self.node.add(1).cast(), (*self.node).record_words)
        };
        Record::decode(words).unwrap_or_default()
    }
}

/// Gives `visit` the link of each level that leads past the last node which starts at or before
/// `address`, and returns that node, or null.
///
/// # Safety
///
/// The caller must be the writer, or be counted as a reader.
#[inline(always)]
unsafe fn descend(
    address: u64,
    mut visit: impl FnMut(usize, &'static AtomicPtr<Node>),
) -> *mut Node {
    let (mut links, mut last) = (&ANCHOR.head, null_mut());
    for level in (0..LEVELS).rev() {
        loop {
            let next = links[level].load(Acquire);
            // SAFETY: No node that the caller can reach is freed.
            match unsafe { next.as_ref() } {
                Some(node) if node.start <= address => (links, last) = (&node.next, next),
                _ => break,
            }
        }
        visit(level, &links[level]);
    }
    last
}

/// The registered code that holds `address`.
#[inline(never)]
pub(crate) fn find(address: u64) -> Option<Found> {
    if ANCHOR.head[0].load(Relaxed).is_null() {
        return None;
    }
    let reading = READERS.enter(bucket(sys::thread_descriptor(), STRIPES));
    // SAFETY: This is counted as a reader.
    unsafe {
        let node = descend(address, |_, _| ());
        (address < node.as_ref()?.end).then_some(Found { node, address, _reading: reading })
    }
}

/// Waits for other writers, never for a walker.
pub(super) fn insert(code: Range<u64>, record: &[u64]) -> Result<(), RegistrationError> {
    let mut writer = WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    let mut links = [&ANCHOR.head[0]; LEVELS];
    if let Some(other) =
        // SAFETY: This is the writer.
        unsafe { descend(code.end - 1, |level, link| links[level] = link).as_ref() }
        && other.end > code.start
    {
        return Err(RegistrationError::Overlap(other.start..other.end));
    }
    let block =
        writer.blocks.allocate(NODE_WORDS + record.len()).or(Err(RegistrationError::NoMemory))?;
    let node = block.cast::<Node>().as_ptr();
    writer.inserted += 1;
    let height =
        1 + writer.inserted.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() as usize / 2;
    let (alias, next) =
        (ALIASES.allocate(code.clone()), links.map(|link| AtomicPtr::new(link.load(Relaxed))));
    // SAFETY: The block is ours, and has room for both.
    unsafe {
        node.write(Node {
            start: code.start,
            end: code.end,
            record_words: record.len(),
            next,
            alias,
        });
        node.add(1).cast::<u64>().copy_from(record.as_ptr(), record.len());
    }
    links.iter().take(height).for_each(|link| link.store(node, Release));
    Ok(())
}

/// Takes out the code that was inserted with this `start`.
pub(super) fn remove(start: u64) {
    let mut writer = WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    let mut links = ANCHOR.head.each_ref();
    if let Some(before) = start.checked_sub(1) {
        // SAFETY: This is the writer.
        unsafe { descend(before, |level, link| links[level] = link) };
    }
    let address = links[0].load(Relaxed);
    // SAFETY: Likewise.
    let Some(node) = (unsafe { address.as_ref() }) else { return };
    for (link, next) in links.iter().zip(&node.next).rev() {
        if link.load(Relaxed) == address {
            link.store(next.load(Relaxed), Release);
        }
    }
    let (safe_from, words) = (READERS.safe_epoch(), NODE_WORDS + node.record_words);
    writer.retired.push_back(Retired { safe_from, address: address as usize, words });

    READERS.try_advance();
    let epoch = READERS.try_advance();
    while let Some(&Retired { safe_from, address, words }) = writer.retired.front()
        && safe_from <= epoch
    {
        writer.retired.pop_front();
        writer.blocks.release(address, words);
    }
}
