//! Turns stacks into small numbers, inside a signal handler.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use bytemuck::zeroed_slice_box;

/// A stack is kept in pieces of so many frames, counted from its root.
const PIECE: usize = 16;

/// Gives each distinct stack an ID. Any number of threads and handlers may use it at once, and
/// none waits for another. Its size is fixed, and its memory is touched only as it fills.
///
/// Stacks share the outer frames that they have in common.
pub struct StackTable {
    /// The whole pieces.
    trunks: Pieces,
    /// The innermost frames of each stack, which are fewer.
    tips: Pieces,
    words: Box<[AtomicUsize]>,
    words_taken: AtomicUsize,
}

/// A set of runs of frames, each of which continues a trunk.
struct Pieces {
    /// By hash, with linear probing: one more than an index, or zero. Storing one publishes its piece.
    slots: Box<[AtomicU32]>,
    pieces: Box<[Piece]>,
    taken: AtomicUsize,
}

#[derive(bytemuck::Zeroable)]
struct Piece {
    /// In `words`.
    start: AtomicU32,
    /// Its frames and those of its trunk.
    depth: AtomicU32,
    /// One more than the index of that trunk, or zero.
    trunk: AtomicU32,
}

impl Pieces {
    fn new(capacity: usize) -> Self {
        let slots = zeroed_slice_box((2 * capacity).next_power_of_two());
        Self { slots, pieces: zeroed_slice_box(capacity), taken: AtomicUsize::new(0) }
    }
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
    /// A table for so many stacks, with so many frames that they do not share. Not signal-safe.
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
        let (trunks, tips) = (Pieces::new(frames / PIECE), Pieces::new(stacks));
        Self { trunks, tips, words: zeroed_slice_box(frames), words_taken: AtomicUsize::new(0) }
    }

    /// The ID of `stack`. `None` if it is new and there is no room for it. Signal-safe.
    pub fn insert(&self, stack: &[usize]) -> Option<StackId> {
        let ((tip, outer), mut trunk) = (stack.split_at(stack.len() % PIECE), 0);
        for (number, frames) in outer.rchunks(PIECE).enumerate() {
            trunk = 1 + self.insert_piece(&self.trunks, frames, trunk, (number + 1) * PIECE)?;
        }
        self.insert_piece(&self.tips, tip, trunk, stack.len()).map(StackId)
    }

    fn insert_piece(
        &self,
        set: &Pieces,
        frames: &[usize],
        trunk: u32,
        depth: usize,
    ) -> Option<u32> {
        let mix = |hash: usize, word: &usize| {
            (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let (home, mut own) = (frames.iter().fold(mix(depth, &(trunk as usize)), mix) >> 32, None);
        let store = || {
            let start = take(&self.words_taken, frames.len(), self.words.len())?;
            let index = take(&set.taken, 1, set.pieces.len())?;
            self.words[start..]
                .iter()
                .zip(frames)
                .for_each(|(word, &frame)| word.store(frame, Relaxed));
            set.pieces[index].start.store(start as u32, Relaxed);
            set.pieces[index].depth.store(depth as u32, Relaxed);
            set.pieces[index].trunk.store(trunk, Relaxed);
            Some(index as u32)
        };
        // At most half of the slots are ever used, so this comes to an empty one.
        for slot in (home..).map(|place| &set.slots[place & (set.slots.len() - 1)]) {
            let mut found = slot.load(Acquire);
            if found == 0 {
                let new = own.or_else(store)?;
                match slot.compare_exchange(0, new + 1, Release, Acquire) {
                    Ok(_) => return Some(new),
                    Err(winner) => (found, own) = (winner, Some(new)),
                }
            }
            // If a rival has published the same piece, our copy is never seen.
            let piece = &set.pieces[found as usize - 1];
            let stored = self.words[piece.start.load(Relaxed) as usize..]
                .iter()
                .map(|word| word.load(Relaxed));
            if (piece.trunk.load(Relaxed), piece.depth.load(Relaxed) as usize) == (trunk, depth)
                && stored.take(frames.len()).eq(frames.iter().copied())
            {
                return Some(found - 1);
            }
        }
        None
    }

    /// The stack to which this table gave `id`. Signal-safe.
    pub fn frames(&self, id: StackId) -> impl ExactSizeIterator<Item = usize> {
        let fields = |piece: &Piece| {
            [&piece.start, &piece.depth, &piece.trunk].map(|field| field.load(Relaxed) as usize)
        };
        let [mut next, depth, mut trunk] = self.tips.pieces.get(id.index()).map_or([0; 3], fields);
        (0..depth).map(move |index| {
            if (depth - index) % PIECE == 0 {
                [next, _, trunk] =
                    self.trunks.pieces.get(trunk.wrapping_sub(1)).map_or([0; 3], fields);
            }
            next += 1;
            self.words.get(next - 1).map_or(0, |word| word.load(Relaxed))
        })
    }

    /// The ID of each stack so far, in no order. Signal-safe.
    pub fn ids(&self) -> impl Iterator<Item = StackId> {
        self.tips.slots.iter().filter_map(|slot| slot.load(Acquire).checked_sub(1).map(StackId))
    }
}

impl fmt::Debug for StackTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackTable").field("stacks", &self.tips.taken).finish_non_exhaustive()
    }
}
