//! Hides the debug information of functions that the linker discarded.
//!
//! A linker leaves it in place, with its addresses at or near zero. A large function then seems to
//! reach over the live code, and addr2line would let it answer. So addresses are changed as they
//! are read: one that lies below all code becomes DWARF's tombstone, which gimli skips.
//!
//! That will not do for a zero in `.debug_info`, which is also the base of a unit's list of ranges.
//! Instead, every address is lowered by [`SHIFT`], and so is each query. Ranges come out right from
//! the lowered base, while one that begins there wraps around and is ignored.
//!
//! gold alone keeps each function's offset into its discarded section, which can pass for an address
//! of code. Its answers are checked against the symbols.

use gimli::{EndianSlice, LittleEndian, Relocate, RelocateReader, SectionId};

use crate::objects::ElfFile;

pub(super) type Reader<'a> = RelocateReader<EndianSlice<'a, LittleEndian>, Addresses<'a>>;

const TOMBSTONE: u64 = u64::MAX;
/// The least that does not make a tombstone of zero: -1 and -2 both are.
const SHIFT: u64 = 3;

pub(super) fn is_linked_by_gold(file: &ElfFile) -> bool {
    file.has_section(".note.gnu.gold-version")
}

/// The lowest address of a file's code.
#[derive(Clone, Copy, Debug)]
pub(super) struct CodeStart(u32);

impl CodeStart {
    pub fn of(file: &ElfFile) -> Self {
        let lowest = file.code().iter().map(|code| code.start).min();
        Self(lowest.unwrap_or(0).try_into().unwrap_or(u32::MAX))
    }

    /// Firmware can have code at zero, and then nothing tells what was discarded.
    fn hides_any(self) -> bool {
        u64::from(self.0) > SHIFT
    }

    /// Whether an address, as the file has it, can be one of code.
    pub fn admits(self, address: u64) -> bool {
        address >= self.0.into()
    }

    /// An address of the file as the readers have it.
    pub fn lowered(self, address: u64) -> u64 {
        // addr2line adds one to the address.
        address.min(u64::MAX - 1).saturating_sub(if self.hides_any() { SHIFT } else { 0 })
    }

    pub fn reader(self, section: SectionId, bytes: &[u8]) -> Reader<'_> {
        let addresses = match section {
            _ if !self.hides_any() => Addresses::AsWritten,
            SectionId::DebugAranges => Addresses::AsWritten,
            SectionId::DebugInfo => Addresses::OrBases(self),
            SectionId::DebugRanges => Addresses::AfterMarkers(self, bytes),
            _ => Addresses::OfCode(self),
        };
        Reader::new(EndianSlice::new(bytes, LittleEndian), addresses)
    }
}

/// What the words are that gimli reads as addresses in a section.
#[derive(Clone, Copy, Debug)]
pub(super) enum Addresses<'a> {
    AsWritten,
    OfCode(CodeStart),
    /// The same, but zero may be a base.
    OrBases(CodeStart),
    /// Offsets from a base, except that a new base follows a word of all ones.
    AfterMarkers(CodeStart, &'a [u8]),
}

impl Relocate for Addresses<'_> {
    fn relocate_address(&self, offset: usize, value: u64) -> gimli::Result<u64> {
        let follows_marker = |section: &[u8]| {
            section.get(..offset).is_some_and(|before| before.ends_with(&[0xff; 8]))
        };
        Ok(match *self {
            Self::AsWritten => value,
            Self::AfterMarkers(_, section) if !follows_marker(section) => value,
            Self::OrBases(_) if value == 0 => value.wrapping_sub(SHIFT),
            Self::OfCode(code) | Self::OrBases(code) | Self::AfterMarkers(code, _) => {
                if code.admits(value) && value < TOMBSTONE - 1 { value - SHIFT } else { TOMBSTONE }
            }
        })
    }

    fn relocate_offset(&self, _: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}
