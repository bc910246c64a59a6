//! A module's unwind table, with or without the linker's help in searching it.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{PF_R, PT_GNU_EH_FRAME};

use super::access::Access;
use super::file::{self, ModuleFile};
use super::image::Image;
use super::index_cache::{Index, IndexCache};
use super::modules::LoadedModule;
use crate::cfi::{self, Bytes, FdeIndex, Table};
use crate::elf::{Identity, Segments, Source};
use crate::error::Error;
use crate::jit::registry;
use crate::sys::Pages;

/// For modules without a search table. The section stays in place.
static INDEXES: IndexCache = IndexCache::new();
/// For modules that may be unloaded while they are read. A copy of the section follows the pairs.
static COPIES: IndexCache = IndexCache::new();
/// Each index begins with the address of `.eh_frame` in the file, its size, and a count of FDEs.
const HEADER_WORDS: usize = 3;

/// An unwind table, with whatever keeps it in place.
pub(super) enum HeldTable {
    Linker(Table<'static>),
    Indexed { frames: Bytes<'static>, code_base: u64, index: Index },
    Copied { bias: u64, code_base: u64, index: Index },
    Generated(registry::Found),
}

impl HeldTable {
    /// That of a module which stays loaded.
    #[inline]
    pub fn in_place(image: &Image, address: u64) -> Result<Self, Error> {
        let header = image.segments.find(PT_GNU_EH_FRAME).and_then(|segment| {
            FdeIndex::from_header(
                image.bytes_from(segment.p_vaddr.get(Le).wrapping_add(image.bias))?,
            )
        });
        if let Some((frames, Some(search))) = header
            && let Some(frames) = image.bytes_from(frames)
        {
            return Ok(Self::Linker(Table { frames, search, bias: 0 }));
        }
        Self::indexed(image, address)
    }

    #[cold]
    #[inline(never)]
    fn indexed(image: &Image, address: u64) -> Result<Self, Error> {
        let module = &mut LoadedModule::default();
        if !module.locate(address, Access::InPlace) {
            return Err(Error::NoUnwindInfo(address));
        }
        let index = get_or_build(&INDEXES, module, Access::InPlace)?;
        let [start, size, _] = *index.words().first_chunk().unwrap_or(&[0; HEADER_WORDS]);
        let frames = section(image, start..start + size).unwrap_or(Bytes::new(0, &[]));
        Ok(Self::Indexed { frames, code_base: module.range().start, index })
    }

    /// That of any module.
    #[inline(never)]
    pub fn of(module: &mut LoadedModule, access: Access) -> Result<Self, Error> {
        if module.access(access) == Access::InPlace {
            // SAFETY: It stays loaded.
            return Self::in_place(&unsafe { module.image() }, module.range().start);
        }
        let index = get_or_build(&COPIES, module, access)?;
        Ok(Self::Copied { bias: module.bias, code_base: module.range().start, index })
    }

    #[inline]
    pub fn table(&self) -> Table<'_> {
        match *self {
            Self::Linker(table) => table,
            Self::Indexed { frames, code_base, ref index } => {
                indexed_table(frames, code_base, index)
            }
            Self::Copied { bias, code_base, ref index } => {
                let [start, size, count] =
                    *index.words().first_chunk().unwrap_or(&[0; HEADER_WORDS]);
                let copy = object::bytes_of_slice(&index.words()[HEADER_WORDS + count as usize..]);
                indexed_table(
                    Bytes::new(start.wrapping_add(bias), &copy[..size as usize]),
                    code_base,
                    index,
                )
            }
            Self::Generated(ref found) => found.table(),
        }
    }
}

#[inline]
fn indexed_table<'a>(frames: Bytes<'a>, code_base: u64, index: &'a Index) -> Table<'a> {
    let pairs = index.words().split_first_chunk::<HEADER_WORDS>();
    let pairs = pairs.and_then(|(&[.., count], pairs)| pairs.get(..count as usize));
    Table { frames, search: FdeIndex::built(frames, code_base, pairs.unwrap_or_default()), bias: 0 }
}

fn section(image: &Image, in_file: Range<u64>) -> Option<Bytes<'static>> {
    let rest = image.bytes_from(in_file.start.wrapping_add(image.bias))?;
    Some(Bytes::new(rest.address(), rest.data().get(..(in_file.end - in_file.start) as usize)?))
}

#[inline(always)]
fn get_or_build(
    cache: &'static IndexCache,
    module: &mut LoadedModule,
    access: Access,
) -> Result<Index, Error> {
    let identity = file::identity(module, access);
    if let Some(index) = identity.and_then(|identity| cache.get(identity)) {
        return Ok(index);
    }
    let section = find_section(module, access)?;
    let pages = build_index(module, section.clone(), access)?;
    if access == Access::Copied && !is_sound_copy(&pages, section, module, identity) {
        return Err(Error::System(libc::EAGAIN));
    }
    Ok(match identity {
        Some(identity) => cache.insert(identity, module, pages),
        None => Index::Uncached(pages),
    })
}

/// The module may have gone during the copy and have come back since, so this makes a second.
#[inline(never)]
fn is_sound_copy(
    copy: &Pages,
    section: Range<u64>,
    module: &mut LoadedModule,
    identity: Option<Identity>,
) -> bool {
    !section.is_empty()
        && module.is_still_loaded(Access::Copied)
        && file::identity(module, Access::Copied) == identity
        && build_index(module, section, Access::Copied)
            .is_ok_and(|again| again.words() == copy.words())
}

/// `range` is that of the section, in the file's addresses.
#[inline(never)]
fn build_index(module: &LoadedModule, range: Range<u64>, access: Access) -> Result<Pages, Error> {
    let (address, size) =
        (range.start.wrapping_add(module.bias), (range.end - range.start) as usize);
    let mut copy;
    let frames = if access == Access::InPlace {
        // SAFETY: The module stays loaded.
        section(&unsafe { module.image() }, range.clone()).unwrap_or(Bytes::new(0, &[]))
    } else {
        copy = Pages::with_bytes(size)?;
        access.read(address, &mut copy.bytes_mut()[..size]).or(Err(Error::System(libc::EAGAIN)))?;
        Bytes::new(address, &copy.bytes()[..size])
    };
    let kept = if access == Access::InPlace { &[] } else { frames.data() };
    let mut pages = Pages::with_words(
        HEADER_WORDS + FdeIndex::words_to_build(frames) + kept.len().div_ceil(8),
    )?;
    let (header, body) = pages.words_mut().split_at_mut(HEADER_WORDS);
    let count = FdeIndex::build(frames, module.range().start, body);
    header.copy_from_slice(&[range.start, frames.data().len() as u64, count as u64]);
    object::bytes_of_slice_mut(&mut body[count..])[..kept.len()].copy_from_slice(kept);
    Ok(pages)
}

/// Where `.eh_frame` is, in the file's addresses. It is empty if there is none.
#[inline(always)]
fn find_section(module: &LoadedModule, access: Access) -> Result<Range<u64>, Error> {
    if let Some(range) = section_by_header(module, access) {
        return Ok(range);
    }
    // As after `gcc -static`. Only the file's section headers say where it is.
    match ModuleFile::open(module, access) {
        Ok(Some(file)) => Ok(section_by_name(&file).unwrap_or(0..0)),
        // SAFETY: The module stays loaded.
        _ if access == Access::InPlace => Ok(section_by_looks(&unsafe { module.image() })),
        Ok(None) => Ok(0..0),
        Err(error) => Err(error),
    }
}

#[inline(never)]
fn section_by_header(module: &LoadedModule, access: Access) -> Option<Range<u64>> {
    access.with_source(|memory: &dyn Source| {
        let segments = module.segments(memory)?;
        let header = Segments::range_of(segments.find(PT_GNU_EH_FRAME)?);
        let start = memory
            .bytes(header.start.wrapping_add(module.bias), (header.end - header.start).min(12))?;
        segments.readable_from(FdeIndex::from_header(Bytes::new(header.start, start))?.0)
    })
}

#[inline(never)]
fn section_by_name(file: &ModuleFile) -> Option<Range<u64>> {
    let section = file.with_sections(|sections| sections.named(b".eh_frame\0"))?;
    let start = section.sh_addr.get(Le);
    Some(start..start.checked_add(section.sh_size.get(Le))?)
}

#[inline(never)]
fn section_by_looks(image: &Image) -> Range<u64> {
    let code = image.loaded(image.segments.code_range());
    let constant = image
        .segments
        .loads()
        .filter(|load| Segments::has(load, PF_R) && !Segments::has(load, object::elf::PF_W));
    let found = constant
        .filter_map(|load| cfi::find_eh_frame(section(image, Segments::range_of(load))?, &code));
    let longest =
        found.max_by_key(|range| range.end - range.start).unwrap_or(image.bias..image.bias);
    longest.start.wrapping_sub(image.bias)..longest.end.wrapping_sub(image.bias)
}
