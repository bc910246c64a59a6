//! Program headers. Every address here is the file's own, without a bias.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, ProgramHeader64};

use super::Header;
use super::source::Source;

pub(crate) type Segment = ProgramHeader64<Le>;

/// A file's program headers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Segments<'a>(pub &'a [Segment]);

impl<'a> Segments<'a> {
    /// Those of the file with this `header`, which `source` has at `at`.
    pub fn read(source: &'a dyn Source, header: &Header, at: u64) -> Option<Self> {
        let count = header.e_phnum.get(Le);
        if count != 0 && usize::from(header.e_phentsize.get(Le)) != size_of::<Segment>() {
            return None;
        }
        source.array(at, count.into()).map(Self)
    }

    /// The addresses of the part of a segment that comes from the file.
    #[inline]
    pub fn range_of(segment: &Segment) -> Range<u64> {
        segment.p_vaddr.get(Le)..segment.p_vaddr.get(Le).saturating_add(segment.p_filesz.get(Le))
    }

    /// The addresses of all of it.
    #[inline]
    pub fn memory_of(segment: &Segment) -> Range<u64> {
        segment.p_vaddr.get(Le)..segment.p_vaddr.get(Le).saturating_add(segment.p_memsz.get(Le))
    }

    #[inline]
    pub fn has(segment: &Segment, permission: elf::ProgramFlags) -> bool {
        segment.p_flags.get(Le).contains(permission)
    }

    #[inline]
    pub fn of_kind(self, kind: elf::ProgramType) -> impl DoubleEndedIterator<Item = &'a Segment> {
        self.0.iter().filter(move |segment| segment.p_type.get(Le) == kind)
    }

    #[inline]
    pub fn find(self, kind: elf::ProgramType) -> Option<&'a Segment> {
        self.of_kind(kind).next()
    }

    #[inline]
    pub fn loads(self) -> impl DoubleEndedIterator<Item = &'a Segment> {
        self.of_kind(elf::PT_LOAD)
    }

    /// The loaded segment whose part from the file holds `address`, if it has `permission`.
    #[inline]
    pub fn load_at(self, address: u64, permission: elf::ProgramFlags) -> Option<&'a Segment> {
        let load = self.loads().find(|load| Self::range_of(load).contains(&address))?;
        Self::has(load, permission).then_some(load)
    }

    /// From `address` to the end of its readable segment.
    #[inline]
    pub fn readable_from(self, address: u64) -> Option<Range<u64>> {
        Some(address..Self::range_of(self.load_at(address, elf::PF_R)?).end)
    }

    /// From the first loaded byte to the last.
    pub fn extent(self) -> Range<u64> {
        hull(self.loads().map(Self::memory_of))
    }

    /// From the first executable byte to the last.
    pub fn code_range(self) -> Range<u64> {
        hull(self.loads().filter(|load| Self::has(load, elf::PF_X)).map(Self::range_of))
    }

    /// Where the byte at this `offset` of the file is loaded.
    pub fn address_of(self, offset: u64) -> Option<u64> {
        self.loads().find_map(|load| {
            let inside = offset.checked_sub(load.p_offset.get(Le))?;
            (inside < load.p_filesz.get(Le)).then(|| load.p_vaddr.get(Le).wrapping_add(inside))
        })
    }

    /// Where the ELF header is loaded. It comes along with the first segment's first page.
    pub fn header_address(self) -> Option<u64> {
        let first = self.loads().next()?;
        let offset = first.p_offset.get(Le);
        (offset < 4096).then(|| first.p_vaddr.get(Le).wrapping_sub(offset))
    }

    /// The build ID and its address, in `memory` that has the file loaded with this `bias`.
    pub fn loaded_build_id(self, memory: &dyn Source, bias: u64) -> Option<(u64, &[u8])> {
        self.of_kind(elf::PT_NOTE).find_map(|notes| {
            let (start, len) = (notes.p_vaddr.get(Le), notes.p_filesz.get(Le));
            self.load_at(start, elf::PF_R)?;
            super::build_id_in(memory, start.wrapping_add(bias), len, notes.p_align.get(Le))
        })
    }

    /// The build ID in the `file` itself.
    pub fn stored_build_id(self, file: &dyn Source) -> Option<&[u8]> {
        self.of_kind(elf::PT_NOTE).find_map(|notes| {
            let (offset, len) = (notes.p_offset.get(Le), notes.p_filesz.get(Le));
            Some(super::build_id_in(file, offset, len, notes.p_align.get(Le))?.1)
        })
    }
}

fn hull(ranges: impl Iterator<Item = Range<u64>>) -> Range<u64> {
    ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..0)
}
