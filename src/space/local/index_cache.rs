//! Keeps the indexes that are built from an object: of its symbols, and of its FDEs.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::modules::{Fingerprint, LoadedModule};
use crate::elf::Identity;
use crate::sync::{Shared, TryLock};
use crate::sys::{GrowingTable, Pages, Zeroable};

/// Indexes by their object's identity. It grows with the number of loaded objects: the index of
/// one that has been unloaded gives way to the next that needs its slot.
///
/// Two threads that need the same index at the same time both build it, since neither may wait.
pub(super) struct IndexCache(GrowingTable<Slot, 64>);

struct Slot {
    /// That of `entry`, or zero if there is none. It changes only under the exclusive lock.
    identity: AtomicU64,
    lock: TryLock,
    entry: UnsafeCell<std::mem::MaybeUninit<Entry>>,
}

struct Entry {
    pages: Pages,
    /// The module for which it was built.
    owner: Fingerprint,
}

// SAFETY: `entry` is only read under the shared lock, and written under the exclusive one.
unsafe impl Sync for Slot {}
// SAFETY: Zeros are a free lock and an empty slot.
unsafe impl Zeroable for Slot {}

/// An index that is in use.
pub(super) enum Index {
    Cached { pages: &'static Pages, _guard: Shared<'static> },
    Uncached(Pages),
}

impl Index {
    #[inline]
    pub fn words(&self) -> &[u64] {
        match self {
            Self::Cached { pages, .. } => pages.words(),
            Self::Uncached(pages) => pages.words(),
        }
    }
}

impl IndexCache {
    pub const fn new() -> Self {
        Self(GrowingTable::new())
    }

    #[inline(never)]
    pub fn get(&'static self, identity: Identity) -> Option<Index> {
        self.0.find(identity.0, |_, slot| {
            if slot.identity.load(Relaxed) != identity.0 {
                return None;
            }
            let (entry, guard) = slot.share()?;
            let is_same = slot.identity.load(Relaxed) == identity.0;
            is_same.then_some(Index::Cached { pages: &entry.pages, _guard: guard })
        })
    }

    /// Keeps what was built for `module`, if there is room.
    #[inline(never)]
    pub fn insert(&'static self, identity: Identity, module: &LoadedModule, pages: Pages) -> Index {
        if let Some(built_meanwhile) = self.get(identity) {
            return built_meanwhile;
        }
        let owner = module.fingerprint();
        let free = |_, slot: &'static Slot| {
            let guard =
                if slot.identity.load(Relaxed) == 0 { slot.lock.exclude()? } else { return None };
            (slot.identity.load(Relaxed) == 0).then_some((slot, guard))
        };
        let abandoned = |_, slot: &'static Slot| {
            let owner = slot.share()?.0.owner;
            if owner.may_be_loaded() {
                return None;
            }
            Some((slot, slot.lock.exclude()?))
        };
        let found = (self.0.find(identity.0, free))
            .or_else(|| self.0.find(identity.0, abandoned))
            .or_else(|| self.0.find_or_grow(identity.0, free));
        let Some((slot, guard)) = found else { return Index::Uncached(pages) };
        // SAFETY: The exclusive lock is held, and an identity says that there is an entry.
        let entry = unsafe {
            let entry = &mut *slot.entry.get();
            if slot.identity.swap(identity.0, Relaxed) != 0 {
                entry.assume_init_drop();
            }
            &*entry.write(Entry { pages, owner })
        };
        Index::Cached { pages: &entry.pages, _guard: guard.downgrade() }
    }
}

impl Slot {
    /// The entry may be used for as long as the guard lives.
    fn share(&'static self) -> Option<(&'static Entry, Shared<'static>)> {
        let guard = self.lock.share()?;
        if self.identity.load(Relaxed) == 0 {
            return None;
        }
        // SAFETY: The shared lock is held, and an identity says that there is an entry.
        Some((unsafe { (*self.entry.get()).assume_init_ref() }, guard))
    }
}
