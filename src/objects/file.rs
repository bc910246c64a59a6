//! An object under one of its paths, and its sections.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::read::elf::{ElfFile64, ElfSection64};
use object::{LittleEndian as Le, Object as _, ObjectSection};
use xz4rust::{XzDecoder, XzError, XzNextBlockResult};

use super::error::{FileError, FileErrorKind};
use super::frames::Frames;
use super::go;
use super::object::{Backing, Object, open_regular};
use super::sharing::get_or_build;
use crate::cfi::Table;
use crate::elf::{Segments, inflation_limit};
use crate::sys::FileStamp;

pub(super) fn section_named<'a, 'f>(
    file: &'f ElfFile64<'a, Le>,
    name: &str,
) -> Option<ElfSection64<'a, 'f, Le>> {
    // Before linking, gcc gives each type a section of the same name, ahead of the code's.
    let last = file.sections().filter(|section| section.name() == Ok(name)).last();
    last.or_else(|| file.section_by_name(name))
}

/// Stops as soon as it has more than `limit` bytes.
fn inflate_xz(mut input: &[u8], limit: u64) -> Result<Vec<u8>, &'static str> {
    /// Twice that of `xz -9`.
    const LARGEST_DICTIONARY: usize = 128 << 20;
    let mut decoder = XzDecoder::in_heap_with_alloc_dict_size(0, LARGEST_DICTIONARY);
    let (mut inflated, mut piece) = (Vec::new(), vec![0; 64 << 10]);
    while inflated.len() as u64 <= limit {
        let step = decoder.decode(input, &mut piece).map_err(xz_complaint)?;
        inflated.extend_from_slice(&piece[..step.output_produced()]);
        match step {
            XzNextBlockResult::EndOfStream(..) => break,
            XzNextBlockResult::NeedMoreData(0, 0) => return Err(XZ_TRUNCATED),
            XzNextBlockResult::NeedMoreData(taken, _) => input = &input[taken..],
        }
    }
    Ok(inflated)
}

const XZ_TRUNCATED: &str = "its xz stream is cut short";

/// The decoder's own messages are only the names of its variants.
fn xz_complaint(error: XzError) -> &'static str {
    match error {
        XzError::StreamHeaderMagicNumberMismatch => "not compressed with xz",
        XzError::NeedsLargerInputBuffer => XZ_TRUNCATED,
        XzError::DictionaryTooLarge(_) => "its xz dictionary is larger than 128 MiB",
        XzError::ContentCrc32Mismatch(..) | XzError::ContentCrc64Mismatch(..) => {
            "its contents do not match their checksum"
        }
        _ => "its xz stream is corrupt, or of a kind that is not supported",
    }
}

/// An ELF file of any architecture. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct ElfFile {
    /// For messages, and for finding related files.
    pub path: PathBuf,
    /// `None` for an image that never was a file.
    backing: Option<Backing>,
    pub(super) object: Arc<Object>,
}

pub(crate) struct Section<'a> {
    pub address: u64,
    pub data: Cow<'a, [u8]>,
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::open_as(path, path)
    }

    /// Opens `route`, which leads to the file that is known as `path`.
    pub(super) fn open_as(path: &Path, route: &Path) -> Result<Self, FileError> {
        Self::from_file(path, route, &open_regular(route)?)
    }

    pub(super) fn from_file(path: &Path, route: &Path, file: &File) -> Result<Self, FileError> {
        let backing_at =
            |path: &Path| Backing::new(path, file).map_err(|error| FileError::io(path, &error));
        // A route through `/proc` ends with its process.
        let backing = backing_at(path)
            .ok()
            .filter(Backing::is_at_path)
            .map_or_else(|| backing_at(route), Ok)?;
        let object = Object::from_file(path, file, &backing)?;
        Ok(Self { path: path.into(), backing: Some(backing), object })
    }

    #[cfg(feature = "remote")]
    pub fn from_image(name: &Path, image: Vec<u8>) -> Result<Self, FileError> {
        Ok(Self { path: name.into(), backing: None, object: Object::from_image(name, image)? })
    }

    /// An image that was made from this file.
    pub(super) fn with_object(&self, object: Arc<Object>) -> Self {
        Self { path: self.path.clone(), backing: None, object }
    }

    /// The same for as long as both files live if, and only if, they have the same object.
    pub fn object_address(&self) -> usize {
        Arc::as_ptr(&self.object).addr()
    }

    pub(super) fn stamp(&self) -> Option<FileStamp> {
        Some(self.backing.as_ref()?.stamp)
    }

    /// Whether the file at its path has been written to, or the one from which its object is mapped.
    #[cfg(feature = "remote")]
    pub fn is_overwritten(&self) -> bool {
        self.backing.as_ref().is_some_and(Backing::is_overwritten) || !self.object.is_intact()
    }

    /// Call this before reading the bytes of a file that was opened some time ago.
    pub fn check_intact(&self) -> Result<(), FileError> {
        if self.object.is_intact() { Ok(()) } else { Err(FileError::overwritten(&self.path)) }
    }

    pub fn bytes(&self) -> &[u8] {
        self.object.bytes()
    }

    /// This reads only the headers, so it is not worth keeping. `None` if they are being overwritten.
    pub fn parsed(&self) -> Option<ElfFile64<'_, Le>> {
        ElfFile64::parse(self.bytes()).ok()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.object.build_id.as_deref()
    }

    #[cfg(feature = "remote")]
    pub fn header(&self) -> &crate::elf::Header {
        &self.object.header
    }

    pub fn segments(&self) -> Segments<'_> {
        Segments(&self.object.segments)
    }

    /// Nothing else tells a static PIE from a library.
    #[cfg(feature = "remote")]
    pub fn is_marked_as_pie(&self) -> bool {
        use object::elf::{DF_1_PIE, DT_FLAGS_1};
        use object::read::elf::{Dyn, ProgramHeader};
        let entries = |segment: &crate::elf::Segment| segment.dynamic(Le, self.bytes()).ok()?;
        let mut entries = self.segments().0.iter().filter_map(entries).flatten();
        entries.any(|entry| entry.d_tag(Le) == DT_FLAGS_1 && entry.d_val(Le) & DF_1_PIE.0 != 0)
    }

    pub fn damage(&self, part: &str, cause: impl fmt::Display) -> FileError {
        FileError::damaged(&self.path, part, cause)
    }

    /// Its `.eh_frame`, for a module with this `bias`.
    pub fn eh_frame(&self, bias: u64) -> Option<Table<'_>> {
        self.check_intact().ok()?;
        let by_section = || {
            let section =
                self.section(".eh_frame").ok().filter(|section| !section.data.is_empty())?;
            Some(Frames::indexed(
                section.address,
                section.data.into(),
                self.segments().extent().start,
            ))
        };
        let build = || Frames::by_header(self.bytes(), self.segments()).or_else(by_section);
        Some(get_or_build(&self.object.eh_frame, build).as_ref()?.table(self.bytes(), bias))
    }

    /// Its `.debug_frame`, for a module with this `bias`.
    #[cfg(feature = "remote")]
    pub fn debug_frame(&self, bias: u64) -> Option<Table<'_>> {
        let build = || {
            self.check_intact().ok()?;
            let section =
                self.section(".debug_frame").ok().filter(|section| !section.data.is_empty())?;
            let translated = super::debug_frame::to_eh_frame(&section.data);
            Some(Frames::indexed(0, translated, self.segments().extent().start))
        };
        Some(get_or_build(&self.object.debug_frame, build).as_ref()?.table(&[], bias))
    }

    /// What Go's table of functions says of frames, for a module with this `bias`.
    #[cfg(feature = "remote")]
    pub fn go_frames(&self, bias: u64) -> Option<Table<'_>> {
        let build = || {
            let translated = go::frames::to_eh_frame(&self.go_functions()?)?;
            Some(Frames::indexed(0, translated, self.segments().extent().start))
        };
        Some(get_or_build(&self.object.go_frames, build).as_ref()?.table(&[], bias))
    }

    pub(super) fn go_functions(&self) -> Option<go::Functions<'_>> {
        self.check_intact().ok()?;
        go::Functions::of(&self.parsed()?)
    }

    pub fn is_go(&self) -> bool {
        self.has_section(go::MARK)
    }

    /// Stripping leaves the headers of the sections that it empties.
    pub fn has_section(&self, name: &str) -> bool {
        self.parsed().is_some_and(|parsed| {
            parsed.section_by_name(name).is_some_and(|section| section.file_range().is_some())
        })
    }

    /// A section, inflated. It is empty if the file has none.
    pub fn section(&self, name: &str) -> Result<Section<'_>, FileError> {
        let parsed = self.parsed().ok_or_else(|| FileError::overwritten(&self.path))?;
        let Some(section) = section_named(&parsed, name) else {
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
        let object = get_or_build(&self.object.embedded, || self.inflate_embedded()).clone()?;
        Ok(object.map(|object| self.with_object(object)))
    }

    fn inflate_embedded(&self) -> Result<Option<Arc<Object>>, FileError> {
        const NAME: &str = ".gnu_debugdata";
        let stored = self.section(NAME)?.data;
        if stored.is_empty() {
            return Ok(None);
        }
        let limit = inflation_limit(stored.len());
        let inflated = inflate_xz(&stored, limit).map_err(|cause| self.damage(NAME, cause))?;
        if inflated.len() as u64 > limit {
            return Err(self.too_large(NAME, &stored));
        }
        Object::from_image(&self.path, inflated)
            .map(Some)
            .map_err(|_| self.damage(NAME, "not an ELF file"))
    }

    fn too_large(&self, section: &str, stored: &[u8]) -> FileError {
        let limit = inflation_limit(stored.len());
        let cause = format!("{section} inflates past its limit of {limit} bytes");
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

impl fmt::Debug for ElfFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
