//! Turns stacks into small numbers, inside a signal handler.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use bytemuck::zeroed_slice_box;

/// Gives each distinct stack an ID. Any number of threads and handlers may use it at once, and
/// none waits for another. Its size is fixed, and its memory is touched only as it fills.
pub struct StackTable {
    /// By hash, with linear probing: one more than an ID, or zero. Storing one publishes its stack.
    slots: Box<[AtomicU32]>,
    /// By ID: where the stack starts in `words`, over its length.
    spans: Box<[AtomicU64]>,
    words: Box<[AtomicUsize]>,
    spans_taken: AtomicUsize,
    words_taken: AtomicUsize,
}

/// Stands for a stack in one [`StackTable`]. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(u32);

impl StackId {
    /// A number under the table's count of stacks, with which to index an array of weights.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Takes the next `count` of `capacity` places, if there are so many.
fn take(taken: &AtomicUsize, count: usize, capacity: usize) -> Option<usize> {
    taken
        .fetch_update(Relaxed, Relaxed, |old| Some(old + count).filter(|&new| new <= capacity))
        .ok()
}

impl StackTable {
    /// A table for so many stacks, with so many frames in all. Not signal-safe.
    ///
    /// # Panics
    ///
    /// If either is over two to the power of 31.
    #[must_use]
    pub fn with_capacity(stacks: usize, frames: usize) -> Self {
        assert!(
            stacks.max(frames) <= 1 << 31,
            "a stack table holds at most 2^31 stacks and frames"
        );
        Self {
            slots: zeroed_slice_box((2 * stacks).next_power_of_two()),
            spans: zeroed_slice_box(stacks),
            words: zeroed_slice_box(frames),
            spans_taken: AtomicUsize::new(0),
            words_taken: AtomicUsize::new(0),
        }
    }

    /// The ID of `stack`. `None` if it is new and there is no room for it. Signal-safe.
    pub fn insert(&self, stack: &[usize]) -> Option<StackId> {
        let mix = |hash: usize, word: &usize| {
            (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let (home, mut own) = (stack.iter().fold(stack.len(), mix) >> 32, None);
        // At most half of the slots are ever used, so this comes to an empty one.
        for slot in (home..).map(|place| &self.slots[place & (self.slots.len() - 1)]) {
            let mut found = slot.load(Acquire);
            if found == 0 {
                let new = own.or_else(|| self.store(stack))?;
                match slot.compare_exchange(0, new.0 + 1, Release, Acquire) {
                    Ok(_) => return Some(new),
                    Err(winner) => (found, own) = (winner, Some(new)),
                }
            }
            // If a rival has published the same stack, our copy is never seen.
            if self.frames(StackId(found - 1)).eq(stack.iter().copied()) {
                return Some(StackId(found - 1));
            }
        }
        None
    }

    fn store(&self, stack: &[usize]) -> Option<StackId> {
        let start = take(&self.words_taken, stack.len(), self.words.len())?;
        let id = take(&self.spans_taken, 1, self.spans.len())?;
        self.words[start..].iter().zip(stack).for_each(|(word, &frame)| word.store(frame, Relaxed));
        self.spans[id].store((start << 32 | stack.len()) as u64, Relaxed);
        Some(StackId(id as u32))
    }

    /// The stack to which this table gave `id`. Signal-safe.
    pub fn frames(&self, id: StackId) -> impl ExactSizeIterator<Item = usize> {
        let span = self.spans.get(id.index()).map_or(0, |span| span.load(Relaxed));
        self.words[(span >> 32) as usize..][..span as u32 as usize]
            .iter()
            .map(|word| word.load(Relaxed))
    }

    /// The ID of each stack so far, in no order. Signal-safe.
    pub fn ids(&self) -> impl Iterator<Item = StackId> {
        self.slots.iter().filter_map(|slot| slot.load(Acquire).checked_sub(1).map(StackId))
    }
}

impl fmt::Debug for StackTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackTable").field("stacks", &self.spans_taken).finish_non_exhaustive()
    }
}
