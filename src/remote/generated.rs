//! The generated code of a process or a core. Nothing is read until an address is in no module.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::{AddressSpace, RemoteModule};
use crate::objects::generated::{DESCRIPTOR, Listed, PerfMap, registry};

#[derive(Default)]
pub(super) struct Generated {
    listed: OnceLock<Listed>,
    /// One for each procedure with a table that has been asked about, by its start.
    modules: Mutex<HashMap<u64, RemoteModule>>,
    perf_map: OnceLock<Option<PerfMap>>,
}

/// That, with the space that it is of.
pub(super) struct GeneratedIn<'a> {
    pub generated: &'a Generated,
    pub space: &'a dyn AddressSpace,
    pub files: &'a [RemoteModule],
}

impl GeneratedIn<'_> {
    fn listed(&self) -> &Listed {
        self.generated.listed.get_or_init(|| {
            let memory = &|address: u64, buffer: &mut [u8]| self.space.read(address, buffer);
            let descriptors = self.files.iter().flat_map(|module| module.addresses_of(DESCRIPTOR));
            let data = self.files.iter().flat_map(RemoteModule::data);
            let own = data.flat_map(|data| registry::pieces(memory, data)).collect();
            Listed::read(memory, &Vec::from_iter(descriptors), own)
        })
    }

    /// A module for the procedure that holds `address`, if that has a table.
    pub fn module_at(&self, address: u64) -> Option<RemoteModule> {
        if !self.space.is_executable(address) {
            return None;
        }
        let table = self.listed().record_at(address)?.table(address);
        let (code, frames) = (table.procedure(address).ok()?, table.frames);
        let mut modules = self.generated.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let module = modules.entry(code.start).or_insert_with(|| {
            RemoteModule::from_eh_frame(code, frames.address(), frames.data().into())
        });
        Some(module.clone())
    }

    pub fn name_at(
        &self,
        address: u64,
        perf_map: impl FnOnce() -> Option<PerfMap>,
    ) -> Option<(u64, Vec<u8>)> {
        let listed = self.listed().record_at(address).and_then(|record| record.name_at(address));
        let read = || {
            let mut map = perf_map()?;
            map.update();
            Some(map)
        };
        let mapped = || self.generated.perf_map.get_or_init(read).as_ref()?.name_at(address);
        listed.or_else(mapped).map(|(start, name)| (start, name.into()))
    }
}
