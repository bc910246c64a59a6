//! Object files and kernel modules, which are not linked yet.
//!
//! All their sections begin at zero. A copy is made in which each has a place of its own, and from
//! there on it is read like any other file.

use std::ops::Range;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{ElfSection64, SectionHeader};
use object::{
    LittleEndian as Le, Object as _, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget,
};

use super::error::FileError;
use super::file::ElfFile;
use super::object::Object;

/// The first section's place. It is above every offset into a section, so the two are never confused.
const FIRST_PLACE: u64 = 1 << 31;

fn extent(section: &ElfSection64<'_, '_, Le>) -> Range<u64> {
    section.address()..section.address().saturating_add(section.size())
}

fn has_flag(section: &ElfSection64<'_, '_, Le>, flag: elf::SectionFlags) -> bool {
    section.elf_section_header().sh_flags(Le).contains(flag)
}

/// Where a file's sections of code are, if it is relocatable.
#[derive(Default)]
pub(crate) struct Placement(Vec<Range<u64>>);

impl Placement {
    pub fn of(file: &ElfFile) -> Self {
        if file.is_relocatable() { Self(file.code()) } else { Self::default() }
    }

    /// An offset is taken to be into the first section that is long enough, as by addr2line.
    pub fn address(&self, address_or_offset: u64) -> u64 {
        let mut places = self.0.iter().filter_map(|code| {
            code.start.checked_add(address_or_offset).filter(|place| code.contains(place))
        });
        places.next().unwrap_or(address_or_offset)
    }

    /// The address that the file itself gives to a place.
    pub fn as_stated(&self, address: u64) -> u64 {
        address - self.0.iter().find(|code| code.contains(&address)).map_or(0, |code| code.start)
    }
}

impl ElfFile {
    fn is_relocatable(&self) -> bool {
        self.object.header.e_type.get(Le) == elf::ET_REL
    }

    /// The addresses of each section of code that is not empty.
    pub fn code(&self) -> Vec<Range<u64>> {
        let Some(parsed) = self.parsed() else { return Vec::new() };
        let code = parsed.sections().filter(|section| has_flag(section, elf::SHF_EXECINSTR));
        code.map(|section| extent(&section)).filter(|code| !code.is_empty()).collect()
    }

    /// The addresses of the section with this name. It has none unless it is loaded.
    pub fn section_extent(&self, name: &str) -> Option<Range<u64>> {
        self.check_intact().ok()?;
        let parsed = self.parsed()?;
        let section = parsed.section_by_name(name)?;
        Some(if has_flag(&section, elf::SHF_ALLOC) { extent(&section) } else { 0..0 })
    }

    /// The file with its sections and symbols placed, if it is relocatable, and else as it is.
    pub fn placed(self) -> Result<Self, FileError> {
        if !self.is_relocatable() {
            return Ok(self);
        }
        let mut image = self.bytes().to_vec();
        self.place(&mut image)
            .ok_or_else(|| self.damage("ELF file", "its sections cannot be placed"))?;
        Ok(self.with_object(Object::from_image(&self.path, image)?))
    }

    fn place(&self, image: &mut [u8]) -> Option<()> {
        let parsed = self.parsed()?;
        // Objects with the same header and build ID are shared, and this one is not the original.
        entries::<FileHeader64<Le>>(image, 0, 1)?[0].e_entry.set(Le, FIRST_PLACE);

        let (offset, count) =
            (parsed.elf_header().e_shoff.get(Le), parsed.elf_section_table().len());
        let (mut places, mut next) = (vec![0; count], FIRST_PLACE);
        for (header, place) in
            entries::<SectionHeader64<Le>>(image, offset, count)?.iter_mut().zip(&mut places)
        {
            if header.sh_flags(Le).contains(elf::SHF_ALLOC) {
                *place = next;
                header.sh_addr.set(Le, next);
                // With a gap, one section's end is not the next one's start.
                next = next.checked_add(header.sh_size(Le))?.checked_add(1)?;
            }
        }

        let table = parsed.elf_symbol_table();
        let Ok(header) = parsed.elf_section_table().section(table.section()) else {
            return Some(());
        };
        let symbols = entries::<Sym64<Le>>(image, header.sh_offset(Le), table.len())?;
        for symbol in parsed.symbols() {
            let place = symbol.section_index().and_then(|section| places.get(section.0));
            let address = symbol.address().wrapping_add(*place.unwrap_or(&0));
            symbols.get_mut(symbol.index().0)?.st_value.set(Le, address);
        }
        Some(())
    }

    /// Fills in what a linker would in the section called `name`, if the file is relocatable.
    pub fn relocate(&self, name: &str, data: &mut std::borrow::Cow<'_, [u8]>) {
        let Some(parsed) = self.is_relocatable().then(|| self.parsed()).flatten() else { return };
        let Some(section) = super::file::section_named(&parsed, name) else { return };
        for (offset, relocation) in section.relocations() {
            // The other kinds describe variables.
            if let (RelocationKind::Absolute, RelocationTarget::Symbol(symbol)) =
                (relocation.kind(), relocation.target())
                && let Ok(symbol) = parsed.symbol_by_index(symbol)
                && let Some(rest) = data.to_mut().get_mut(offset as usize..)
                && let Some(field) = rest.get_mut(..usize::from(relocation.size() / 8).min(8))
            {
                let value = symbol.address().wrapping_add_signed(relocation.addend());
                field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
            }
        }
    }
}

fn entries<T: object::Pod>(image: &mut [u8], offset: u64, count: usize) -> Option<&mut [T]> {
    Some(object::slice_from_bytes_mut(image.get_mut(offset as usize..)?, count).ok()?.0)
}
