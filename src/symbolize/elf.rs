//! An ELF file of any architecture, and its sections.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectSection, elf};

use super::error::{FileError, FileErrorKind};

/// What a section of `stored` bytes may inflate to. Real ones grow less than twentyfold.
fn inflation_limit(stored: usize) -> u64 {
    (stored as u64).saturating_mul(256).clamp(16 << 20, 4 << 30)
}

pub(crate) struct Elf {
    pub path: PathBuf,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
}

pub(crate) struct Section<'a> {
    pub address: u64,
    pub data: Cow<'a, [u8]>,
}

/// Maps a regular file.
pub(crate) fn map(path: &Path) -> Result<memmap2::Mmap, FileError> {
    let io = |error: std::io::Error| FileError::io(path, &error);
    // Opening a pipe would block.
    if !path.metadata().map_err(io)?.is_file() {
        return Err(FileError::new(path, FileErrorKind::Unsupported, "not a regular file"));
    }
    map_open(&File::open(path).map_err(io)?).map_err(io)
}

#[allow(unsafe_code)]
pub(super) fn map_open(file: &File) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: Linkers and package managers replace files and do not rewrite them, as every running
    // program needs too. The documentation asks the same of users.
    unsafe { memmap2::Mmap::map(file) }
}

/// Checks what the first bytes of an ELF file say of the rest.
pub(crate) fn check_identity(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    let (kind, cause) = match bytes.strip_prefix(&elf::ELFMAG) {
        Some([2, 1, ..]) => return Ok(()),
        Some([_, _, ..]) => (FileErrorKind::Unsupported, "not a 64-bit little-endian ELF file"),
        Some(_) => (FileErrorKind::Damaged, "truncated ELF file"),
        None if bytes.is_empty() => (FileErrorKind::Unsupported, "not an ELF file: it is empty"),
        None => (FileErrorKind::Unsupported, "not an ELF file"),
    };
    Err(FileError::new(path, kind, cause))
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::new(path, map(path)?)
    }

    /// `path` is only for messages, and for finding related files.
    pub fn new(
        path: &Path,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        check_identity(path, bytes.as_ref())?;
        let file = Self { path: path.into(), bytes: Box::new(bytes) };
        ElfFile64::<Le>::parse(file.bytes()).map_err(|cause| file.damage("ELF file", cause))?;
        Ok(file)
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// This reads only the headers, so it is not worth keeping.
    pub fn parsed(&self) -> ElfFile64<'_, Le> {
        ElfFile64::parse(self.bytes()).expect("it was parsed when it was opened")
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.parsed().build_id().ok().flatten().filter(|id| !id.is_empty())
    }

    /// The segments that are loaded.
    pub fn loads(&self) -> impl Iterator<Item = &elf::ProgramHeader64<Le>> {
        let segments = self.parsed().elf_program_headers().iter();
        segments.filter(|segment| segment.p_type.get(Le) == elf::PT_LOAD)
    }

    pub fn lowest_address(&self) -> u64 {
        self.loads().map(|load| load.p_vaddr.get(Le)).min().unwrap_or(0)
    }

    pub fn damage(&self, part: &str, cause: impl fmt::Display) -> FileError {
        let cause = format_args!("truncated or damaged {part} ({cause})");
        FileError::new(&self.path, FileErrorKind::Damaged, cause)
    }

    /// Stripping leaves the headers of the sections that it empties.
    pub fn has_section(&self, name: &str) -> bool {
        self.parsed().section_by_name(name).is_some_and(|section| section.file_range().is_some())
    }

    /// A section, inflated. It is empty if the file has none.
    pub fn section(&self, name: &str) -> Result<Section<'_>, FileError> {
        let parsed = self.parsed();
        // In a `.dwo` file, gcc gives each type a section of the same name, ahead of the code's.
        let last = parsed.sections().filter(|section| section.name() == Ok(name)).last();
        let Some(section) = last.or_else(|| parsed.section_by_name(name)) else {
            return Ok(Section { address: 0, data: Cow::Borrowed(&[]) });
        };
        let stored = section.compressed_data().map_err(|cause| self.damage(name, cause))?;
        let is_inflated = stored.format != object::CompressionFormat::None;
        if is_inflated && stored.uncompressed_size > inflation_limit(stored.data.len()) {
            return Err(self.too_large(name, stored.data));
        }
        let data = stored.decompress().map_err(|cause| self.damage(name, cause))?;
        Ok(Section { address: section.address(), data })
    }

    /// The small ELF file with symbols that some distributions leave in a stripped one.
    pub fn embedded_symbols(&self) -> Result<Option<Self>, FileError> {
        const NAME: &str = ".gnu_debugdata";
        /// Twice the dictionary of `xz -9`, in KiB.
        const DECODER_MEMORY: u32 = 128 << 10;
        let stored = self.section(NAME)?.data;
        if stored.is_empty() {
            return Ok(None);
        }
        let (limit, mut inflated) = (inflation_limit(stored.len()), Vec::new());
        let reader = lzma_rust2::XzReader::new_mem_limit(&*stored, false, DECODER_MEMORY);
        reader
            .take(limit + 1)
            .read_to_end(&mut inflated)
            .map_err(|cause| self.damage(NAME, cause))?;
        if inflated.len() as u64 > limit {
            return Err(self.too_large(NAME, &stored));
        }
        Self::new(&self.path, inflated).map(Some).map_err(|_| self.damage(NAME, "not an ELF file"))
    }

    fn too_large(&self, section: &str, stored: &[u8]) -> FileError {
        let limit = inflation_limit(stored.len());
        let cause = format_args!("{section} inflates past its limit of {limit} bytes");
        FileError::new(&self.path, FileErrorKind::TooLarge, cause)
    }

    /// Fails unless the file has this build ID.
    pub fn check_build_id(&self, wanted: &[u8]) -> Result<(), FileError> {
        let found = match self.build_id() {
            Some(found) if found == wanted => return Ok(()),
            found => found.map_or("missing".into(), hex::encode),
        };
        Err(self.is_another(format!("its build ID is {found}, not {}", hex::encode(wanted))))
    }

    pub fn is_another(&self, evidence: impl fmt::Display) -> FileError {
        FileError::new(
            &self.path,
            FileErrorKind::OtherBuild,
            format_args!("from another build: {evidence}"),
        )
    }
}

impl fmt::Debug for Elf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
