//! The generated code of a process or a core. Nothing is read until an address is in no module.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::{AddressSpace, RemoteModule};
use crate::objects::generated::{Listed, PerfMap};

#[derive(Default)]
pub(super) struct Generated {
    listed: OnceLock<Listed>,
    /// One for each procedure with a table that has been asked about, by its start.
    modules: Mutex<HashMap<u64, RemoteModule>>,
    /// With whether it has been read since the process last ran.
    perf_map: Mutex<(Option<PerfMap>, bool)>,
}

impl Generated {
    /// Forgets what a process that has run may have changed. Its map only grows.
    pub fn expire(&mut self) {
        let (map, _) = std::mem::take(self).perf_map.into_inner().unwrap_or_default();
        self.perf_map = Mutex::new((map, false));
    }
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
            let (mut descriptors, mut anchors) = (Vec::new(), Vec::new());
            for module in self.files {
                let [own_descriptors, own_anchors] = module.lists_of_generated_code(memory);
                descriptors.extend(own_descriptors);
                anchors.extend(own_anchors);
            }
            Listed::read(memory, &descriptors, &anchors)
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
        if self.space.is_executable(address)
            && let Some((start, name)) =
                self.listed().record_at(address).and_then(|it| it.name_at(address))
        {
            return Some((start, name.into()));
        }
        let (map, is_read) =
            &mut *self.generated.perf_map.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::replace(is_read, true) {
            *map = map.take().or_else(perf_map);
            map.as_mut()?.update();
        }
        map.as_ref()?.name_at(address).map(|(start, name)| (start, name.into()))
    }
}
