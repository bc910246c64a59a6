//! Names for what this process has generated, and has told other tools of.

use std::sync::Mutex;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};

use super::{DESCRIPTOR, Listed, PerfMap, words};
use crate::objects::{Binary, Names, SearchPaths};
use crate::space::local::Module;
use crate::sys::copy_memory;

#[derive(Default)]
struct Known {
    /// A forked child has a map of its own.
    process: u32,
    perf_map: Option<PerfMap>,
    /// An address in each library that has been searched for a descriptor.
    libraries: Vec<u64>,
    descriptors: Vec<u64>,
    /// What they held when `listed` was read.
    states: Vec<Option<[u64; 3]>>,
    listed: Listed,
}

/// The start and name of the procedure that holds `address`.
pub(crate) fn name_at(address: u64) -> Option<(u64, Vec<u8>)> {
    static KNOWN: Mutex<Option<Known>> = Mutex::new(None);
    // Its holder may be this very thread, in a panic, or one that a fork has left behind.
    match KNOWN.try_lock() {
        Ok(mut known) => known.get_or_insert_default().name_at(address),
        Err(_) => Known::default().name_at(address),
    }
}

impl Known {
    fn name_at(&mut self, address: u64) -> Option<(u64, Vec<u8>)> {
        if self.process != std::process::id() {
            let perf_map = PerfMap::of_live("self");
            *self = Self { process: std::process::id(), perf_map, ..Self::default() };
        }
        if let Some(map) = &mut self.perf_map {
            map.update();
            if let Some((start, name)) = map.name_at(address) {
                return Some((start, name.into()));
            }
        }
        self.update_listed();
        let (start, name) = self.listed.record_at(address)?.name_at(address)?;
        Some((start, name.into()))
    }

    fn update_listed(&mut self) {
        let mut libraries = Vec::new();
        TargetSharedLibrary::each(|library| {
            let code = library.segments().find(Segment::is_code);
            libraries.extend(code.map(|code| code.actual_virtual_memory_address(library).0 as u64));
        });
        if libraries != self.libraries {
            self.descriptors =
                libraries.iter().filter_map(|&it| descriptors(it)).flatten().collect();
            self.libraries = libraries;
        }
        let states = self.descriptors.iter().map(|&it| words(&copy_memory, it)).collect();
        if states != self.states {
            self.listed = Listed::read(&copy_memory, &self.descriptors, Vec::new());
            self.states = states;
        }
    }
}

/// Those of the module that holds `address`.
fn descriptors(address: u64) -> Option<Vec<u64>> {
    let module = Module::containing(address).ok()?;
    let file = SearchPaths::new().open(&Binary::of(&module).ok()?, &mut Vec::new()).ok()?;
    let in_file = Names::new(file, None, &mut Vec::new()).addresses_of(DESCRIPTOR);
    Some(in_file.iter().map(|it| it.wrapping_sub(module.relative_address(0))).collect())
}
