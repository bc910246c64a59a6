//! A loaded file's unwind table, with or without the linker's help in searching it.

use object::LittleEndian as Le;
use object::elf;

use super::file::{ElfFile, unless_permanent};
use super::modules::Loaded;
use super::shelf::{Built, Shelf};
use super::sys::Pages;
use crate::cfi::{Bytes, SearchTable, Table};
use crate::error::Error;

/// Each begins with [`HEADER_WORDS`]: the file address and size of `.eh_frame`, and a count of FDEs.
static INDEXES: Shelf = Shelf::new();
const HEADER_WORDS: usize = 3;

#[inline]
pub(super) fn with_table<T>(
    loaded: &Loaded,
    address: u64,
    use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let image = &loaded.image;
    let header = image
        .find(elf::PT_GNU_EH_FRAME)
        .and_then(|segment| SearchTable::from_header(image.contents(segment)?));
    let frames = header.and_then(|(frames, _)| image.bytes_from(frames));
    if let (Some(frames), Some((_, Some(search)))) = (frames, header) {
        return use_table(&Table { frames, search });
    }
    with_own_index(loaded, frames, address, use_table)
}

#[cold]
#[inline(never)]
fn with_own_index<T>(
    loaded: &Loaded,
    frames: Option<Bytes<'_>>,
    address: u64,
    use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let image = &loaded.image;
    INDEXES.with(
        loaded.content,
        || build_index(loaded, frames),
        |index| {
            let table =
                index.words().split_first_chunk().and_then(|(&[start, size, count], pairs)| {
                    let frames = section(loaded, start, size)?;
                    let search = SearchTable::built(
                        frames,
                        image.range().start,
                        pairs.get(..count as usize)?,
                    );
                    Some(Table { frames, search })
                });
            use_table(&table.ok_or(Error::NoUnwindInfo(address))?)
        },
    )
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
