//! The unwind table of a file that is not loaded here.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;

use super::elf::Elf;
use crate::cfi::{Bytes, SearchTable, Table};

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
    /// For a file that is loaded with this `bias`.
    pub fn eh_frame(file: &Arc<Elf>, bias: u64) -> Option<Self> {
        let moved = |piece: Piece| Piece(piece.0.wrapping_add(bias), piece.1);
        let by_header = || {
            let mut segments = file.parsed().elf_program_headers().iter();
            let segment = segments.find(|segment| segment.p_type(Le) == PT_GNU_EH_FRAME)?;
            let header = Piece::loaded_at(file, segment.p_vaddr(Le))?;
            let (address, Some(_)) = SearchTable::from_header(header.bytes())? else { return None };
            let section = moved(Piece::loaded_at(file, address)?);
            Some(Self { section, search: Search::Header(moved(header)) })
        };
        by_header().or_else(|| {
            let section =
                file.section(".eh_frame").ok().filter(|section| !section.data.is_empty())?;
            let section = moved(Piece::new(file, section.address, section.data));
            Some(Self::indexed(section, file.lowest_address().wrapping_add(bias)))
        })
    }

    #[cfg(feature = "remote")]
    pub fn debug_frame(file: &Elf, bias: u64) -> Option<Self> {
        let section =
            file.section(".debug_frame").ok().filter(|section| !section.data.is_empty())?;
        let translated = super::debug_frame::to_eh_frame(&section.data, bias);
        Some(Self::copied(0, translated, file.lowest_address().wrapping_add(bias)))
    }

    /// An `.eh_frame` that was at `address`, for code from `code_base` on.
    #[cfg(feature = "remote")]
    pub fn copied(address: u64, section: Vec<u8>, code_base: u64) -> Self {
        Self::indexed(Piece(address, Storage::Copied(section)), code_base)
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
