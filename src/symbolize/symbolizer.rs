//! From an address to its source, by way of whatever a file has: DWARF, symbols, or neither.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::SourceFrame;
use super::sources::Sources;
use crate::Module;
use crate::objects::{Binary, BinaryKey, FileError, SearchPaths, generated};

/// Resolves addresses, and keeps what it has read of each file. Symbolizers share what they have
/// read of the same contents. Not signal-safe.
#[derive(Default)]
pub struct Symbolizer {
    search: SearchPaths,
    files: HashMap<BinaryKey, Result<Sources, FileError>>,
    warnings: Vec<FileError>,
    warned_of: HashSet<FileError>,
}

impl Symbolizer {
    /// One that looks only in the usual places.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that also looks where `search` says.
    pub fn with_search_paths(search: SearchPaths) -> Self {
        Self { search, ..Self::default() }
    }

    /// The calls at `address` in this process, innermost first. Empty if nothing is known.
    ///
    /// For a return address, pass `address - 1`, which is inside its call.
    pub fn resolve(&mut self, address: u64) -> Vec<SourceFrame> {
        let Ok(module) = Module::containing(address) else { return loaded_name(address) };
        let Ok(binary) = Binary::of(&module) else { return loaded_name(address) };
        let found = self.resolve_in(&binary, module.relative_address(address));
        found.ok().filter(|frames| !frames.is_empty()).unwrap_or_else(|| loaded_name(address))
    }

    /// The calls at `address` of a file, as [`Module::relative_address`] gives it.
    ///
    /// An error says that the file is out of reach. Whatever else is wrong only makes the answer
    /// poorer, and is told by [`take_warnings`](Self::take_warnings).
    pub fn resolve_in(
        &mut self,
        binary: &Binary,
        address: u64,
    ) -> Result<Vec<SourceFrame>, FileError> {
        let found = self
            .with_sources(binary, |sources, search, notes| sources.frames(address, search, notes));
        // The vDSO has no file, and another may be deleted.
        found.or_else(|error| {
            let Some(module) = binary.loaded_module() else { return Err(error) };
            let frames = loaded_name(address.wrapping_sub(module.relative_address(0)));
            if frames.is_empty() || binary.loaded_module().is_none() {
                Err(error)
            } else {
                Ok(frames)
            }
        })
    }

    /// The addresses in a file of the symbols with this mangled name. Static and versioned ones can
    /// share a name.
    pub fn addresses_of(&mut self, binary: &Binary, symbol: &[u8]) -> Result<Vec<u64>, FileError> {
        self.with_sources(binary, |sources, _, _| sources.names.addresses_of(symbol))
    }

    /// The symbol that holds `address` of a file, with the offset into it. Unlike the names in
    /// DWARF, that is what a crash report prints.
    pub fn symbol_in(
        &mut self,
        binary: &Binary,
        address: u64,
    ) -> Result<Option<SourceFrame>, FileError> {
        self.with_sources(binary, |sources, _, _| {
            let address = sources.placement.address(address);
            let found = sources.names.find(address)?;
            let symbol = Some(String::from_utf8_lossy(found.name).into());
            Some(SourceFrame { symbol, offset: Some(address - found.start), ..Default::default() })
        })
    }

    /// Why files were passed over or could be read only in part, since the last call. Each
    /// warning is given once.
    pub fn take_warnings(&mut self) -> Vec<FileError> {
        std::mem::take(&mut self.warnings)
    }

    pub(super) fn with_sources<T>(
        &mut self,
        binary: &Binary,
        query: impl FnOnce(&mut Sources, &SearchPaths, &mut Vec<FileError>) -> T,
    ) -> Result<T, FileError> {
        let (search, mut notes) = (&self.search, Vec::new());
        let load = || Sources::load(binary, search, &mut notes);
        let sources = self.files.entry(binary.key()).or_insert_with(load);
        if sources.as_ref().is_ok_and(Sources::is_overwritten) {
            *sources = Sources::load(binary, search, &mut notes);
        }
        let answer = sources.as_mut().map(|sources| query(sources, search, &mut notes));
        let answer = answer.map_err(|error| error.clone());
        notes.into_iter().for_each(|note| self.warn(note));
        answer
    }

    /// The file that would answer for `binary`. If there is none, that is a warning.
    #[cfg(feature = "profile")]
    pub(crate) fn open(&mut self, binary: &Binary) -> Option<crate::objects::ElfFile> {
        let file = self.with_sources(binary, |_, search, notes| search.open(binary, notes));
        file.and_then(|file| file).map_err(|error| self.warn(error)).ok()
    }

    /// Where the procedure starts that holds `address` of a file, by its unwind table.
    #[cfg(feature = "profile")]
    pub(crate) fn procedure_start(&self, binary: &Binary, address: u64) -> Option<u64> {
        let file = self.search.open(binary, &mut Vec::new()).ok()?;
        Some(file.eh_frame(0)?.procedure(address).ok()?.start)
    }

    pub(crate) fn warn(&mut self, warning: FileError) {
        if self.warned_of.insert(warning.clone()) {
            self.warnings.push(warning);
        }
    }
}

impl fmt::Debug for Symbolizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symbolizer").field("search", &self.search).finish_non_exhaustive()
    }
}

/// What a walk knows of an address: generated code has names too.
pub(super) fn loaded_name(address: u64) -> Vec<SourceFrame> {
    if let Ok(name) = crate::proc_name(address, &mut vec![0; 4096]) {
        return vec![name.into()];
    }
    let is_generated = Module::containing(address).is_err();
    let found = is_generated.then(|| generated::local::name_at(address)).flatten();
    Vec::from_iter(found.map(|(start, name)| SourceFrame {
        symbol: Some(String::from_utf8_lossy(&name).into()),
        offset: Some(address - start),
        ..SourceFrame::default()
    }))
}
