//! The unwind table of a file that is not loaded here.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;

use super::elf::Elf;
use crate::cfi::{Bytes, SearchTable, Table};

/// In the file's own addresses.
pub(crate) struct Frames {
    section: Piece,
    search: Search,
}

/// Bytes and their address.
struct Piece(u64, Storage);

enum Storage {
    InFile(Arc<Elf>, Range<usize>),
    Copied(Vec<u8>),
}

enum Search {
    Header(Piece),
    Built { code_base: u64, words: Vec<u64> },
}

impl Piece {
    fn new(file: &Arc<Elf>, address: u64, data: Cow<'_, [u8]>) -> Self {
        let start = data.as_ptr().addr().wrapping_sub(file.bytes().as_ptr().addr());
        match data {
            Cow::Borrowed(data) if !data.is_empty() => {
                Self(address, Storage::InFile(file.clone(), start..start + data.len()))
            }
            data => Self(address, Storage::Copied(data.into_owned())),
        }
    }

    /// From `address` to the end of its segment.
    fn loaded_at(file: &Arc<Elf>, address: u64) -> Option<Self> {
        let rest = file.loads().find_map(|load| {
            let data = load.data(Le, file.bytes()).ok()?;
            data.get(address.checked_sub(load.p_vaddr(Le))? as usize..)
                .filter(|rest| !rest.is_empty())
        })?;
        Some(Self::new(file, address, rest.into()))
    }

    fn bytes(&self) -> Bytes<'_> {
        match &self.1 {
            Storage::InFile(file, range) => Bytes::new(self.0, &file.bytes()[range.clone()]),
            Storage::Copied(data) => Bytes::new(self.0, data),
        }
    }
}

impl Frames {
    pub fn eh_frame(file: &Arc<Elf>) -> Option<Self> {
        let by_header = || {
            let mut segments = file.parsed().elf_program_headers().iter();
            let segment = segments.find(|segment| segment.p_type(Le) == PT_GNU_EH_FRAME)?;
            let header = Piece::loaded_at(file, segment.p_vaddr(Le))?;
            let (address, Some(_)) = SearchTable::from_header(header.bytes())? else { return None };
            Some(Self { section: Piece::loaded_at(file, address)?, search: Search::Header(header) })
        };
        by_header().or_else(|| {
            let section =
                file.section(".eh_frame").ok().filter(|section| !section.data.is_empty())?;
            Some(Self::indexed(
                Piece::new(file, section.address, section.data),
                file.lowest_address(),
            ))
        })
    }

    fn indexed(section: Piece, code_base: u64) -> Self {
        let mut words = vec![0; SearchTable::words_to_build(section.bytes())];
        let count = SearchTable::build(section.bytes(), code_base, &mut words);
        Self { section, search: Search::Built { code_base, words: words[..count].to_vec() } }
    }

    pub fn table(&self) -> Table<'_> {
        let frames = self.section.bytes();
        let search = match &self.search {
            Search::Header(header) => {
                SearchTable::from_header(header.bytes()).and_then(|found| found.1)
            }
            Search::Built { code_base, words } => {
                Some(SearchTable::built(frames, *code_base, words))
            }
        };
        Table { frames, search: search.unwrap_or(SearchTable::built(frames, 0, &[])) }
    }
}
