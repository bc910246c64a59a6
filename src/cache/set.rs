//! The cache's concurrent protocol: there is next to none.
//!
//! An entry is one word that holds both a tag and the value for it, and a tag's value never
//! changes. So whatever word a reader sees is true, in whichever order writers store. A race can
//! only lose an entry or keep it twice.

use super::atomic::{AtomicU64, Ordering::Relaxed};

pub const WAYS: usize = 4;
pub const TAG_BITS: u32 = 34;

/// The entries among which one key may be.
pub struct Set<'a>(pub &'a [AtomicU64; WAYS]);

/// A tag and its value. An empty entry holds the value 0 for tag 0.
#[derive(Clone, Copy)]
pub struct Entry(u64);

impl Entry {
    #[inline(always)]
    pub fn load(place: &AtomicU64) -> Self {
        Self(place.load(Relaxed))
    }

    #[inline(always)]
    pub fn has_tag(self, tag: u64) -> bool {
        self.0 & ((1 << TAG_BITS) - 1) == tag
    }

    #[inline(always)]
    pub fn has_tag_ending_in(self, tag: u64, bits: u32) -> bool {
        (self.0 ^ tag).trailing_zeros() >= bits && self.0 != 0
    }

    #[inline(always)]
    pub fn value(self) -> u32 {
        (self.0 >> TAG_BITS) as u32
    }
}

impl Set<'_> {
    #[inline]
    pub fn get(&self, tag: u64) -> Option<u32> {
        let mut entries = self.0.iter().map(Entry::load);
        entries.find(|entry| entry.has_tag(tag) && entry.value() != 0).map(Entry::value)
    }

    /// Puts the entry in the way `home`, where readers look first. The one that was there moves
    /// to a free way, or else over an arbitrary one, so that dead entries give way in time.
    pub fn insert(&self, home: usize, tag: u64, value: u32) {
        let word = u64::from(value) << TAG_BITS | tag;
        let displaced = self.0[home].load(Relaxed);
        self.0[home].store(word, Relaxed);
        if displaced != 0 && displaced != word {
            let scrambled = (displaced ^ word.rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let arbitrary = (home + 1 + (scrambled >> 32) as usize % (WAYS - 1)) % WAYS;
            let free = self.0.iter().find(|entry| entry.load(Relaxed) == 0);
            free.unwrap_or(&self.0[arbitrary]).store(displaced, Relaxed);
        }
    }
}
