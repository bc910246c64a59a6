//! The file behind a loaded image, for the parts of it that are not loaded.

use std::ffi::CStr;
use std::fmt::Write;

use arrayvec::ArrayString;
use object::LittleEndian as Le;
use object::elf::{self, SectionHeader64};

use super::image::Image;
use super::loader;
use super::modules::Loaded;
use super::program::Program;
use super::sys::{self, File, PAGE, Pages};
use crate::error::Error;

pub(super) type Section = SectionHeader64<Le>;

const EXECUTABLE: &CStr = c"/proc/self/exe";
const PATH_MAX: usize = libc::PATH_MAX as usize;

/// An open file that is known to be the loaded one, with its section headers.
pub(super) struct ElfFile {
    pub file: File,
    sections: Pages,
    names_index: usize,
}

impl ElfFile {
    /// `Ok(None)` if the file is out of reach for good. An error is a shortage that may pass.
    #[inline(never)]
    pub fn open(loaded: &Loaded) -> Result<Option<Self>, Error> {
        let mut scratch = Pages::with_bytes(PATH_MAX + 1)?;
        let image = &loaded.image;
        for source in [Source::Executable, Source::Loader, Source::Mapping, Source::MappingTarget] {
            let Some(path) = source.path(loaded, scratch.bytes_mut()) else { continue };
            let opened =
                File::open(path).and_then(|file| Self::check(file, image, scratch.bytes_mut()));
            if let Some(file) = unless_permanent(opened)?.flatten() {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// The path may by now lead to another build, so compare what identifies one.
    fn check(file: File, image: &Image, scratch: &mut [u8]) -> Result<Option<Self>, Error> {
        let Some(header) = image.header() else { return Ok(None) };
        let has_build_id = image.build_id().is_some();
        let telling = image.segments.iter().filter(|segment| match segment.p_type.get(Le) {
            elf::PT_NOTE => true,
            elf::PT_GNU_EH_FRAME => !has_build_id,
            _ => false,
        });
        let headers = [
            (0, object::bytes_of(header)),
            (header.e_phoff.get(Le), object::bytes_of_slice(image.segments)),
        ];
        let contents = telling.filter_map(|segment| {
            Some((segment.p_offset.get(Le), image.contents(segment)?.data()))
        });
        for (mut offset, loaded) in headers.into_iter().chain(contents) {
            for loaded in loaded.chunks(PATH_MAX) {
                let stored = &mut scratch[..loaded.len()];
                file.read_at(offset, stored)?;
                if stored != loaded {
                    return Ok(None);
                }
                offset += loaded.len() as u64;
            }
        }
        let len = u64::from(header.e_shnum.get(Le)) * size_of::<Section>() as u64;
        let sections = file.copy(header.e_shoff.get(Le), len)?;
        Ok(Some(Self { file, sections, names_index: header.e_shstrndx.get(Le).0.into() }))
    }

    pub fn sections(&self) -> &[Section] {
        object::slice_from_all_bytes(self.sections.bytes()).unwrap_or_default()
    }

    /// A copy of a section, padded with zeros to a multiple of eight bytes.
    pub fn contents(&self, section: &Section) -> Result<Pages, Error> {
        self.file.copy(section.sh_offset.get(Le), section.sh_size.get(Le))
    }

    pub fn section_named(&self, name: &CStr) -> Result<Option<&Section>, Error> {
        let Some(names) = self.sections().get(self.names_index) else { return Ok(None) };
        let names = self.contents(names)?;
        Ok(self.sections().iter().find(|section| {
            names
                .bytes()
                .get(section.sh_name.get(Le) as usize..)
                .is_some_and(|rest| rest.starts_with(name.to_bytes_with_nul()))
        }))
    }
}

/// Turns an error that another attempt would meet again into `None`.
pub(super) fn unless_permanent<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::System(
            libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN | libc::EINTR,
        ))
        | Ok(_) => result.map(Some),
        Err(_) => Ok(None),
    }
}

/// Where a path to a loaded file can come from.
#[derive(Clone, Copy)]
enum Source {
    /// Works even if the executable has been deleted or replaced.
    Executable,
    /// The path given to the loader, which may be relative to a directory that we have left.
    Loader,
    /// Works even if the library has been deleted or replaced, but takes privileges.
    Mapping,
    /// The path that the kernel knows, which follows renames.
    MappingTarget,
}

impl Source {
    fn path<'a>(self, loaded: &Loaded, buffer: &'a mut [u8]) -> Option<&'a CStr> {
        let len = match self {
            Self::Executable => return is_executable(&loaded.image).then_some(EXECUTABLE),
            // Without a build ID, only the kernel can tell a file from a rebuilt one at its path.
            Self::Loader
                if loaded.image.build_id().is_none()
                    && mapping_target(&loaded.image, buffer).is_some() =>
            {
                return None;
            }
            Self::Loader => loader::name(loaded.link_map, buffer)?,
            Self::Mapping => {
                let link = mapping_link(&loaded.image)?;
                buffer[..link.len()].copy_from_slice(link.as_bytes());
                link.len()
            }
            Self::MappingTarget => mapping_target(&loaded.image, buffer)?,
        };
        *buffer.get_mut(len)? = 0;
        CStr::from_bytes_until_nul(buffer).ok()
    }
}

pub(super) fn is_executable(image: &Image) -> bool {
    std::ptr::eq(image.segments, Program::get().image.segments)
}

/// The name of the link to the image's first mapping, with a final NUL.
fn mapping_link(image: &Image) -> Option<ArrayString<64>> {
    let page = sys::auxiliary_value(libc::AT_PAGESZ).max(PAGE);
    let first = image.range_of(image.loads().next()?);
    let mut link = ArrayString::new();
    write!(
        link,
        "/proc/self/map_files/{:x}-{:x}\0",
        first.start & !(page - 1),
        first.end.checked_next_multiple_of(page)?
    )
    .ok()?;
    Some(link)
}

fn mapping_target(image: &Image, buffer: &mut [u8]) -> Option<usize> {
    sys::read_link(CStr::from_bytes_with_nul(mapping_link(image)?.as_bytes()).ok()?, buffer).ok()
}

/// Copies the best path for a loaded file into `buffer`, and returns its length.
pub(super) fn path(loaded: &Loaded, buffer: &mut [u8]) -> Result<usize, Error> {
    let mut scratch = Pages::with_bytes(PATH_MAX)?;
    let (image, scratch) = (&loaded.image, scratch.bytes_mut());
    let len = if image.header_address() == Some(Program::get().vdso) {
        scratch[..6].copy_from_slice(b"[vdso]");
        Some(6)
    } else {
        loader::name(loaded.link_map, scratch)
            .filter(|&len| len > 0 && scratch[0] == b'/')
            .or_else(|| mapping_target(image, scratch))
            .or_else(|| is_executable(image).then(|| sys::read_link(EXECUTABLE, scratch).ok())?)
            .or_else(|| loader::name(loaded.link_map, scratch))
    };
    let path = &scratch[..len.ok_or(Error::System(libc::ENOENT))?];
    let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
    buffer.get_mut(..path.len()).ok_or(Error::BufferTooSmall(path.len()))?.copy_from_slice(path);
    Ok(path.len())
}
