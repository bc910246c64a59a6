//! A hash table that a signal handler can grow.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::pages::Pages;
use crate::sync::bucket;

const WAYS: usize = 4;
const LATER_LEVELS: usize = 4;

/// # Safety
///
/// Zeros must be a valid value.
pub(crate) unsafe trait Zeroable: Sync {}

/// A key has four slots in each level. The first level is part of the table. Each later one is
/// four times as large as the one before, and is mapped when some key finds no room. Nothing ever
/// moves, so the slots alone decide how threads share them. They are not dropped.
pub(crate) struct GrowingTable<T: Zeroable, const SETS: usize> {
    first: [[T; WAYS]; SETS],
    later: [AtomicPtr<[T; WAYS]>; LATER_LEVELS],
}

impl<T: Zeroable, const SETS: usize> GrowingTable<T, SETS> {
    pub const fn new() -> Self {
        // SAFETY: Zeros are valid slots, and null pointers.
        unsafe { std::mem::zeroed() }
    }

    /// The first answer of `visit` for one of the key's slots. It also gets the slot's number.
    #[inline(always)]
    pub fn find<'a, R>(
        &'a self,
        key: u64,
        visit: impl FnMut(usize, &'a T) -> Option<R>,
    ) -> Option<R> {
        Self::search(key, |level| self.level(level), visit)
    }

    /// Like [`Self::find`], but as quick as can be for a slot of the first level.
    #[inline(always)]
    pub fn find_quickly(&self, key: u64, is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
        let first = self.first[bucket(key, SETS)].iter().find(|slot| is_wanted(slot));
        first.or_else(|| self.find(key, |_, slot| is_wanted(slot).then_some(slot)))
    }

    /// Like [`Self::find`], but adds levels for as long as there is no answer.
    pub fn find_or_grow<'a, R>(
        &'a self,
        key: u64,
        visit: impl FnMut(usize, &'a T) -> Option<R>,
    ) -> Option<R> {
        Self::search(key, |level| self.level(level).or_else(|| self.map_level(level)), visit)
    }

    /// The slot with this number.
    #[cfg(feature = "profile")]
    pub fn get(&self, mut number: usize) -> Option<&T> {
        for level in 0.. {
            let slots = self.level(level)?.as_flattened();
            match slots.get(number) {
                Some(slot) => return Some(slot),
                None => number -= slots.len(),
            }
        }
        None
    }

    #[inline(always)]
    fn search<'a, R>(
        key: u64,
        get_level: impl Fn(usize) -> Option<&'a [[T; WAYS]]>,
        mut visit: impl FnMut(usize, &'a T) -> Option<R>,
    ) -> Option<R>
    where
        T: 'a,
    {
        let mut passed = 0;
        for level in 0..=LATER_LEVELS {
            let sets = get_level(level)?;
            let set = bucket(key, sets.len());
            for (way, slot) in sets[set].iter().enumerate() {
                if let Some(answer) = visit((passed + set) * WAYS + way, slot) {
                    return Some(answer);
                }
            }
            passed += sets.len();
        }
        None
    }

    #[inline(always)]
    fn level(&self, level: usize) -> Option<&[[T; WAYS]]> {
        let Some(later) = level.checked_sub(1) else { return Some(&self.first) };
        let start = NonNull::new(self.later.get(later)?.load(Acquire))?;
        // SAFETY: `map_level` has mapped so many zeroed sets there, which stay as long as the table.
        Some(unsafe { std::slice::from_raw_parts(start.as_ptr(), SETS << (2 * level)) })
    }

    const fn words_in(level: usize) -> usize {
        (size_of::<[[T; WAYS]; SETS]>() << (2 * level)).div_ceil(8)
    }

    #[cold]
    fn map_level(&self, level: usize) -> Option<&[[T; WAYS]]> {
        let start = Pages::with_words(Self::words_in(level)).ok()?.into_raw();
        let place = &self.later[level - 1];
        if place.compare_exchange(null_mut(), start.as_ptr().cast(), AcqRel, Acquire).is_err() {
            // SAFETY: Another thread was first, so nobody has seen these pages.
            drop(unsafe { Pages::from_raw(start, Self::words_in(level)) });
        }
        self.level(level)
    }
}

impl<T: Zeroable, const SETS: usize> Drop for GrowingTable<T, SETS> {
    fn drop(&mut self) {
        for (level, start) in (1..).zip(&mut self.later) {
            if let Some(start) = NonNull::new(*start.get_mut()) {
                // SAFETY: `map_level` made them, and nothing borrows the table.
                drop(unsafe { Pages::from_raw(start.cast(), Self::words_in(level)) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::*;

    // SAFETY: It is a number.
    unsafe impl Zeroable for AtomicU64 {}

    #[test]
    fn threads_that_grow_it_together_lose_no_key() {
        let table = GrowingTable::<AtomicU64, 64>::new();
        let keys = |thread: u64| (1..=5000).map(move |number: u64| (4 * number + thread) << 12);
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let claim = |key: u64| {
                    let take =
                        |_, slot: &AtomicU64| slot.compare_exchange(0, key, Relaxed, Relaxed).ok();
                    table.find_or_grow(key, take).unwrap();
                };
                scope.spawn(move || keys(thread).for_each(claim));
            }
        });
        let holds = |key: u64| table.find(key, |_, slot| (slot.load(Relaxed) == key).then_some(()));
        assert!((0..4).flat_map(keys).all(|key| holds(key).is_some()));
        assert_eq!(holds(1), None);
    }
}
