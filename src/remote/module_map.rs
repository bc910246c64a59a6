//! Modules by address.

use std::ops::Range;

use super::RemoteModule;

#[derive(Default)]
pub(super) struct ModuleMap {
    /// In the order of their first addresses.
    modules: Vec<RemoteModule>,
    /// Each module's ranges, in order, with its index. One module may lie between another's.
    ranges: Vec<(Range<u64>, usize)>,
}

impl ModuleMap {
    pub fn new(mut modules: Vec<RemoteModule>) -> Self {
        modules.sort_by_key(|module| module.range().start);
        let mut ranges = Vec::new();
        for (index, module) in modules.iter().enumerate() {
            ranges.extend(module.ranges().iter().map(|range| (range.clone(), index)));
        }
        ranges.sort_by_key(|(range, _)| range.start);
        Self { modules, ranges }
    }

    pub fn all(&self) -> &[RemoteModule] {
        &self.modules
    }

    pub fn at(&self, address: u64) -> Option<&RemoteModule> {
        self.index_at(address).map(|index| &self.modules[index])
    }

    /// What takes the module's place must have the same ranges.
    pub fn at_mut(&mut self, address: u64) -> Option<&mut RemoteModule> {
        self.index_at(address).map(|index| &mut self.modules[index])
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        let started = self.ranges.partition_point(|(range, _)| range.start <= address);
        let (range, index) = self.ranges[..started].last()?;
        range.contains(&address).then_some(*index)
    }
}
