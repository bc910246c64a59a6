//! An object's unwind table, in the file's own addresses.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{PF_R, PT_GNU_EH_FRAME};

use crate::cfi::{Bytes, FdeIndex, Table};
use crate::elf::Segments;

pub(crate) enum Frames {
    /// The linker's search table and the section, both in the file.
    InFile { header: Part, section: Part },
    /// A copy of the section, with an index of our own.
    Indexed { address: u64, section: Vec<u8>, code_base: u64, index: Vec<u64> },
}

/// Some bytes of a file, and their address.
pub(crate) struct Part {
    address: u64,
    offsets: Range<usize>,
}

impl Part {
    /// From `address` to the end of its segment.
    fn at(segments: Segments<'_>, address: u64) -> Option<Self> {
        let load = segments.load_at(address, PF_R)?;
        let start = load.p_offset.get(Le).checked_add(address - load.p_vaddr.get(Le))?;
        let end = load.p_offset.get(Le).checked_add(load.p_filesz.get(Le))?;
        Some(Self { address, offsets: start as usize..end as usize })
    }

    fn in_file<'a>(&self, file: &'a [u8]) -> Bytes<'a> {
        Bytes::new(self.address, file.get(self.offsets.clone()).unwrap_or_default())
    }
}

impl Frames {
    /// `None` unless the `file` has a search table.
    pub(super) fn by_header(file: &[u8], segments: Segments<'_>) -> Option<Self> {
        let header = Part::at(segments, segments.find(PT_GNU_EH_FRAME)?.p_vaddr.get(Le))?;
        let (address, Some(_)) = FdeIndex::from_header(header.in_file(file))? else { return None };
        Some(Self::InFile { header, section: Part::at(segments, address)? })
    }

    /// For a `section` that is at `address`, and code from `code_base` on.
    pub fn indexed(address: u64, section: Vec<u8>, code_base: u64) -> Self {
        let bytes = Bytes::new(address, &section);
        let mut words = vec![0; FdeIndex::words_to_build(bytes)];
        let count = FdeIndex::build(bytes, code_base, &mut words);
        Self::Indexed { address, section, code_base, index: words[..count].to_vec() }
    }

    /// `file` is the one that [`Self::by_header`] was given.
    pub fn table<'a>(&'a self, file: &'a [u8], bias: u64) -> Table<'a> {
        match self {
            Self::InFile { header, section } => {
                let frames = section.in_file(file);
                let search =
                    FdeIndex::from_header(header.in_file(file)).and_then(|(_, search)| search);
                Table { frames, search: search.unwrap_or(FdeIndex::built(frames, 0, &[])), bias }
            }
            Self::Indexed { address, section, code_base, index } => {
                let frames = Bytes::new(*address, section);
                Table { frames, search: FdeIndex::built(frames, *code_base, index), bias }
            }
        }
    }
}

/// Adds a CIE or an FDE to an `.eh_frame` that is being made, and returns where it begins.
/// `None` if it is too long for one.
#[cfg(feature = "remote")]
pub(super) fn append_record(section: &mut Vec<u8>, record: &[u8]) -> Option<usize> {
    let start = section.len();
    section.extend(u32::try_from(record.len()).ok()?.to_le_bytes());
    section.extend(record);
    Some(start)
}
