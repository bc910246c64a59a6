//! Reads the headers of a file that is in this process's memory.

use object::LittleEndian as Le;
use object::elf::PF_R;

use super::access::Access;
use super::program::Program;
use crate::elf::{self, Header, Identity, Segments, Source};
use crate::sys::{self, PAGE};

/// With a build ID, its object's [`Identity`]. Without, only a digest of its headers.
pub(super) fn content(header: &Header, segments: Segments<'_>, build_id: Option<&[u8]>) -> u64 {
    match build_id {
        Some(id) => Identity::by_build_id(header, id).0,
        None => elf::header_digest(header, segments),
    }
}

/// The program headers of the file whose `header` is at `address`, and where they are.
///
/// A tool that moves them, such as BOLT or patchelf, may load them further from the header than
/// they lie in the file. The right ones say of themselves that they are loaded where they are.
#[inline(never)]
pub(super) fn find_segments<'a>(
    memory: &'a dyn Source,
    header: &Header,
    address: u64,
    access: Access,
) -> Option<(u64, Segments<'a>)> {
    /// 256 MiB.
    const MAX_PAGES: u64 = 1 << 16;
    let (program, offset) = (Program::get(), header.e_phoff.get(Le));
    if address == program.header() {
        return Some((program.image.segments.0.as_ptr() as u64, program.image.segments));
    }
    let describes_itself = |segments: Segments<'_>, table: u64| {
        let distance = segments.address_of(offset).zip(segments.header_address());
        distance.is_some_and(|(own, header)| own.wrapping_sub(header) == table - address)
    };
    let usual = address.checked_add(offset)?;
    if let Some(segments) = Segments::read(memory, header, usual)
        && describes_itself(segments, usual)
    {
        return Some((usual, segments));
    }
    let pages = if offset > size_of::<Header>() as u64 { 1..MAX_PAGES } else { 0..0 };
    let table = pages.map_while(|page| usual.checked_add(page * PAGE)).find(|&table| {
        let check = |memory: &dyn Source| {
            Some(describes_itself(Segments::read(memory, header, table)?, table))
        };
        access.with_source(check) == Some(true)
    })?;
    Some((table, Segments::read(memory, header, table)?))
}

pub(super) fn is_loaded(segments: Segments<'_>, bias: u64) -> bool {
    let readable = segments.loads().filter(|load| Segments::has(load, PF_R));
    readable.map(Segments::range_of).filter(|part| !part.is_empty()).all(|part| {
        [part.start, part.end - 1]
            .iter()
            .all(|address| sys::is_readable(address.wrapping_add(bias)))
    })
}
