//! From an address to its source, by way of whatever a file has: DWARF, symbols, or neither.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::dwarf::Dwarf;
use super::names::Names;
use super::{Binary, FileError, SearchPaths, SourceFrame};
use crate::Module;

/// Resolves addresses, and keeps what it has read of each file. Not signal-safe.
#[derive(Default)]
pub struct Symbolizer {
    search: SearchPaths,
    files: HashMap<Binary, Result<Sources, FileError>>,
    warnings: Vec<FileError>,
    warned_of: HashSet<FileError>,
}

struct Sources {
    dwarf: Option<Dwarf>,
    names: Names,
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
            let named = binary.loaded_address(address).map(loaded_name);
            named.filter(|frames| !frames.is_empty()).ok_or(error)
        })
    }

    /// The addresses in a file of the symbols with this mangled name. Static and versioned ones can
    /// share a name.
    pub fn addresses_of(&mut self, binary: &Binary, symbol: &[u8]) -> Result<Vec<u64>, FileError> {
        self.with_sources(binary, |sources, _, _| sources.names.addresses_of(symbol))
    }

    /// Why files were passed over or could be read only in part, since the last call. Each
    /// warning is given once.
    pub fn take_warnings(&mut self) -> Vec<FileError> {
        std::mem::take(&mut self.warnings)
    }

    fn with_sources<T>(
        &mut self,
        binary: &Binary,
        query: impl FnOnce(&Sources, &SearchPaths, &mut Vec<FileError>) -> T,
    ) -> Result<T, FileError> {
        let (search, mut notes) = (&self.search, Vec::new());
        let load = || Sources::load(binary, search, &mut notes);
        let sources = self.files.entry(binary.clone()).or_insert_with(load);
        let answer = sources.as_ref().map(|sources| query(sources, search, &mut notes));
        let answer = answer.map_err(Clone::clone);
        notes.into_iter().for_each(|note| self.warn(note));
        answer
    }

    pub(super) fn warn(&mut self, warning: FileError) {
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

impl Sources {
    fn load(
        binary: &Binary,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Result<Self, FileError> {
        let file = search.open(binary, notes)?;
        let debug =
            if file.has_section(".debug_info") { None } else { search.debug_file(&file, notes) };
        let holder = debug.iter().chain([&file]).find(|file| file.has_section(".debug_info"));
        let dwarf = holder.and_then(|holder| {
            Dwarf::load(&file.path, holder.clone(), search, notes)
                .map_err(|error| notes.push(error))
                .ok()
        });
        Ok(Self { dwarf, names: Names::new(file, debug, notes) })
    }

    fn frames(
        &self,
        address: u64,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Vec<SourceFrame> {
        let described = self.dwarf.as_ref().map(|dwarf| dwarf.frames(address, search, notes));
        let mut frames = described
            .and_then(|frames| frames.map_err(|error| notes.push(error)).ok())
            .unwrap_or_default();
        let mut outermost = SourceFrame { is_inlined: false, ..frames.pop().unwrap_or_default() };

        // gcc leaves a C++ function's full name out of DWARF unless other files can call it.
        let is_mangled = |name: &[u8]| name.starts_with(b"_Z") || name.starts_with(b"_R");
        let described = outermost.symbol.as_deref().map(str::as_bytes);
        if !described.is_some_and(is_mangled)
            && let Some(symbol) = self.names.find(address)
            && (described.is_none() || is_mangled(symbol.name))
        {
            outermost.symbol = Some(String::from_utf8_lossy(symbol.name).into());
            outermost.offset = outermost.line.is_none().then_some(address - symbol.start);
        }
        if outermost != SourceFrame::default() || !frames.is_empty() {
            frames.push(outermost);
        }
        frames
    }
}

/// What a walk knows of an address: generated code has names too.
pub(super) fn loaded_name(address: u64) -> Vec<SourceFrame> {
    crate::proc_name(address, &mut vec![0; 4096]).into_iter().map(SourceFrame::from).collect()
}
