//! A file, or other code, as it is loaded in some address space.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::LittleEndian as Le;
use object::elf;
use object::read::elf::ProgramHeader;

use super::AddressSpace;
use super::cursor::ALIASES;
use super::layout::Headers;
use crate::cache::Alias;
use crate::symbolize::elf::Elf;
use crate::symbolize::frames::Frames;
use crate::symbolize::names::Names;
use crate::symbolize::{Binary, FileError, FileErrorKind, SearchPaths};
use crate::{Error, ProcName};

/// Code at some addresses, with its unwind tables and names. These are read when first needed, and
/// clones share them. Not signal-safe.
#[derive(Clone)]
pub struct RemoteModule(Arc<Inner>);

struct Inner {
    description: Description,
    alias: Option<Alias>,
    file: OnceLock<Result<Arc<Elf>, FileError>>,
    debug_file: OnceLock<Option<Arc<Elf>>>,
    eh_frame: OnceLock<Option<Frames>>,
    debug_frame: OnceLock<Option<Frames>>,
    names: OnceLock<Option<Names>>,
}

pub(super) struct Description {
    pub range: Range<u64>,
    pub bias: u64,
    /// With the build ID that the address space holds.
    pub binary: Binary,
    /// Whether only the path says that the file is the right one.
    pub is_unchecked: bool,
    /// Ways to the file that are better than its path.
    pub shortcuts: Vec<PathBuf>,
    /// Whether the file at its path is known to be another.
    pub is_deleted: bool,
    pub search: Arc<SearchPaths>,
    /// As the address space holds them.
    pub headers: Option<Headers>,
}

impl Description {
    pub fn new(range: Range<u64>, bias: u64, binary: Binary, search: Arc<SearchPaths>) -> Self {
        let (is_unchecked, shortcuts, is_deleted, headers) = Default::default();
        Self { range, bias, binary, is_unchecked, shortcuts, is_deleted, search, headers }
    }

    fn open(&self) -> Result<Arc<Elf>, FileError> {
        let (path, id) = (self.binary.path(), self.binary.build_id());
        let by_shortcut = self.shortcuts.iter().find_map(|shortcut| {
            let file =
                Elf::new(&self.search.in_sysroot(path), crate::symbolize::elf::map(shortcut).ok()?)
                    .ok()?;
            id.is_none_or(|id| file.check_build_id(id).is_ok()).then(|| Arc::new(file))
        });
        match by_shortcut {
            Some(file) => Ok(file),
            None if self.is_deleted && id.is_none() => {
                Err(FileError::new(path, FileErrorKind::NotFound, "deleted"))
            }
            None => self.search.open(&self.binary, &mut Vec::new()),
        }
    }
}

impl RemoteModule {
    pub(super) fn new(description: Description) -> Self {
        let alias = ALIASES.allocate(description.range.clone());
        let (file, debug_file, eh_frame, debug_frame, names) = Default::default();
        Self(Arc::new(Inner { description, alias, file, debug_file, eh_frame, debug_frame, names }))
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
        let mapped_end = file_offset.saturating_add(mapping.end.saturating_sub(mapping.start));
        let code = file.loads().find(|load| {
            let (start, len) = load.file_range(Le);
            load.p_flags(Le).contains(elf::PF_X)
                && start < mapped_end
                && file_offset < start.saturating_add(len)
        });
        let cause = format_args!("it has no code at offset {file_offset:#x}");
        let code =
            code.ok_or_else(|| FileError::new(binary.path(), FileErrorKind::OtherBuild, cause))?;
        let bias = mapping
            .start
            .wrapping_sub(file_offset)
            .wrapping_add(code.p_offset(Le))
            .wrapping_sub(code.p_vaddr(Le));
        let mut description = Description::new(
            mapping,
            bias,
            Binary::opened(binary.path(), file),
            Arc::new(search.clone()),
        );
        description.is_unchecked = binary.build_id().is_none();
        Ok(Self::new(description))
    }

    /// An ELF image that has no file, such as the vDSO, and that was loaded whole at `start`.
    pub fn from_image(
        name: impl AsRef<Path>,
        start: u64,
        image: Vec<u8>,
    ) -> Result<Self, FileError> {
        let range = start..start.saturating_add(image.len() as u64);
        let file = Arc::new(Elf::new(name.as_ref(), image)?);
        let bias = start.wrapping_sub(file.lowest_address());
        Ok(Self::new(Description::new(
            range,
            bias,
            Binary::opened(name.as_ref(), file),
            Arc::default(),
        )))
    }

    /// Code without a file or names, such as a JIT's, with a copy of the `.eh_frame` that is at
    /// `address`.
    #[must_use]
    pub fn from_eh_frame(code: Range<u64>, address: u64, eh_frame: Vec<u8>) -> Self {
        let (name, frames) =
            (Path::new("[generated]"), Frames::copied(address, eh_frame, code.start));
        let module = Self::new(Description::new(code, 0, Binary::new(name, None), Arc::default()));
        module.0.eh_frame.get_or_init(|| Some(frames));
        module.without_file(FileError::new(name, FileErrorKind::NotFound, "it has no file"))
    }

    pub(super) fn without_file(self, cause: FileError) -> Self {
        self.0.file.get_or_init(|| Err(cause));
        self
    }

    /// The same code, read from `file`.
    pub(super) fn with_file(&self, file: Arc<Elf>) -> Result<Self, FileError> {
        let known = &self.0.description;
        known.binary.build_id().map_or(Ok(()), |id| file.check_build_id(id))?;
        let binary = Binary::opened(&file.path.clone(), file);
        Ok(Self::new(Description {
            is_unchecked: known.is_unchecked,
            ..Description::new(self.range(), known.bias, binary, known.search.clone())
        }))
    }

    /// Its addresses.
    pub fn range(&self) -> Range<u64> {
        self.0.description.range.clone()
    }

    /// `address` as the file has it.
    pub fn relative_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.0.description.bias)
    }

    /// The path from which it was loaded.
    pub fn path(&self) -> &Path {
        self.0.description.binary.path()
    }

    /// Its file, for a [`Symbolizer`](crate::symbolize::Symbolizer), or why that cannot be had.
    pub fn binary(&self) -> Result<Binary, FileError> {
        self.file().map(|file| Binary::opened(self.path(), file.clone())).map_err(Clone::clone)
    }

    /// False if the file was taken for its path alone, with no build ID to check it by.
    pub fn is_checked(&self) -> bool {
        !self.0.description.is_unchecked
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
        let names = self.0.names.get_or_init(|| {
            let file = self.file().ok()?;
            let debug = if file.has_section(".symtab") { None } else { self.debug_file().cloned() };
            Some(Names::new(file.clone(), debug, &mut Vec::new()))
        });
        let symbol = names.as_ref().and_then(|names| names.find(self.relative_address(address)));
        let symbol = symbol.ok_or(Error::NoName(address))?;
        Ok(ProcName::copied(
            symbol.name,
            self.relative_address(ip).wrapping_sub(symbol.start),
            buffer,
        ))
    }

    fn file(&self) -> Result<&Arc<Elf>, &FileError> {
        self.0.file.get_or_init(|| self.0.description.open()).as_ref()
    }

    fn debug_file(&self) -> Option<&Arc<Elf>> {
        let find = || self.0.description.search.debug_file(self.file().ok()?, &mut Vec::new());
        self.0.debug_file.get_or_init(find).as_ref()
    }

    pub(super) fn alias(&self) -> Option<Alias> {
        self.0.alias
    }

    /// The table that covers `address`.
    pub(super) fn frames_for(&self, address: u64, space: &impl AddressSpace) -> Option<&Frames> {
        let Description { bias, headers, range, .. } = &self.0.description;
        let in_memory = || headers.as_ref()?.copy_frames(*bias, range.start, space);
        let eh_frame = self.0.eh_frame.get_or_init(|| {
            self.file().ok().and_then(|file| Frames::eh_frame(file, *bias)).or_else(in_memory)
        });
        let covers =
            |frames: &&Frames| !matches!(frames.table().fde(address), Err(Error::NoUnwindInfo(_)));
        eh_frame.as_ref().filter(covers).or_else(|| {
            let read = |file: &Arc<Elf>| Frames::debug_frame(file, *bias);
            self.0
                .debug_frame
                .get_or_init(|| read(self.file().ok()?).or_else(|| read(self.debug_file()?)))
                .as_ref()
        })
    }

    /// Eight bytes of what the file has and a process does not change.
    pub(super) fn read_file(&self, address: u64) -> Option<u64> {
        let file = self.file().ok()?;
        file.loads().filter(|load| !load.p_flags(Le).contains(elf::PF_W)).find_map(|load| {
            let offset = self.relative_address(address).checked_sub(load.p_vaddr(Le))?;
            Some(u64::from_le_bytes(
                *load.data(Le, file.bytes()).ok()?.get(offset as usize..)?.first_chunk()?,
            ))
        })
    }

    pub(super) fn is_entry_point(&self, address: u64) -> bool {
        let is_loader =
            self.path().file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
        self.file().is_ok_and(|file| {
            let header = file.parsed().elf_header();
            let is_program = header.e_type.get(Le) == elf::ET_EXEC || file.has_section(".interp");
            let distance = self.relative_address(address).wrapping_sub(header.e_entry.get(Le));
            (is_loader || is_program) && distance < crate::space::ENTRY_REACH
        })
    }
}

impl fmt::Debug for RemoteModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteModule({:?}, {:#x?})", self.path(), self.range())
    }
}

/// The one of `modules`, which are in order, that holds `address`.
pub(super) fn find(modules: &[RemoteModule], address: u64) -> Option<RemoteModule> {
    let started = modules.partition_point(|module| module.range().start <= address);
    modules[..started].last().filter(|module| module.range().contains(&address)).cloned()
}
