//! A module of some address space: its ranges, its bias and its object.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::LittleEndian as Le;
use object::elf::{ET_EXEC, PF_W, PF_X, PT_GNU_EH_FRAME, PT_INTERP};

use super::{AddressSpace, placement};
use crate::cache::{Alias, Aliases};
use crate::cfi::{Bytes, FdeIndex, Table};
use crate::elf::{Identity, Read, Segment, Segments, Source};
use crate::mappings::Mapping;
use crate::objects::generated::{DESCRIPTOR, registry};
use crate::objects::{
    Binary, ElfFile, FileError, FileErrorKind, Frames, Names, Registry, SearchPaths, get_or_build,
};
use crate::{Error, ProcName};

/// Every module has aliases of its own, so all spaces can share a cache.
static ALIASES: Aliases = Aliases::new();
/// The tables that have been copied from some process's memory, for want of the file.
static COPIED_FRAMES: Registry<Identity, Frames> = Registry::new();

const GENERATED: &str = "[generated]";

/// Code at some addresses, with its unwind tables and names. These are read when first needed, and
/// shared with every other module that has the same file. Not signal-safe.
#[derive(Clone)]
pub struct RemoteModule(Arc<Inner>);

struct Inner {
    description: Description,
    /// One for each range.
    aliases: Vec<Option<Alias>>,
    file: OnceLock<Result<ElfFile, FileError>>,
    debug_file: OnceLock<Option<ElfFile>>,
    copied_frames: OnceLock<Option<Arc<Frames>>>,
    names: OnceLock<Option<Names>>,
    lists: OnceLock<[Vec<u64>; 2]>,
    is_go: OnceLock<bool>,
}

#[derive(Clone)]
pub(super) struct Description {
    /// In order.
    pub ranges: Vec<Range<u64>>,
    pub bias: u64,
    pub binary: Binary,
    /// False if only its path says that the file is the right one.
    pub is_checked: bool,
    pub search: Arc<SearchPaths>,
    /// As the address space holds them. Empty if it does not.
    pub segments: Vec<Segment>,
    pub identity: Option<Identity>,
}

impl Description {
    pub fn new(
        ranges: Vec<Range<u64>>,
        bias: u64,
        binary: Binary,
        search: Arc<SearchPaths>,
    ) -> Self {
        Self {
            ranges,
            bias,
            binary,
            is_checked: true,
            search,
            segments: Vec::new(),
            identity: None,
        }
    }
}

impl RemoteModule {
    pub(super) fn new(description: Description) -> Self {
        let aliases =
            description.ranges.iter().map(|range| ALIASES.allocate(range.clone())).collect();
        let (file, debug_file, copied_frames, names, lists, is_go) = Default::default();
        Self(Arc::new(Inner {
            description,
            aliases,
            file,
            debug_file,
            copied_frames,
            names,
            lists,
            is_go,
        }))
    }

    /// The module of which `mapping` is an executable part, from `file_offset` on. That is what
    /// `/proc/PID/maps` and perf's `PERF_RECORD_MMAP2` tell.
    pub fn from_mapping(
        binary: &Binary,
        mapping: Range<u64>,
        file_offset: u64,
        search: &SearchPaths,
    ) -> Result<Self, FileError> {
        let file = search.open(binary, &mut Vec::new())?;
        let code =
            Mapping { is_executable: true, ..Mapping::new(mapping.clone(), file_offset, b"") };
        let places = placement::candidates(0, file.segments(), &[&code], |_| false);
        let Some(place) = places.iter().find(|place| place.has_code) else {
            let cause = format!("it has no code at offset {file_offset:#x}");
            return Err(FileError::new(binary.path(), FileErrorKind::OtherBuild, cause));
        };
        let opened = Binary::opened(binary.path(), &file);
        let description =
            Description::new(vec![mapping], place.bias, opened, Arc::new(search.clone()));
        Ok(Self::new(Description { is_checked: binary.build_id().is_some(), ..description }))
    }

    /// An ELF image that has no file, such as the vDSO, and that was loaded whole at `start`.
    pub fn from_image(
        name: impl AsRef<Path>,
        start: u64,
        image: Vec<u8>,
    ) -> Result<Self, FileError> {
        let range = start..start.saturating_add(image.len() as u64);
        let file = ElfFile::from_image(name.as_ref(), image)?;
        let (bias, binary) = (
            start.wrapping_sub(file.segments().extent().start),
            Binary::opened(name.as_ref(), &file),
        );
        Ok(Self::new(Description::new(vec![range], bias, binary, Arc::default())))
    }

    /// Code without a file or names, such as a JIT's, with a copy of the `.eh_frame` that is at
    /// `address`.
    #[must_use]
    pub fn from_eh_frame(code: Range<u64>, address: u64, eh_frame: Vec<u8>) -> Self {
        let (name, frames) = (Path::new(GENERATED), Frames::indexed(address, eh_frame, code.start));
        let module =
            Self::new(Description::new(vec![code], 0, Binary::new(name, None), Arc::default()));
        module.0.copied_frames.get_or_init(|| Some(Arc::new(frames)));
        module.without_file(FileError::new(name, FileErrorKind::NotFound, "it has no file"))
    }

    pub(super) fn without_file(self, cause: FileError) -> Self {
        self.0.file.get_or_init(|| Err(cause));
        self
    }

    /// The same code, read from `file`.
    pub(super) fn with_file(&self, file: &ElfFile) -> Result<Self, FileError> {
        if let Some(id) = self.build_id() {
            file.check_build_id(id)?;
        }
        Ok(Self::new(Description {
            binary: Binary::opened(&file.path, file),
            ..self.0.description.clone()
        }))
    }

    /// From its first address to its last. Other things may lie between its segments.
    pub fn range(&self) -> Range<u64> {
        match self.ranges() {
            [] => 0..0,
            [only] => only.clone(),
            [first, .., last] => first.start..last.end,
        }
    }

    /// Whether `address` is in one of its segments.
    pub fn contains(&self, address: u64) -> bool {
        self.ranges().iter().any(|range| range.contains(&address))
    }

    pub(super) fn ranges(&self) -> &[Range<u64>] {
        &self.0.description.ranges
    }

    /// `address` as the file has it.
    pub fn relative_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.0.description.bias)
    }

    /// The path from which it was loaded.
    pub fn path(&self) -> &Path {
        self.0.description.binary.path()
    }

    pub(super) fn build_id(&self) -> Option<&[u8]> {
        self.0.description.binary.build_id()
    }

    /// Its file, for a [`Symbolizer`](crate::symbolize::Symbolizer), or why that cannot be had.
    pub fn binary(&self) -> Result<Binary, FileError> {
        self.file_for_names().map(|file| Binary::opened(self.path(), &file))
    }

    /// Likewise, but a file that is out of reach is left for the symbolizer to fetch or complain of.
    #[cfg(feature = "profile")]
    pub(crate) fn binary_at_hand(&self) -> Binary {
        let described = |_| self.0.description.binary.clone();
        self.file().map_or_else(described, |file| Binary::opened(self.path(), file))
    }

    /// Whether it is code without a file, as from [`from_eh_frame`](Self::from_eh_frame).
    pub fn is_generated(&self) -> bool {
        self.path() == Path::new(GENERATED)
    }

    /// False if the file was taken for its path alone, with no build ID to check it by.
    pub fn is_checked(&self) -> bool {
        self.0.description.is_checked
    }

    /// The name of the procedure that holds `address`, copied into `buffer`. Names come from the
    /// file's symbols, or else its debug file's.
    pub fn proc_name<'a>(&self, address: u64, buffer: &'a mut [u8]) -> Result<ProcName<'a>, Error> {
        self.name_for(address, address, buffer)
    }

    pub(super) fn name_for<'a>(
        &self,
        address: u64,
        ip: u64,
        buffer: &'a mut [u8],
    ) -> Result<ProcName<'a>, Error> {
        let names = get_or_build(&self.0.names, || {
            let file = self.file_for_names().ok().filter(|file| file.check_intact().is_ok())?;
            let find = || match self.0.description.search.for_names() {
                Some(search) => search.debug_file(&file, &mut Vec::new()),
                None => self.debug_file().cloned(),
            };
            let debug = if file.has_section(".symtab") { None } else { find() };
            Some(Names::new(file, debug.as_ref(), &mut Vec::new()))
        });
        let symbol = names.as_ref().and_then(|names| names.find(self.relative_address(address)));
        let symbol = symbol.ok_or(Error::NoName(address))?;
        Ok(ProcName::copied(
            symbol.name,
            self.relative_address(ip).wrapping_sub(symbol.start),
            buffer,
        ))
    }

    /// The addresses of its descriptors for GDB, and of its anchors of our own registry.
    pub(super) fn lists_of_generated_code(&self, memory: Read<'_>) -> &[Vec<u64>; 2] {
        get_or_build(&self.0.lists, || {
            let loaded = |address: u64| address.wrapping_add(self.0.description.bias);
            let names =
                self.intact_file().map(|file| Names::new(file.clone(), None, &mut Vec::new()));
            let descriptors = names.map(|names| names.addresses_of(DESCRIPTOR)).unwrap_or_default();
            let data = self.segments().loads().filter(|load| Segments::has(load, PF_W));
            let data = data.map(Segments::range_of).map(|it| loaded(it.start)..loaded(it.end));
            let anchors = data.flat_map(|data| registry::anchors(memory, data));
            [descriptors.into_iter().map(loaded).collect(), anchors.collect()]
        })
    }

    fn segments(&self) -> Segments<'_> {
        self.file().map_or(Segments(&self.0.description.segments), ElfFile::segments)
    }

    fn file(&self) -> Result<&ElfFile, &FileError> {
        let Description { binary, search, .. } = &self.0.description;
        get_or_build(&self.0.file, || search.open(binary, &mut Vec::new())).as_ref()
    }

    /// Unlike a walk, a name can wait for a download.
    fn file_for_names(&self) -> Result<ElfFile, FileError> {
        let Description { binary, search, .. } = &self.0.description;
        let fetch = || search.for_names()?.open(binary, &mut Vec::new()).ok();
        self.file()
            .cloned()
            .or_else(|error| self.build_id().and_then(|_| fetch()).ok_or_else(|| error.clone()))
    }

    fn intact_file(&self) -> Option<&ElfFile> {
        self.file().ok().filter(|file| file.check_intact().is_ok())
    }

    /// Whether the file that it has opened has been written to since.
    pub(super) fn is_overwritten(&self) -> bool {
        matches!(self.0.file.get(), Some(Ok(file)) if file.is_overwritten())
    }

    fn debug_file(&self) -> Option<&ElfFile> {
        let find = || self.0.description.search.debug_file(self.intact_file()?, &mut Vec::new());
        get_or_build(&self.0.debug_file, find).as_ref()
    }

    pub(super) fn alias_at(&self, address: u64) -> Option<Alias> {
        self.0.aliases.iter().flatten().copied().find(|alias| alias.covers(address))
    }

    /// The table that covers `address`.
    pub(super) fn table_for(&self, address: u64, space: &impl AddressSpace) -> Option<Table<'_>> {
        let (bias, file) = (self.0.description.bias, self.file().ok());
        let in_memory = || {
            let frames = get_or_build(&self.0.copied_frames, || self.copy_frames(space));
            Some(frames.as_ref()?.table(&[], bias))
        };
        if let Some(table) = file.and_then(|file| file.eh_frame(bias)).or_else(in_memory)
            && !matches!(table.procedure(address), Err(Error::NoUnwindInfo(_)))
        {
            return Some(table);
        }
        // Go's own table goes first, since its DWARF is wrong beyond a panic.
        self.go_table_for(address)
            .or_else(|| file?.debug_frame(bias))
            .or_else(|| self.debug_file()?.debug_frame(bias))
    }

    /// A Go program may have C in it too.
    pub(super) fn go_table_for(&self, address: u64) -> Option<Table<'_>> {
        let table = self.file().ok()?.go_frames(self.0.description.bias)?;
        table.procedure(address).is_ok().then_some(table)
    }

    fn copy_frames(&self, space: &impl AddressSpace) -> Option<Arc<Frames>> {
        /// Several times the largest `.eh_frame` of a browser.
        const MAX_LEN: u64 = 256 << 20;
        let Description { bias, segments, identity, .. } = &self.0.description;
        if let Some(frames) = identity.and_then(|identity| COPIED_FRAMES.get(&identity)) {
            return Some(frames);
        }
        let (segments, mut start) = (Segments(segments), [0; 12]);
        let header = segments.find(PT_GNU_EH_FRAME)?.p_vaddr.get(Le);
        space.read(header.wrapping_add(*bias), &mut start).ok()?;
        let section =
            segments.readable_from(FdeIndex::from_header(Bytes::new(header, &start))?.0)?;
        let (address, len) =
            (section.start.wrapping_add(*bias), (section.end - section.start).min(MAX_LEN));
        // A length that is not there must cost no memory.
        space.read(address.checked_add(len - 1)?, &mut [0]).ok()?;
        let mut copy = vec![0; len as usize];
        space.read(address, &mut copy).ok()?;
        let frames = Frames::indexed(section.start, copy, segments.extent().start);
        Some(match identity {
            Some(identity) => COPIED_FRAMES.share(*identity, frames, |_| true),
            None => Arc::new(frames),
        })
    }

    /// Eight bytes of what the file has and a process does not change.
    pub(super) fn read_file(&self, address: u64) -> Option<u64> {
        let (file, in_file) = (self.intact_file()?, self.relative_address(address));
        let load =
            file.segments().loads().find(|load| Segments::range_of(load).contains(&in_file))?;
        let inside = in_file - load.p_vaddr.get(Le);
        if Segments::has(load, PF_W) || load.p_filesz.get(Le) - inside < 8 {
            return None;
        }
        let bytes = file.bytes();
        Some(u64::from_le_bytes(
            *bytes.bytes(load.p_offset.get(Le).checked_add(inside)?, 8)?.first_chunk()?,
        ))
    }

    /// The executable segment that holds `address`, with its bytes if the file is at hand.
    pub(super) fn code_at(&self, address: u64) -> Option<(Range<u64>, Option<&[u8]>)> {
        let (bias, file) = (&self.0.description.bias, self.intact_file());
        let load = self.segments().load_at(self.relative_address(address), PF_X)?;
        let Range { start, end } = Segments::range_of(load);
        let offset = load.p_offset.get(Le) as usize;
        let bytes = file.and_then(|file| file.bytes().get(offset..)?.get(..(end - start) as usize));
        Some((start.checked_add(*bias)?..end.checked_add(*bias)?, bytes))
    }

    pub(super) fn is_go(&self) -> bool {
        *get_or_build(&self.0.is_go, || self.intact_file().is_some_and(ElfFile::is_go))
    }

    pub(super) fn is_entry_point(&self, address: u64) -> bool {
        let Ok(file) = self.file() else { return false };
        let is_loader =
            self.path().file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
        let is_program = || {
            file.header().e_type.get(Le) == ET_EXEC
                || file.segments().find(PT_INTERP).is_some()
                || file.is_marked_as_pie()
        };
        let distance = self.relative_address(address).wrapping_sub(file.header().e_entry.get(Le));
        distance < crate::space::ENTRY_REACH && (is_loader || is_program())
    }
}

impl fmt::Debug for RemoteModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteModule({:?}, {:#x?})", self.path(), self.range())
    }
}
