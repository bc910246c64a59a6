//! A loaded file's unwind table, with or without the linker's help in searching it.

use object::LittleEndian as Le;
use object::elf;

use super::file::{ElfFile, unless_permanent};
use super::generated;
use super::modules::Loaded;
use super::shelf::{Built, Index, Shelf};
use super::sys::Pages;
use crate::cfi::{Bytes, SearchTable, Table};
use crate::error::Error;

/// Each begins with [`HEADER_WORDS`]: the file address and size of `.eh_frame`, and a count of FDEs.
static INDEXES: Shelf = Shelf::new();
const HEADER_WORDS: usize = 3;

/// An unwind table, with whatever keeps it in place.
pub(super) enum Source {
    Linker(Table<'static>),
    OwnIndex { frames: Bytes<'static>, code_base: u64, index: Index },
    Generated(generated::Found),
}

impl Source {
    #[inline]
    pub fn of(loaded: &Loaded) -> Result<Self, Error> {
        let image = &loaded.image;
        let header = image
            .find(elf::PT_GNU_EH_FRAME)
            .and_then(|segment| SearchTable::from_header(image.contents(segment)?));
        match (header.and_then(|(frames, _)| image.bytes_from(frames)), header) {
            (Some(frames), Some((_, Some(search)))) => Ok(Self::Linker(Table { frames, search })),
            (frames, _) => Self::with_own_index(loaded, frames),
        }
    }

    #[cold]
    #[inline(never)]
    fn with_own_index(loaded: &Loaded, frames: Option<Bytes<'_>>) -> Result<Self, Error> {
        let index = INDEXES.get(loaded.content, || build_index(loaded, frames))?;
        let frames = index.words().first_chunk().and_then(|&[at, size]| section(loaded, at, size));
        let frames = frames.unwrap_or(Bytes::new(0, &[]));
        Ok(Self::OwnIndex { frames, code_base: loaded.image.range().start, index })
    }

    #[inline]
    pub fn table(&self) -> Table<'_> {
        match *self {
            Self::Linker(table) => table,
            Self::OwnIndex { frames, code_base, ref index } => {
                let pairs = index.words().split_first_chunk::<HEADER_WORDS>();
                let pairs = pairs.and_then(|(&[.., count], pairs)| pairs.get(..count as usize));
                let search = SearchTable::built(frames, code_base, pairs.unwrap_or_default());
                Table { frames, search }
            }
            Self::Generated(ref found) => found.code().table(),
        }
    }
}

fn section(loaded: &Loaded, file_address: u64, size: u64) -> Option<Bytes<'static>> {
    let rest = loaded.image.bytes_from(file_address.wrapping_add(loaded.image.bias))?;
    Some(Bytes::new(rest.address(), rest.data().get(..size as usize)?))
}

#[inline(never)]
fn build_index(loaded: &Loaded, frames: Option<Bytes<'_>>) -> Result<Built, Error> {
    let frames = match frames {
        Some(frames) => frames,
        None => find_in_file(loaded)?.unwrap_or(Bytes::new(0, &[])),
    };
    let mut pages = Pages::with_words(HEADER_WORDS + SearchTable::words_to_build(frames))?;
    let (header, pairs) = pages.words_mut().split_at_mut(HEADER_WORDS);
    let count = SearchTable::build(frames, loaded.image.range().start, pairs);
    header.copy_from_slice(&[
        frames.address().wrapping_sub(loaded.image.bias),
        frames.data().len() as u64,
        count as u64,
    ]);
    Ok(Built { pages, is_final: true })
}

/// Without `PT_GNU_EH_FRAME`, as after `gcc -static`, only the section headers lead to `.eh_frame`.
fn find_in_file(loaded: &Loaded) -> Result<Option<Bytes<'static>>, Error> {
    let Some(file) = ElfFile::open(loaded)? else { return Ok(None) };
    let header = unless_permanent(file.section_named(c".eh_frame"))?.flatten();
    Ok(header.and_then(|header| section(loaded, header.sh_addr.get(Le), header.sh_size.get(Le))))
}
