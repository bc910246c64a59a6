//! Tells a writer when data that it has unlinked can no longer be in use.

use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicU64, fence};

/// Counts the readers of a linked structure, in two groups. New readers join the group of the
/// current epoch, so the other drains however busy they are.
pub struct Readers<const STRIPES: usize> {
    pub(super) epoch: AtomicU64,
    pub(super) stripes: [Stripe; STRIPES],
}

/// Both groups' counts for some of the threads, on a cache line of their own.
#[repr(align(128))]
pub struct Stripe(pub(super) [AtomicU64; 2]);

/// While this lives, nothing that its holder can reach is freed.
pub struct Reading<'a>(&'a AtomicU64);

impl<const STRIPES: usize> Readers<STRIPES> {
    /// Call before loading the structure's root. Any `stripe` will do.
    pub fn enter(&self, stripe: usize) -> Reading<'_> {
        let count = &self.stripes[stripe % STRIPES].0[self.epoch.load(Relaxed) as usize % 2];
        count.fetch_add(1, Relaxed);
        // With the writer's fence: either it sees this count, or this reader sees its new root.
        fence(SeqCst);
        Reading(count)
    }

    /// The epoch from which data that has just been unlinked may be freed. By then each group has
    /// been seen empty. Writers must take turns.
    pub fn safe_epoch(&self) -> u64 {
        self.epoch.load(Relaxed) + 2
    }

    /// Starts the next epoch if its group is empty, and returns the current one.
    pub fn try_advance(&self) -> u64 {
        fence(SeqCst);
        let next = self.epoch.load(Relaxed) + 1;
        if self.stripes.iter().all(|stripe| stripe.0[next as usize % 2].load(Acquire) == 0) {
            self.epoch.store(next, Relaxed);
        }
        self.epoch.load(Relaxed)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}
