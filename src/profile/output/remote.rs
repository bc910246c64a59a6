//! Stacks of other processes.

use super::locations::{LoadedFile, Locations, Place};
use super::{Entry, Profile};
use crate::remote::{AddressSpace, RemoteModule};

impl Profile {
    /// Adds a stack of another process, a core or a snapshot. It notes each address's file, and
    /// looks names up only when they are first needed: the process may have ended by then.
    /// Generated code has the name that `space` gives it now.
    pub fn add_remote(&mut self, space: &impl AddressSpace, entry: Entry<'_>) {
        // The module of the frame before, with the number of its file.
        let mut last: Option<(RemoteModule, u32)> = None;
        self.add_located(entry, |locations, address| {
            if !last.as_ref().is_some_and(|(module, _)| module.contains(address)) {
                let module = space.module_at(address).filter(|module| !module.is_generated());
                last = module.map(|module| (module.clone(), file_of(&module, locations)));
            }
            if let Some((module, file)) = &last {
                return locations.in_file(*file, module.relative_address(address));
            }
            let unknown = Place::Unknown { process: entry.process, address };
            locations.outside_files(name(space, address).map_or(unknown, Place::Generated), address)
        });
    }

    /// Asks `space` again about the generated code that had no name, in the stacks that are
    /// [labelled](Entry::process) with `process`. The JVM, for one, tells the names only as it ends.
    pub fn name_generated_code(&mut self, process: u32, space: &impl AddressSpace) {
        self.locations.name_unknown(process, |address| name(space, address));
    }
}

fn file_of(module: &RemoteModule, locations: &mut Locations) -> u32 {
    let bias = module.relative_address(0).wrapping_neg();
    locations.file(LoadedFile { binary: module.binary_at_hand(), bias, memory: module.range() })
}

fn name(space: &impl AddressSpace, address: u64) -> Option<String> {
    space.generated_name(address).map(|(_, name)| String::from_utf8_lossy(&name).into())
}
