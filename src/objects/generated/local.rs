//! Names for what this process has generated, and has told other tools of.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{DESCRIPTOR, Listed, PerfMap, gdb};
use crate::mappings::Mapping;
use crate::objects::{Binary, ForkSafeMutex, Names, SearchPaths};
use crate::space::local::Module;
use crate::sys::copy_memory;

#[derive(Default)]
struct Known {
    /// A forked child has a map of its own.
    process: u32,
    perf_map: Option<PerfMap>,
    /// Those of each module that has been searched.
    descriptors: HashMap<Module, Vec<u64>>,
    /// Theirs, when `listed` was read.
    states: Vec<Option<([u64; 3], Vec<u8>)>>,
    listed: Listed,
}

/// The start and name of the procedure that holds `address`.
pub(crate) fn name_at(address: u64) -> Option<(u64, Vec<u8>)> {
    static KNOWN: LazyLock<ForkSafeMutex<Known>> =
        LazyLock::new(|| ForkSafeMutex::new(Known::default()));
    KNOWN.with(|known| known.name_at(address))?
}

impl Known {
    fn name_at(&mut self, address: u64) -> Option<(u64, Vec<u8>)> {
        if self.process != std::process::id() || self.perf_map.is_none() {
            (self.process, self.perf_map) = (std::process::id(), PerfMap::of_live("self"));
        }
        if let Some(map) = &mut self.perf_map {
            map.update();
            if let Some((start, name)) = map.name_at(address) {
                return Some((start, name.into()));
            }
        }
        let descriptors = self.descriptors()?;
        let states = descriptors.iter().map(|&it| gdb::state(&copy_memory, it)).collect();
        if states != self.states {
            (self.listed, self.states) = (Listed::read(&copy_memory, &descriptors, &[]), states);
        }
        let (start, name) = self.listed.record_at(address)?.name_at(address)?;
        Some((start, name.into()))
    }

    /// The loader's list would take a lock, which a `fork` may have left held.
    fn descriptors(&mut self) -> Option<Vec<u64>> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let mappings = maps.split(|&byte| byte == b'\n').filter_map(Mapping::parse);
        let code = mappings.filter(|it| it.is_executable && it.path.starts_with(b"/"));
        let modules = code.filter_map(|code| Module::containing(code.range.start).ok());
        let with_descriptors = |module: Module| {
            let found =
                self.descriptors.get(&module).cloned().or_else(|| descriptors_in(&module))?;
            Some((module, found))
        };
        self.descriptors = modules.filter_map(with_descriptors).collect();
        let mut all: Vec<u64> = self.descriptors.values().flatten().copied().collect();
        all.sort_unstable();
        Some(all)
    }
}

fn descriptors_in(module: &Module) -> Option<Vec<u64>> {
    let file = SearchPaths::new().open(&Binary::of(module).ok()?, &mut Vec::new()).ok()?;
    let in_file = Names::new(file, None, &mut Vec::new()).addresses_of(DESCRIPTOR);
    Some(in_file.iter().map(|it| it.wrapping_sub(module.relative_address(0))).collect())
}
