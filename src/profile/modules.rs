//! Notes each module as a sample meets it: by the end, another may be in its place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;

use crate::Module;
use crate::symbolize::Binary;

const CAPACITY: usize = 2048;
/// A module with a longer path is found only while it is loaded.
const MAX_PATH: usize = 512;
/// A frame is its address, under one more than its module's place, or under zero if it has none.
const ADDRESS_BITS: u32 = 48;

pub(super) struct Modules(Box<[Place]>);

#[derive(Default)]
struct Place {
    /// Whoever sets this is the only one to set `seen`, and so never waits.
    hash: AtomicU64,
    seen: OnceLock<(Module, ArrayVec<u8, MAX_PATH>)>,
    binary: OnceLock<Binary>,
}

/// What an address was part of.
pub(super) enum Home<'a> {
    File(&'a Module, &'a Binary),
    /// Generated code, or none.
    NoFile,
    /// There was no room to note it.
    Unknown,
}

impl Modules {
    pub fn new() -> Self {
        Self(std::iter::repeat_with(Place::default).take(CAPACITY).collect())
    }

    /// Turns addresses into frames. Signal-safe.
    pub fn mark(&self, addresses: &mut [usize]) {
        let mut met = ArrayVec::<(std::ops::Range<u64>, usize), 8>::new();
        for word in addresses {
            let address = *word as u64;
            let known =
                met.iter().find(|(range, _)| range.contains(&address)).map(|&(_, mark)| mark);
            let mark = known.unwrap_or_else(|| {
                let Ok(module) = Module::containing(address) else { return 0 };
                let mark = 1 + self.place_of(&module).unwrap_or(CAPACITY);
                met.truncate(met.capacity() - 1);
                met.insert(0, (module.range(), mark));
                mark
            });
            *word = mark << ADDRESS_BITS | *word & ((1 << ADDRESS_BITS) - 1);
        }
    }

    fn place_of(&self, module: &Module) -> Option<usize> {
        let mut hasher = DefaultHasher::new();
        (module, module.build_id().is_none().then(|| path_of(module))).hash(&mut hasher);
        let hash = hasher.finish() | 1;
        (0..64).map(|probe| ((hash >> 1) as usize + probe) % CAPACITY).find(|&index| {
            let place = &self.0[index];
            if place.hash.load(Relaxed) == 0
                && place.hash.compare_exchange(0, hash, Relaxed, Relaxed).is_ok()
            {
                place.seen.get_or_init(|| (module.clone(), path_of(module)));
            }
            place.hash.load(Relaxed) == hash
        })
    }

    /// Opens the files of the modules that are new, before somebody deletes them.
    pub fn open_files(&self) {
        self.0.iter().for_each(|place| _ = place.open());
    }

    /// A frame's address, and what held it.
    pub fn home_of(&self, frame: usize) -> (u64, Home<'_>) {
        let home = match (frame >> ADDRESS_BITS).checked_sub(1) {
            None => Home::NoFile,
            Some(index) => self.0.get(index).and_then(Place::open).unwrap_or(Home::Unknown),
        };
        (frame as u64 & ((1 << ADDRESS_BITS) - 1), home)
    }
}

impl Place {
    fn open(&self) -> Option<Home<'_>> {
        let (module, path) = self.seen.get()?;
        if self.binary.get().is_none() {
            // Not inside the cell's lock, which a child that is forked meanwhile would inherit.
            let path = std::ffi::OsStr::from_bytes(path);
            let opened =
                Binary::open(path).ok().filter(|file| file.build_id() == module.build_id());
            let binary = opened.or_else(|| Binary::of(module).ok());
            let _ = self.binary.set(binary.unwrap_or_else(|| Binary::new(path, module.build_id())));
        }
        let binary = self.binary.get()?;
        Some(Home::File(module, binary))
    }
}

fn path_of(module: &Module) -> ArrayVec<u8, MAX_PATH> {
    let mut path = ArrayVec::from([0; MAX_PATH]);
    let len = module.path(&mut path).map_or(0, |path| path.as_os_str().len());
    path.truncate(len);
    path
}
