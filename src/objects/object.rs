//! One ELF file's contents, and what has been built from them. Everyone who opens the same contents
//! gets the same object, whatever the path.

use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::LittleEndian as Le;
use object::elf::{ELFMAG, SHT_NOTE};
use object::read::elf::ElfFile64;

use super::error::{FileError, FileErrorKind};
use super::frames::Frames;
use super::sharing::Registry;
use crate::elf::{self, Header, Identity, Segment, Segments};
use crate::sys::FileStamp;

/// A file up to this size is read, and so is safe from whatever then happens to it. Plugins, which
/// people overwrite, are seldom larger.
const MAX_COPIED: u64 = 256 << 10;

static OBJECTS: Registry<Identity, Object> = Registry::new();

pub(super) struct Object {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// The file, if the bytes are mapped from it.
    backing: Option<Backing>,
    pub header: Header,
    pub segments: Vec<Segment>,
    pub build_id: Option<Vec<u8>>,
    pub eh_frame: OnceLock<Option<Frames>>,
    #[cfg(feature = "remote")]
    pub debug_frame: OnceLock<Option<Frames>>,
    #[cfg(feature = "remote")]
    pub go_frames: OnceLock<Option<Frames>>,
    /// One for each kind of table.
    pub symbol_indexes: [OnceLock<Vec<u64>>; 3],
    /// The object in `.gnu_debugdata`.
    pub embedded: OnceLock<Result<Option<Arc<Object>>, FileError>>,
}

/// A file as it was when it was opened.
#[derive(Clone)]
pub(super) struct Backing {
    path: CString,
    pub stamp: FileStamp,
}

impl Backing {
    pub fn new(path: &Path, file: &File) -> std::io::Result<Self> {
        let stamp = FileStamp::of(file.as_raw_fd()).map_err(std::io::Error::other)?;
        Ok(Self {
            path: CString::new(std::path::absolute(path)?.into_os_string().into_vec())?,
            stamp,
        })
    }

    pub fn is_at_path(&self) -> bool {
        FileStamp::at(&self.path) == Ok(self.stamp)
    }

    /// Whether it has been written to. One that has been replaced or deleted has not.
    pub fn is_overwritten(&self) -> bool {
        let is_same_file =
            |now: FileStamp| (now.device, now.inode) == (self.stamp.device, self.stamp.inode);
        FileStamp::at(&self.path).is_ok_and(|now| is_same_file(now) && now != self.stamp)
    }
}

impl Object {
    /// `path` is only for messages.
    pub fn from_file(
        path: &Path,
        mut file: &File,
        backing: &Backing,
    ) -> Result<Arc<Self>, FileError> {
        let io = |error: std::io::Error| FileError::io(path, &error);
        let object = if backing.stamp.size > MAX_COPIED {
            Self {
                backing: Some(backing.clone()),
                ..Self::parse(path, map_open(file).map_err(io)?)?
            }
        } else {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(io)?;
            Self::parse(path, bytes)?
        };
        if FileStamp::of(file.as_raw_fd()) != Ok(backing.stamp) {
            return Err(FileError::overwritten(path));
        }
        Ok(object.shared(&backing.stamp))
    }

    pub fn from_image(path: &Path, image: Vec<u8>) -> Result<Arc<Self>, FileError> {
        let object = Self::parse(path, image)?;
        let identity = Identity::by_file(0, &object.bytes());
        Ok(object.shared(&identity))
    }

    /// `source` tells it from others if it has no build ID.
    fn shared(self, source: &impl std::hash::Hash) -> Arc<Self> {
        let identity = match &self.build_id {
            Some(id) => Identity::by_build_id(&self.header, id),
            None => Identity::by_file(
                elf::header_digest(&self.header, Segments(&self.segments)),
                source,
            ),
        };
        OBJECTS.share(identity, self, Self::is_intact)
    }

    fn parse(
        path: &Path,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let data = bytes.as_ref();
        check_magic(path, data)?;
        let parsed = ElfFile64::<Le>::parse(data)
            .map_err(|cause| FileError::damaged(path, "ELF file", cause))?;
        let segments = Segments(parsed.elf_program_headers());
        // dwz's shared files have sections and no segments.
        let mut notes =
            parsed.elf_section_table().iter().filter(|section| section.sh_type.get(Le) == SHT_NOTE);
        let in_section = notes.find_map(|notes| {
            let (offset, len) = (notes.sh_offset.get(Le), notes.sh_size.get(Le));
            Some(elf::build_id_in(&data, offset, len, notes.sh_addralign.get(Le))?.1)
        });
        Ok(Self {
            header: *parsed.elf_header(),
            segments: segments.0.into(),
            build_id: in_section.or_else(|| segments.stored_build_id(&data)).map(Vec::from),
            bytes: Box::new(bytes),
            backing: None,
            eh_frame: OnceLock::new(),
            #[cfg(feature = "remote")]
            debug_frame: OnceLock::new(),
            #[cfg(feature = "remote")]
            go_frames: OnceLock::new(),
            symbol_indexes: Default::default(),
            embedded: OnceLock::new(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Once this is false, the bytes are another file's, and reading them may raise SIGBUS.
    pub fn is_intact(&self) -> bool {
        !self.backing.as_ref().is_some_and(Backing::is_overwritten)
    }
}

pub(super) fn open_regular(path: &Path) -> Result<File, FileError> {
    let io = |error: std::io::Error| FileError::io(path, &error);
    // Opening a pipe would block.
    if !path.metadata().map_err(io)?.is_file() {
        return Err(FileError::new(path, FileErrorKind::Unsupported, "not a regular file"));
    }
    File::open(path).map_err(io)
}

/// Maps a regular file.
pub(crate) fn map(path: &Path) -> Result<memmap2::Mmap, FileError> {
    map_open(&open_regular(path)?).map_err(|error| FileError::io(path, &error))
}

#[allow(unsafe_code)]
fn map_open(file: &File) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: Each look-up first checks that an object's file has not been written to. The
    // documentation asks users not to write to one during a look-up.
    unsafe { memmap2::Mmap::map(file) }
}

/// Checks what the first bytes of an ELF file say of the rest.
pub(crate) fn check_magic(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    let (kind, cause) = match bytes.strip_prefix(&ELFMAG) {
        Some([2, 1, ..]) => return Ok(()),
        Some([_, _, ..]) => (FileErrorKind::Unsupported, "not a 64-bit little-endian ELF file"),
        Some(_) => (FileErrorKind::Damaged, "truncated ELF file"),
        None if bytes.is_empty() => (FileErrorKind::Unsupported, "not an ELF file: it is empty"),
        None => (FileErrorKind::Unsupported, "not an ELF file"),
    };
    Err(FileError::new(path, kind, cause))
}
