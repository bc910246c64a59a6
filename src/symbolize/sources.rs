//! What one file has to say of its addresses: DWARF, symbols, or neither.

use std::path::PathBuf;
use std::sync::Arc;

use super::SourceFrame;
use super::dwarf::Dwarf;
use crate::objects::{
    Binary, ElfFile, FileError, FileErrorKind, ForkSafeMutex, Names, Placement, Registry,
    SearchPaths,
};

pub(super) struct Sources {
    dwarf: Option<SharedDwarf>,
    was_overwritten: bool,
    pub names: Names,
    pub file: ElfFile,
    pub placement: Placement,
}

/// The DWARF of an object, parsed once for all who look for its parts in the same places.
struct SharedDwarf {
    binary: PathBuf,
    holder: ElfFile,
    parsed: Arc<ForkSafeMutex<Parsed>>,
    /// How many of its notes have been passed on.
    noted: usize,
}

struct Parsed {
    dwarf: Dwarf,
    /// A part that is missing is looked for only once, but everyone should hear of it.
    notes: Vec<FileError>,
}

static PARSED: Registry<(usize, SearchPaths), ForkSafeMutex<Parsed>> = Registry::new();

impl Parsed {
    fn new(
        binary: &std::path::Path,
        holder: &ElfFile,
        search: &SearchPaths,
    ) -> Result<ForkSafeMutex<Self>, FileError> {
        let mut notes = Vec::new();
        let dwarf = Dwarf::load(binary, holder.clone(), search, &mut notes)?;
        Ok(ForkSafeMutex::new(Self { dwarf, notes }))
    }
}

impl SharedDwarf {
    fn of(
        file: &ElfFile,
        holder: &ElfFile,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Option<Self> {
        let key = (holder.object_address(), search.clone());
        let parsed = match PARSED.get(&key) {
            Some(parsed) => parsed,
            None => {
                let parsed =
                    Parsed::new(&file.path, holder, search).map_err(|error| notes.push(error));
                PARSED.share(key, parsed.ok()?, |_| true)
            }
        };
        Some(Self { binary: file.path.clone(), holder: holder.clone(), parsed, noted: 0 })
    }

    fn frames(
        &mut self,
        address: u64,
        names: &Names,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Result<Vec<SourceFrame>, FileError> {
        loop {
            let answer = self.parsed.with(|parsed| {
                let frames = parsed.dwarf.frames(address, names, search, &mut parsed.notes);
                notes.extend_from_slice(&parsed.notes[self.noted..]);
                self.noted = parsed.notes.len();
                frames
            });
            if let Some(frames) = answer {
                return frames;
            }
            self.holder.check_intact()?;
            (self.parsed, self.noted) =
                (Arc::new(Parsed::new(&self.binary, &self.holder, search)?), 0);
        }
    }
}

impl Sources {
    pub fn load(
        binary: &Binary,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Result<Self, FileError> {
        let file = search.open(binary, notes)?;
        let debug =
            if file.has_section(".debug_info") { None } else { search.debug_file(&file, notes) };
        let (file, debug) = (file.placed()?, debug.map(ElfFile::placed).transpose()?);
        let holder = debug.iter().chain([&file]).find(|file| file.has_section(".debug_info"));
        let dwarf = holder.and_then(|holder| SharedDwarf::of(&file, holder, search, notes));
        let names = Names::new(file.clone(), debug.as_ref(), notes);
        Ok(Self { dwarf, was_overwritten: false, names, placement: Placement::of(&file), file })
    }

    pub fn discriminator(&self, address: u64, search: &SearchPaths) -> Option<u64> {
        let address = self.placement.address(address);
        let find =
            |parsed: &mut Parsed| parsed.dwarf.discriminator(address, search, &mut parsed.notes);
        self.dwarf.as_ref()?.parsed.with(find)?
    }

    /// Whether the last query found that its debug information is no longer there.
    pub fn is_overwritten(&self) -> bool {
        self.was_overwritten
    }

    pub fn frames(
        &mut self,
        address: u64,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Vec<SourceFrame> {
        let address = self.placement.address(address);
        let described =
            self.dwarf.as_mut().map(|dwarf| dwarf.frames(address, &self.names, search, notes));
        let mut frames = described
            .transpose()
            .unwrap_or_else(|error| {
                self.was_overwritten = error.kind() == FileErrorKind::OtherBuild;
                notes.push(error);
                None
            })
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
