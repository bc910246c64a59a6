//! `.debug_frame` differs from `.eh_frame` only in its entries' headers. Translating those keeps
//! the difference out of the reader, which runs in signal handlers.

use std::collections::HashMap;

use gimli::{EndianSlice, Format, LittleEndian, Reader};

use super::frames::append_record;

type Input<'a> = EndianSlice<'a, LittleEndian>;

/// The entries up to the first that is damaged.
pub(super) fn to_eh_frame(section: &[u8]) -> Vec<u8> {
    let (mut rest, mut translated) = (Input::new(section, LittleEndian), Vec::new());
    // From where a CIE was to where it is. No compiler puts one after its FDEs.
    let mut cies = HashMap::new();
    let mut next = || {
        let offset = (section.len() - Reader::len(&rest)) as u64;
        let (len, format) = rest.read_initial_length().ok()?;
        let mut entry = rest.split(len).ok()?;
        let Ok(id) = entry.read_offset(format).map(|id| id as u64) else { return Some(()) };
        let body = if id == if format == Format::Dwarf32 { u32::MAX.into() } else { u64::MAX } {
            cies.insert(offset, translated.len());
            cie(entry.slice())?
        } else {
            let (start, _) = entry.slice().split_first_chunk()?;
            // A linker leaves what it has discarded at zero.
            let Some(&cie) = cies.get(&id).filter(|_| *start != [0; 8]) else { return Some(()) };
            let back = u32::try_from(translated.len() + 4 - cie).ok()?;
            [&back.to_le_bytes(), entry.slice()].concat()
        };
        append_record(&mut translated, &body)?;
        Some(())
    };
    while next().is_some() {}
    translated
}

fn cie(entry: &[u8]) -> Option<Vec<u8>> {
    let (&version, rest) = entry.split_first()?;
    let rest = &rest[rest.iter().position(|&byte| byte == 0)? + 1..];
    // Version 4 adds the sizes of an address and a segment.
    let rest = if version >= 4 { rest.strip_prefix(&[8, 0])? } else { rest };
    Some([&[0, 0, 0, 0, version.min(3), 0], rest].concat())
}
