//! Notes each module as a sample meets it: by the end, another may be in its place.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;

use crate::objects::search::path_of;
use crate::objects::{Binary, ForkSafeMutex, SearchPaths};
use crate::space::local::{Access, Module};
use crate::sys::{FileStamp, GrowingTable, Zeroable};

/// A module with a longer path is found only while it is loaded.
const MAX_PATH: usize = 512;
/// A frame has its address in the low bits. The rest is its mark: one of the two below, or two
/// more than the number of its module's slot.
const ADDRESS_BITS: u32 = 48;
const NO_MODULE: usize = 0;
const NO_ROOM: usize = 1;
/// The highest mark stays free, for frames that are not addresses.
const MAX_SLOTS: usize = (1 << (usize::BITS - ADDRESS_BITS)) - 3;

pub(super) struct Modules {
    slots: Box<GrowingTable<Slot, 32>>,
    /// How many slots have been filled.
    count: AtomicUsize,
    /// By slot.
    files: ForkSafeMutex<HashMap<usize, Binary>>,
}

struct Slot {
    /// Whoever sets this is the only one to write `seen`, and so never waits.
    hash: AtomicU64,
    is_written: AtomicBool,
    seen: UnsafeCell<MaybeUninit<Seen>>,
}

// SAFETY: `seen` is written once, and read only after `is_written` says so.
unsafe impl Sync for Slot {}
// SAFETY: Zeros are a free slot.
unsafe impl Zeroable for Slot {}

/// What a module said of itself while it was loaded.
struct Seen {
    module: Module,
    path: ArrayVec<u8, MAX_PATH>,
    stamp: Option<FileStamp>,
}

/// What an address was part of.
pub(super) enum Home<'a> {
    File(&'a Module, Binary),
    /// Generated code, or none.
    NoFile,
    /// There was no room to note it.
    Unknown,
}

impl Modules {
    pub fn new() -> Self {
        let files = ForkSafeMutex::new(HashMap::new());
        Self { slots: Box::new(GrowingTable::new()), count: AtomicUsize::new(0), files }
    }

    /// Turns the addresses of a stack that is still there into frames. Signal-safe.
    pub fn mark(&self, addresses: &mut [usize]) {
        let mut met = ArrayVec::<(Range<u64>, usize), 8>::new();
        for word in addresses {
            let address = *word as u64;
            let mark =
                if let Some((_, mark)) = met.iter().find(|(range, _)| range.contains(&address)) {
                    *mark
                } else if let Ok(module) = Module::find(address, Access::InPlace) {
                    let mark = self.slot_of(&module).map_or(NO_ROOM, |slot| slot + 2);
                    met.truncate(met.capacity() - 1);
                    met.insert(0, (module.piece_at(address), mark));
                    mark
                } else {
                    NO_MODULE
                };
            *word = mark << ADDRESS_BITS | *word & ((1 << ADDRESS_BITS) - 1);
        }
    }

    fn slot_of(&self, module: &Module) -> Option<usize> {
        let stamp = module.stamp(Access::InPlace);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((module, stamp)) | 1;
        let number = self.slots.find_or_grow(hash, |number, slot| {
            if slot.hash.load(Relaxed) == 0
                && slot.hash.compare_exchange(0, hash, Relaxed, Relaxed).is_ok()
            {
                let mut path = ArrayVec::from([0; MAX_PATH]);
                let len = module
                    .path_by(Access::InPlace, &mut path)
                    .map_or(0, |path| path.as_os_str().len());
                path.truncate(len);
                // SAFETY: This thread has claimed the slot, and nobody reads it yet.
                unsafe { (*slot.seen.get()).write(Seen { module: module.clone(), path, stamp }) };
                slot.is_written.store(true, Release);
                self.count.fetch_add(1, Relaxed);
            }
            (slot.hash.load(Relaxed) == hash).then_some(number)
        })?;
        (number < MAX_SLOTS).then_some(number)
    }

    /// Opens the files of the modules that are new, before somebody deletes them.
    pub fn open_files(&self) {
        if self.files.with(|files| files.len()) < Some(self.count.load(Relaxed)) {
            for number in (0..MAX_SLOTS).take_while(|&number| self.slots.get(number).is_some()) {
                self.open(number);
            }
        }
    }

    /// A frame's address, and what held it.
    pub fn home_of(&self, frame: usize) -> (u64, Home<'_>) {
        let home = match frame >> ADDRESS_BITS {
            NO_MODULE => Home::NoFile,
            NO_ROOM => Home::Unknown,
            mark => self.open(mark - 2).unwrap_or(Home::Unknown),
        };
        (frame as u64 & ((1 << ADDRESS_BITS) - 1), home)
    }

    fn open(&self, number: usize) -> Option<Home<'_>> {
        let slot = self.slots.get(number).filter(|slot| slot.is_written.load(Acquire))?;
        // SAFETY: It has been written, and never is again.
        let Seen { module, path, stamp } = unsafe { (*slot.seen.get()).assume_init_ref() };
        if let Some(Some(binary)) = self.files.with(|files| files.get(&number).cloned()) {
            return Some(Home::File(module, binary));
        }
        let noted = Binary::as_loaded(module, path_of(path).into(), *stamp);
        let noted = if path.is_empty() { Binary::of(module).unwrap_or(noted) } else { noted };
        let opened = SearchPaths::new().open(&noted, &mut Vec::new());
        let binary = opened.map(|file| Binary::opened(noted.path(), &file)).unwrap_or(noted);
        self.files.with(|files| files.insert(number, binary.clone()));
        Some(Home::File(module, binary))
    }
}
