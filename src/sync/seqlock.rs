//! A few words that are read whole or not at all.

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU64, fence};

/// A sequence lock at which nobody retries: a write in progress may belong to the very thread that
/// a handler interrupted, or to one that `fork` left behind.
#[repr(C, align(64))]
pub struct SeqLock<const N: usize> {
    /// Odd during a write.
    pub(super) version: AtomicU64,
    pub(super) words: [AtomicU64; N],
}

impl<const N: usize> SeqLock<N> {
    /// The words of the last write, or zeros before the first. `None` if one is in progress.
    #[inline]
    pub fn read(&self) -> Option<[u64; N]> {
        self.read_first()
    }

    /// Like [`Self::read`], for the first words only.
    #[inline]
    pub fn read_first<const COUNT: usize>(&self) -> Option<[u64; COUNT]> {
        let version = self.version.load(Acquire);
        let words = std::array::from_fn(|index| self.words[index].load(Relaxed));
        fence(Acquire);
        (version.is_multiple_of(2) && self.version.load(Relaxed) == version).then_some(words)
    }

    /// The first word, perhaps of a write in progress: a hint of whether to read the rest.
    #[inline]
    pub fn peek_first(&self) -> u64 {
        self.words[0].load(Relaxed)
    }

    /// Stores `words`, unless another write is in progress.
    pub fn write(&self, words: &[u64; N]) -> bool {
        let version = self.version.load(Relaxed) & !1;
        if self.version.compare_exchange(version, version + 1, Acquire, Relaxed).is_err() {
            return false;
        }
        fence(Release);
        for (word, &value) in self.words.iter().zip(words) {
            word.store(value, Relaxed);
        }
        self.version.store(version + 2, Release);
        true
    }
}
