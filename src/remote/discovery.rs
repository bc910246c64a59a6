//! Reads the headers of a process's mapped files, and so finds its modules.

use std::collections::BTreeMap;
use std::ops::Range;

use object::LittleEndian as Le;

use super::placement::{self, Placement};
use super::{AddressSpace, RemoteModule};
use crate::elf::{self, Copies, Header, Identity, Segment, Segments};
use crate::error::Error;
use crate::mappings::Mapping;
use crate::objects::ElfFile;

/// Room for a file's headers and notes.
const HEADERS_LEN: usize = 16 << 10;

/// A module, before anything has been said of how to reach its file.
pub(super) struct Found<'a> {
    /// One of its mappings.
    pub mapping: &'a Mapping<'a>,
    pub bias: u64,
    pub ranges: Vec<Range<u64>>,
    /// Its program headers, if the process's memory has them.
    pub segments: Option<Vec<Segment>>,
    /// As in the process's memory.
    pub build_id: Option<Vec<u8>>,
    pub identity: Option<Identity>,
}

struct Headers {
    header: Header,
    segments: Vec<Segment>,
    are_from_memory: bool,
}

/// `open` gives the file of some mappings, for when the process's memory lacks its headers.
pub(super) fn modules<'a>(
    mappings: &'a [Mapping<'a>],
    space: &impl AddressSpace,
    open: impl Fn(&[&Mapping<'_>]) -> Result<ElfFile, crate::objects::FileError>,
) -> Vec<Found<'a>> {
    let mut by_file = BTreeMap::<_, Vec<&Mapping<'_>>>::new();
    for mapping in mappings {
        by_file.entry((mapping.path, mapping.inode, mapping.is_deleted)).or_default().push(mapping);
    }
    let (mut files, mut candidates, mut found) = (Vec::new(), Vec::new(), Vec::new());
    for mappings in by_file.values() {
        let headers = match Headers::in_memory(mappings, space) {
            Ok(Some(headers)) => headers,
            Ok(None) => continue,
            Err(_) => match open(mappings) {
                Ok(file) => Headers {
                    header: *file.header(),
                    segments: file.segments().0.into(),
                    are_from_memory: false,
                },
                Err(error) if error.kind() == crate::objects::FileErrorKind::Unsupported => {
                    continue;
                }
                Err(_) => {
                    found.extend(without_headers(mappings));
                    continue;
                }
            },
        };
        let has_header = |address: u64| {
            let mut bytes = [0; size_of::<Header>()];
            space.read(address, &mut bytes).is_ok() && bytes == object::bytes_of(&headers.header)
        };
        candidates.extend(placement::candidates(
            files.len(),
            Segments(&headers.segments),
            mappings,
            has_header,
        ));
        files.push((mappings, headers));
    }
    let mut buffer = vec![0; HEADERS_LEN];
    for Placement { file, bias, ranges, voters, .. } in placement::choose(candidates) {
        let (mappings, headers) = &files[file];
        let read = |address: u64, buffer: &mut [u8]| space.read(address, buffer);
        let memory = Copies::new(&mut buffer, &read);
        let build_id = Segments(&headers.segments).loaded_build_id(&memory, bias).map(|(_, id)| id);
        found.push(Found {
            mapping: mappings
                .iter()
                .find(|mapping| mapping.range == voters[0])
                .unwrap_or(&mappings[0]),
            bias,
            ranges,
            segments: (headers.are_from_memory || build_id.is_some())
                .then(|| headers.segments.clone()),
            build_id: build_id.map(Vec::from),
            identity: build_id.map(|id| Identity::by_build_id(&headers.header, id)),
        });
    }
    found
}

impl Headers {
    /// `Ok(None)` if it is not an ELF file.
    fn in_memory(
        mappings: &[&Mapping<'_>],
        space: &impl AddressSpace,
    ) -> Result<Option<Self>, Error> {
        // By the file's offsets: a post-link optimiser moves the program headers far into it.
        let read = |offset: u64, buffer: &mut [u8]| {
            let is_read = mappings.iter().any(|mapping| {
                let address = offset
                    .checked_sub(mapping.offset)
                    .and_then(|inside| mapping.range.start.checked_add(inside));
                address.is_some_and(|address| {
                    mapping.range.contains(&address) && space.read(address, buffer).is_ok()
                })
            });
            if is_read { Ok(()) } else { Err(Error::UnreadableMemory(offset)) }
        };
        let mut start = [0; size_of::<Header>()];
        read(0, &mut start)?;
        let start = &&start[..];
        let Some(header) = elf::header(start, 0) else { return Ok(None) };
        let (offset, mut buffer) = (header.e_phoff.get(Le), vec![0; HEADERS_LEN]);
        let file = Copies::new(&mut buffer, &read);
        let segments =
            Segments::read(&file, header, offset).ok_or(Error::UnreadableMemory(offset))?;
        Ok(Some(Self { header: *header, segments: segments.0.into(), are_from_memory: true }))
    }
}

/// A core may lack the headers of a file that is missing too. Its frames can still say which it is.
fn without_headers<'a>(mappings: &[&'a Mapping<'a>]) -> Option<Found<'a>> {
    let first = mappings.iter().position(|mapping| mapping.offset == 0)?;
    let ranges = mappings[first..].iter().map(|mapping| mapping.range.clone()).collect();
    let mapping = mappings[first];
    Some(Found {
        mapping,
        bias: mapping.range.start,
        ranges,
        segments: None,
        build_id: None,
        identity: None,
    })
}

/// The module whose image, section headers and all, is in memory at `start`.
pub(super) fn vdso(start: u64, space: &impl AddressSpace) -> Option<RemoteModule> {
    const MAX_LEN: u64 = 1 << 20;
    let mut bytes = [0; size_of::<Header>()];
    space.read(start, &mut bytes).ok()?;
    let header = *elf::header(&&bytes[..], 0)?;
    let sections = u64::from(header.e_shnum.get(Le)) * size_of::<elf::Section>() as u64;
    let mut image = vec![
        0;
        header.e_shoff.get(Le).checked_add(sections).filter(|&len| len < MAX_LEN)?
            as usize
    ];
    space.read(start, &mut image).ok()?;
    RemoteModule::from_image("[vdso]", start, image).ok()
}
