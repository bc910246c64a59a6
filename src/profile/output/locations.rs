//! The places that a profile's frames are at, and their names.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::naming::{self, Calls};
use crate::Module;
use crate::objects::BinaryKey;
use crate::symbolize::{Binary, SourceFrame, Symbolizer};

#[derive(Default)]
pub(in crate::profile) struct Locations {
    pub(super) all: Vec<Location>,
    pub(super) files: Vec<LoadedFile>,
    /// By the file's number, and the address in it.
    in_files: FxHashMap<(u32, u64), u32>,
    elsewhere: FxHashMap<Place, u32>,
    by_binary: FxHashMap<BinaryKey, u32>,
    /// The lock lets threads share a profile whose names are yet to be looked up.
    pub(super) symbolizer: Mutex<Symbolizer>,
}

/// A file, and where it was first seen. Wherever else it is loaded, it has the same locations.
#[derive(Clone)]
pub(super) struct LoadedFile {
    pub binary: Binary,
    /// From an address in the file to that in memory.
    pub bias: u64,
    pub memory: Range<u64>,
}

#[derive(Clone)]
pub(super) struct Location {
    pub place: Place,
    /// In memory, or zero.
    pub address: u64,
    calls: OnceLock<Calls>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Place {
    InFile {
        file: u32,
        address: u64,
    },
    /// In generated code that has this symbol, wherever that is.
    Generated(String),
    /// In no file, and without a name so far.
    Unknown {
        process: Option<u32>,
        address: u64,
    },
    /// Not code, but a remark such as `(cut short)`.
    Remark(String),
}

impl Locations {
    pub fn remark(&mut self, text: &str) -> u32 {
        self.outside_files(Place::Remark(text.into()), 0)
    }

    /// For an address of this process that is in no file.
    pub fn in_generated_code(&mut self, address: u64) -> u32 {
        // A file that is there now was not then.
        let is_generated = Module::containing(address).is_err();
        let call = is_generated.then(|| self.symbolizer().resolve(address).pop()).flatten();
        let unknown = Place::Unknown { process: None, address };
        let place = call.and_then(|call| call.symbol).map_or(unknown, Place::Generated);
        self.outside_files(place, address)
    }

    /// For an address of this process. It is named at once, since the module may be all that has
    /// the name.
    pub fn in_module(&mut self, address: u64, module: &Module, binary: &Binary) -> u32 {
        let (binary, bias) = (binary.clone(), module.relative_address(0).wrapping_neg());
        let file = self.file(LoadedFile { binary, bias, memory: module.range() });
        let location = self.in_file(file, module.relative_address(address));
        self.calls(location);
        location
    }

    pub(super) fn file(&mut self, file: LoadedFile) -> u32 {
        *self.by_binary.entry(file.binary.key()).or_insert_with(|| {
            self.files.push(file);
            self.files.len() as u32 - 1
        })
    }

    #[inline]
    pub(super) fn in_file(&mut self, file: u32, address: u64) -> u32 {
        *self.in_files.entry((file, address)).or_insert_with(|| {
            let in_memory = address.wrapping_add(self.files[file as usize].bias);
            push(&mut self.all, Place::InFile { file, address }, in_memory)
        })
    }

    pub(super) fn outside_files(&mut self, place: Place, address: u64) -> u32 {
        let add = |place: &Place| push(&mut self.all, place.clone(), address);
        *self.elsewhere.entry(place).or_insert_with_key(add)
    }

    /// The counterpart of one of `other`'s, with its names if it has them yet.
    pub(super) fn copy(&mut self, other: &Self, location: u32) -> u32 {
        let Location { place, address, calls } = &other.all[location as usize];
        let copy = match *place {
            Place::InFile { file, address } => {
                let file = self.file(other.files[file as usize].clone());
                self.in_file(file, address)
            }
            _ => self.outside_files(place.clone(), *address),
        };
        if let Some(calls) = calls.get() {
            self.all[copy as usize].calls.get_or_init(|| calls.clone());
        }
        copy
    }

    /// Asks `name_at` about the addresses of `process` that have no name.
    #[cfg(feature = "remote")]
    pub(super) fn name_unknown(&mut self, process: u32, name_at: impl Fn(u64) -> Option<String>) {
        self.elsewhere.retain(|place, &mut location| {
            if let Place::Unknown { process: owner, address } = *place
                && owner == Some(process)
                && let Some(symbol) = name_at(address)
            {
                let (place, calls) = (Place::Generated(symbol), OnceLock::new());
                self.all[location as usize] = Location { place, address, calls };
                return false;
            }
            true
        });
    }

    pub(super) fn file_of(&self, location: u32) -> Option<u32> {
        match self.all[location as usize].place {
            Place::InFile { file, .. } => Some(file),
            _ => None,
        }
    }

    /// A location's file, and its address in that.
    pub(super) fn in_binary(&self, location: u32) -> Option<(&Binary, u64)> {
        match self.all[location as usize].place {
            Place::InFile { file, address } => Some((&self.files[file as usize].binary, address)),
            _ => None,
        }
    }

    pub(super) fn is_remark(&self, location: u32, text: &str) -> bool {
        matches!(&self.all[location as usize].place, Place::Remark(own) if own == text)
    }

    /// The first time, this looks the names up.
    pub(super) fn calls(&self, location: u32) -> &Calls {
        let Location { place, calls, .. } = &self.all[location as usize];
        let unnamed = |text: String| vec![(text, SourceFrame::default())];
        calls.get_or_init(|| match place {
            &Place::InFile { file, address } => {
                naming::calls_in(&mut self.symbolizer(), &self.files[file as usize].binary, address)
            }
            Place::Generated(symbol) => {
                let call = SourceFrame { symbol: Some(symbol.clone()), ..SourceFrame::default() };
                naming::with_names(vec![call], || "(generated)".into())
            }
            Place::Unknown { address, .. } => unnamed(format!("{address:#x}")),
            Place::Remark(text) => unnamed(text.clone()),
        })
    }

    pub(super) fn symbolizer(&self) -> MutexGuard<'_, Symbolizer> {
        self.symbolizer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn push(all: &mut Vec<Location>, place: Place, address: u64) -> u32 {
    all.push(Location { place, address, calls: OnceLock::new() });
    all.len() as u32 - 1
}
