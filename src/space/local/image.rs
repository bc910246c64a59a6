//! An ELF file as it is loaded in this process.

use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::NoteIterator;
use object::{LittleEndian as Le, Pod};

use super::sys::{self, PAGE};
use crate::cfi::Bytes;

pub(super) type Header = FileHeader64<Le>;
pub(super) type Segment = ProgramHeader64<Le>;

/// A loaded file. Only its program headers are trusted, as the loader trusted them: every other
/// address in it is checked against them.
#[derive(Clone, Copy)]
pub(super) struct Image {
    /// What is added to an address in the file to give its address in memory.
    pub bias: u64,
    /// Really as long as the file stays loaded, which is the maker's promise.
    pub segments: &'static [Segment],
}

impl Image {
    /// # Safety
    ///
    /// These must be the program headers of a file that is loaded with this bias, and stays so
    /// while the image or anything borrowed from it is used.
    #[inline]
    pub unsafe fn new(bias: u64, segments: u64, count: usize) -> Self {
        // SAFETY: The caller vouches for them.
        let segments = unsafe { std::slice::from_raw_parts(segments as *const Segment, count) };
        Self { bias, segments }
    }

    /// The image whose ELF header is at `address`, or `None` if none is there.
    ///
    /// # Safety
    ///
    /// If a header is there, its file must be loaded, and stay so as for [`Self::new`].
    pub unsafe fn at(address: u64) -> Option<Self> {
        if !address.is_multiple_of(PAGE) || !sys::is_readable(address) {
            return None;
        }
        // SAFETY: The page is readable, and any bytes are a valid header.
        let header = unsafe { &*(address as *const Header) };
        let (offset, count) = (header.e_phoff.get(Le), usize::from(header.e_phnum.get(Le)));
        let is_elf = header.e_ident.magic == elf::ELFMAG
            && usize::from(header.e_phentsize.get(Le)) == size_of::<Segment>();
        let table = address.checked_add(offset).filter(|table| is_elf && table % 8 == 0)?;
        let table_end = table.checked_add((count * size_of::<Segment>()) as u64)?;
        let mut later_pages =
            ((table & !(PAGE - 1)).max(address + PAGE)..table_end).step_by(PAGE as usize);
        if !later_pages.all(sys::is_readable) {
            return None;
        }
        // SAFETY: The table is readable and aligned. Nothing is read through the bias until it is right.
        let mut image = unsafe { Self::new(0, table, count) };
        image.bias = address.wrapping_sub(image.header_address()?);
        // A tool that moves the table may leave other bytes at its file offset in memory.
        let maps_table = |load: &Segment| {
            table.wrapping_sub(image.range_of(load).start)
                == offset.wrapping_sub(load.p_offset.get(Le))
                && image.range_of(load).contains(&table)
        };
        image.loads().any(maps_table).then_some(image)
    }

    #[inline]
    pub fn find(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.p_type.get(Le) == kind)
    }

    #[inline]
    pub fn loads(&self) -> impl Iterator<Item = &'static Segment> + use<> {
        self.segments.iter().filter(|segment| segment.p_type.get(Le) == elf::PT_LOAD)
    }

    /// The addresses of the part of a segment that comes from the file.
    #[inline]
    pub fn range_of(&self, segment: &Segment) -> Range<u64> {
        let start = self.bias.wrapping_add(segment.p_vaddr.get(Le));
        start..start.saturating_add(segment.p_filesz.get(Le))
    }

    /// From the first loaded byte to the last.
    pub fn range(&self) -> Range<u64> {
        let end = |load: &Segment| self.range_of(load).start.saturating_add(load.p_memsz.get(Le));
        self.loads().map(|load| self.range_of(load).start).min().unwrap_or(0)
            ..self.loads().map(end).max().unwrap_or(0)
    }

    /// From the first executable byte to the last.
    pub fn code_range(&self) -> Range<u64> {
        let code = self.loads().filter(|load| load.p_flags.get(Le).contains(elf::PF_X));
        let ranges = code.map(|load| self.range_of(load));
        ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..0)
    }

    pub fn header_address(&self) -> Option<u64> {
        let first = self.loads().next().filter(|load| load.p_offset.get(Le) < PAGE)?;
        Some(self.range_of(first).start.wrapping_sub(first.p_offset.get(Le)))
    }

    /// The loaded segment that holds `address`, if it has `permission`.
    #[inline]
    pub fn segment_at(
        &self,
        address: u64,
        permission: elf::ProgramFlags,
    ) -> Option<&'static Segment> {
        self.loads()
            .find(|load| self.range_of(load).contains(&address))
            .filter(|load| load.p_flags.get(Le).contains(permission))
    }

    /// The bytes from `address` to the end of its segment.
    #[inline]
    pub fn bytes_from(&self, address: u64) -> Option<Bytes<'static>> {
        let end = self.range_of(self.segment_at(address, elf::PF_R)?).end;
        // SAFETY: They are part of a readable segment of a file that stays loaded. Callers look
        // only at headers and tables, which nothing writes once the file is loaded.
        let data =
            unsafe { std::slice::from_raw_parts(address as *const u8, (end - address) as usize) };
        Some(Bytes::new(address, data))
    }

    /// The contents of a segment that lies inside a loaded one.
    #[inline]
    pub fn contents(&self, segment: &Segment) -> Option<Bytes<'static>> {
        let Range { start, end } = self.range_of(segment);
        Some(Bytes::new(start, self.bytes_from(start)?.data().get(..(end - start) as usize)?))
    }

    /// As many `T` as fit between `address` and the end of its segment.
    pub fn array_from<T: Pod>(&self, address: u64) -> Option<&'static [T]> {
        let data = self.bytes_from(address)?.data();
        Some(object::slice_from_bytes(data, data.len() / size_of::<T>()).ok()?.0)
    }

    pub fn header(&self) -> Option<&'static Header> {
        self.array_from(self.header_address()?)?.first()
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        self.segments.iter().filter(|segment| segment.p_type.get(Le) == elf::PT_NOTE).find_map(
            |segment| {
                let notes = NoteIterator::<Header>::new(
                    Le,
                    segment.p_align.get(Le),
                    self.contents(segment)?.data(),
                )
                .ok()?;
                let is_build_id = |note: &object::read::elf::Note<'_, Header>| {
                    note.n_type(Le) == elf::NT_GNU_BUILD_ID && note.name() == elf::ELF_NOTE_GNU
                };
                notes
                    .map_while(Result::ok)
                    .find(is_build_id)
                    .map(|note| note.desc())
                    .filter(|id| !id.is_empty())
            },
        )
    }

    /// The value of an entry in the dynamic section.
    pub fn dynamic(&self, tag: elf::DynamicTag) -> Option<u64> {
        let data = self.contents(self.find(elf::PT_DYNAMIC)?)?.data();
        let entries: &[Dyn64<Le>] =
            object::slice_from_bytes(data, data.len() / size_of::<Dyn64<Le>>()).ok()?.0;
        let mut entries = entries.iter().take_while(|entry| entry.d_tag.get(Le) != elf::DT_NULL);
        Some(entries.find(|entry| entry.d_tag.get(Le) == tag)?.d_val.get(Le))
    }

    /// An address in the dynamic section. glibc relocates those in place; musl and the vDSO do not.
    pub fn dynamic_address(&self, tag: elf::DynamicTag) -> Option<u64> {
        let address = self.dynamic(tag)?;
        Some(if self.range().contains(&address) {
            address
        } else {
            address.wrapping_add(self.bias)
        })
    }
}
