//! Keeps the indexes that are built from a file: of its symbols, and of its FDEs.

use std::cell::UnsafeCell;
use std::num::NonZeroU64;

use super::sys::Pages;
use crate::error::Error;
use crate::sync::{Shared, TryLock, bucket};

/// A fixed number of indexes, by key. Two threads that need the same one at the same time both
/// build it, since neither may wait.
pub(super) struct Shelf([[Place; 4]; 128]);

struct Place {
    lock: TryLock,
    item: UnsafeCell<Option<(u64, Pages)>>,
}

// SAFETY: `item` is only read under the shared lock, and written under the exclusive one.
unsafe impl Sync for Place {}

/// A new index, and whether it is as good as a later attempt's would be.
pub(super) struct Built {
    pub pages: Pages,
    pub is_final: bool,
}

impl Shelf {
    pub const fn new() -> Self {
        Self(
            [const { [const { Place { lock: TryLock::new(), item: UnsafeCell::new(None) } }; 4] };
                128],
        )
    }

    /// The index for `key`, which is built if need be. Without a key it is built for this one use.
    #[inline]
    pub fn get(
        &'static self,
        key: Option<NonZeroU64>,
        build: impl FnOnce() -> Result<Built, Error>,
    ) -> Result<Index, Error> {
        let key = key.map(NonZeroU64::get);
        let places = &self.0[bucket(key.unwrap_or(0), self.0.len())];
        let shelved = places.iter().find_map(|place| {
            let (key, guard) = (key?, place.lock.share()?);
            // SAFETY: The shared lock is held, and kept beside the reference, which never
            // leaves the `Index`.
            let (found, pages) = unsafe { &*place.item.get() }.as_ref()?;
            (*found == key).then_some(Index(Holding::Shelved { pages, _guard: guard }))
        });
        if let Some(index) = shelved {
            return Ok(index);
        }
        let Built { pages, is_final } = build()?;
        let home = key.filter(|_| is_final).map(|key| (places, key));
        Ok(Index(Holding::New { pages: Some(pages), home }))
    }
}

/// An index that is in use.
pub(super) struct Index(Holding);

enum Holding {
    Shelved {
        pages: &'static Pages,
        _guard: Shared<'static>,
    },
    /// It goes to its `home` afterwards.
    New {
        pages: Option<Pages>,
        home: Option<(&'static [Place; 4], u64)>,
    },
}

impl Index {
    #[inline]
    pub fn words(&self) -> &[u64] {
        match &self.0 {
            Holding::Shelved { pages, .. } => pages.words(),
            Holding::New { pages, .. } => pages.as_ref().map_or(&[], Pages::words),
        }
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        if let Holding::New { pages, home: Some((places, key)) } = &mut self.0
            && let Some(pages) = pages.take()
        {
            put(places, *key, pages);
        }
    }
}

/// Takes a free place, or else an arbitrary one that is not in use.
#[inline(never)]
fn put(places: &[Place; 4], key: u64, pages: Pages) {
    let arbitrary = bucket(key ^ pages.words().as_ptr() as u64, places.len());
    let candidates = places.iter().map(|place| (place, false)).chain([(&places[arbitrary], true)]);
    for (place, may_evict) in candidates {
        let Some(_guard) = place.lock.exclude() else { continue };
        // SAFETY: The exclusive lock is held.
        let item = unsafe { &mut *place.item.get() };
        if may_evict || item.as_ref().is_none_or(|(found, _)| *found == key) {
            *item = Some((key, pages));
            return;
        }
    }
}
