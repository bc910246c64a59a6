//! The one reader of ELF headers, for files, this process's memory and another's.
//!
//! This is safe code over bytes that may hold anything, and needs no heap.

mod dynamic;
mod identity;
mod procedures;
mod segments;
mod source;
pub(crate) mod symbols;

pub(crate) use dynamic::{dynamic_symbols, dynamic_value};
pub(crate) use identity::{BuildId, Identity, header_digest};
pub(crate) use procedures::code_end;
pub(crate) use segments::{Segment, Segments};
pub(crate) use source::{Copies, Read, Source, read_from};

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::NoteIterator;

pub(crate) type Header = FileHeader64<Le>;
pub(crate) type Section = SectionHeader64<Le>;

/// The header at `at`, if it is that of a 64-bit little-endian file.
pub(crate) fn header(source: &dyn Source, at: u64) -> Option<&Header> {
    let header: &Header = source.array(at, 1)?.first()?;
    let ident = &header.e_ident;
    let is_supported = ident.class == elf::ELFCLASS64 && ident.data == elf::ELFDATA2LSB;
    (ident.magic == elf::ELFMAG && is_supported).then_some(header)
}

/// The section headers of a file, each read when it is asked for.
#[derive(Clone, Copy)]
pub(crate) struct Sections<'a> {
    read: Read<'a>,
    offset: u64,
    count: u16,
    names: u16,
}

impl<'a> Sections<'a> {
    pub fn new(header: &Header, read: Read<'a>) -> Self {
        let (count, names) = (header.e_shnum.get(Le), header.e_shstrndx.get(Le).0);
        Self { read, offset: header.e_shoff.get(Le), count, names }
    }

    pub fn get(self, index: u32) -> Option<Section> {
        let mut bytes = [0; size_of::<Section>()];
        let offset = self.offset.checked_add(u64::from(index) * bytes.len() as u64)?;
        if index >= self.count.into() || (self.read)(offset, &mut bytes).is_err() {
            return None;
        }
        Some(*object::from_bytes(&bytes).ok()?.0)
    }

    pub fn find(self, mut is_wanted: impl FnMut(&Section) -> bool) -> Option<Section> {
        (0..self.count.into()).map_while(|index| self.get(index)).find(|section| is_wanted(section))
    }

    /// `name` ends with its NUL, and has at most 32 bytes.
    pub fn named(self, name: &[u8]) -> Option<Section> {
        let (names, mut buffer) = (self.get(self.names.into())?.sh_offset.get(Le), [0; 32]);
        let found = &mut buffer[..name.len()];
        self.find(|section| {
            let offset = names.wrapping_add(section.sh_name.get(Le).into());
            (self.read)(offset, found).is_ok() && found == name
        })
    }
}

/// The build ID among the notes in `at..at + len`, and where it is.
pub(crate) fn build_id_in(
    source: &dyn Source,
    at: u64,
    len: u64,
    align: u64,
) -> Option<(u64, &[u8])> {
    /// Linkers put it among the first notes.
    const MAX_LEN: u64 = 2048;
    let bytes = source.bytes(at, len.min(MAX_LEN))?;
    let id = NoteIterator::<Header>::new(Le, align, bytes)
        .ok()?
        .map_while(Result::ok)
        .find(|note| note.n_type(Le) == elf::NT_GNU_BUILD_ID && note.name() == elf::ELF_NOTE_GNU)?
        .desc();
    let offset = id.as_ptr().addr().wrapping_sub(bytes.as_ptr().addr()) as u64;
    (!id.is_empty()).then_some((at.wrapping_add(offset), id))
}

/// What a section of `stored` bytes may inflate to. Real ones grow less than twentyfold.
pub(crate) fn inflation_limit(stored: usize) -> u64 {
    (stored as u64).saturating_mul(256).clamp(16 << 20, 4 << 30)
}
