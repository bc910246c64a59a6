//! Keeps the indexes that are built from a file: of its symbols, and of its FDEs.

use std::cell::UnsafeCell;

use super::sys::Pages;
use crate::error::Error;
use crate::sync::{TryLock, bucket};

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

    /// Calls `use_index` with the index for `key`, which is built if need be. Without a key it is
    /// built for this one use.
    #[inline]
    pub fn with<T>(
        &self,
        key: Option<u64>,
        build: impl FnOnce() -> Result<Built, Error>,
        use_index: impl FnOnce(&Pages) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let places = &self.0[bucket(key.unwrap_or(0), self.0.len())];
        let shelved = places.iter().find_map(|place| {
            let (key, guard) = (key?, place.lock.share()?);
            // SAFETY: The shared lock is held, and kept beside the reference.
            let (found, pages) = unsafe { &*place.item.get() }.as_ref()?;
            (*found == key).then_some((pages, guard))
        });
        let mut fresh = None;
        let result = use_index(match &shelved {
            Some((pages, _guard)) => pages,
            None => &fresh.insert(build()?).pages,
        });
        if let (Some(key), Some(Built { pages, is_final: true })) = (key, fresh) {
            put(places, key, pages);
        }
        result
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
