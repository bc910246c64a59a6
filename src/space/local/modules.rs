//! Which loaded file holds an address, and whether it is the one that was there before.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::ALIASES;
use super::image::{Image, Segment};
use super::loader::{self, Listing};
use super::program::Program;
use super::sys::{self, PAGE};
use crate::arch::machine;
use crate::cache::Alias;
use crate::space::Tenure;
use crate::sync::{SeqLock, bucket};

/// A file that is loaded now.
#[derive(Clone, Copy)]
pub(super) struct Loaded {
    pub image: Image,
    pub tenure: Tenure,
    /// The same for every load of the same file, where that can be told. Names its indexes.
    pub content: Option<u64>,
    /// The address of its `link_map`, or zero.
    pub link_map: u64,
}

/// The file that holds `address`. It is taken to stay loaded while the result is used, as it must
/// if one of its frames is on a stack.
#[inline]
pub(super) fn locate(address: u64) -> Option<Loaded> {
    let program = Program::get();
    if (program.start..program.end).contains(&address) {
        return Some(Loaded {
            image: program.image,
            tenure: Tenure::Permanent,
            content: Some(program.start),
            link_map: 0,
        });
    }
    locate_library(&program, address)
}

/// Like [`locate`], for an address in one of the file's executable segments. Code anywhere else
/// was generated at run time, even if into one of the file's arrays.
#[inline]
pub(super) fn locate_code(address: u64) -> Option<(Loaded, &'static Segment)> {
    let loaded = locate(address)?;
    Some((loaded, loaded.image.segment_at(address, object::elf::PF_X)?))
}

#[inline(never)]
fn locate_library(program: &Program, address: u64) -> Option<Loaded> {
    let listing = loader::find(program, address)?;
    let places = &RECORDS[bucket(listing.header, RECORDS.len())];
    let known = places
        .iter()
        .find_map(|place| Record::read(place).filter(|record| record.header == listing.header));
    let record = match known {
        Some(record) if record.is_current(listing) => record,
        _ => Record::renew(program, listing, known.as_ref(), places)?,
    };
    record.range().contains(&address).then(|| Loaded {
        // SAFETY: The record describes the library that the loader lists at this address now.
        image: unsafe { Image::new(record.bias, record.segments, record.segment_count as usize) },
        tenure: record.tenure(),
        content: Some(record.content).filter(|_| record.serial != UNVERIFIABLE),
        link_map: listing.link_map,
    })
}

/// By the address of the ELF header. Losing one costs only time: its library gets a new alias.
static RECORDS: [[SeqLock<RECORD_WORDS>; 4]; 256] = [const { [const { SeqLock::new() }; 4] }; 256];
const RECORD_WORDS: usize = 11;

/// Serial numbers that no alias has.
const PERMANENT: u64 = u64::MAX;
const UNVERIFIABLE: u64 = 0;

/// What was learnt about a library when it was first met.
#[derive(Clone, Copy)]
struct Record {
    header: u64,
    end: u64,
    bias: u64,
    segments: u64,
    segment_count: u64,
    /// That of its alias, or one of the two above.
    serial: u64,
    content: u64,
    /// Where the build ID is, or zero if checking it takes more than the header's page.
    witness_address: u64,
    /// The words that were there.
    witness: [u64; 3],
}

impl Record {
    #[inline]
    fn read(place: &SeqLock<RECORD_WORDS>) -> Option<Self> {
        let [
            header,
            end,
            bias,
            segments,
            segment_count,
            serial,
            content,
            witness_address,
            witness @ ..,
        ] = place.read()?;
        Some(Self {
            header,
            end,
            bias,
            segments,
            segment_count,
            serial,
            content,
            witness_address,
            witness,
        })
    }

    fn write(&self, place: &SeqLock<RECORD_WORDS>) -> bool {
        let Self {
            header,
            end,
            bias,
            segments,
            segment_count,
            serial,
            content,
            witness_address,
            witness: [a, b, c],
        } = *self;
        place.write(&[
            header,
            end,
            bias,
            segments,
            segment_count,
            serial,
            content,
            witness_address,
            a,
            b,
            c,
        ])
    }

    #[inline]
    fn range(&self) -> Range<u64> {
        self.header..self.end
    }

    #[inline]
    fn tenure(&self) -> Tenure {
        match self.serial {
            PERMANENT => Tenure::Permanent,
            UNVERIFIABLE => Tenure::Unknown,
            serial => Alias::from_serial(self.range(), serial as u32)
                .map_or(Tenure::Unknown, Tenure::Transient),
        }
    }

    /// The loader gives the same answers for another library in the same place, so look at its build ID.
    #[inline]
    fn is_current(&self, listing: Listing) -> bool {
        self.serial == PERMANENT
            || (self.witness_address != 0
                && (listing.is_mapped || sys::is_readable(self.header))
                // SAFETY: The words lie in the header's page, which is mapped.
                && unsafe { read_witness(self.witness_address) } == self.witness)
    }

    #[cold]
    #[inline(never)]
    fn renew(
        program: &Program,
        listing: Listing,
        old: Option<&Self>,
        places: &[SeqLock<RECORD_WORDS>; 4],
    ) -> Option<Self> {
        // SAFETY: The loader lists a library there.
        let image = unsafe { Image::at(listing.header) }?;
        let (header, end, build_id) = (listing.header, image.range().end, image.build_id());
        let segments = image.segments.as_ptr_range();
        let content = content_hash(&image, build_id);
        if let Some(old) =
            old.filter(|old| (old.content, old.end, old.bias) == (content, end, image.bias))
        {
            return Some(Self {
                segments: segments.start as u64,
                segment_count: image.segments.len() as u64,
                ..*old
            });
        }

        // The cache goes with this crate's own file, which in turn keeps the C library loaded.
        let outlives_cache = [&raw const RECORDS as u64, libc::getauxval as *const () as u64]
            .iter()
            .any(|own| (header..end).contains(own));
        let serial = if outlives_cache
            || header == program.vdso
            || loader::came_with_program(program, listing.link_map)
        {
            PERMANENT
        } else {
            build_id
                .and_then(|_| ALIASES.allocate(header..end))
                .map_or(UNVERIFIABLE, |alias| alias.serial().into())
        };
        let is_in_first_page = |end: u64| end.wrapping_sub(header) <= PAGE;
        let witness_address = build_id.map(|id| id.as_ptr() as u64).filter(|&id| {
            id >= header && is_in_first_page(id + 24) && is_in_first_page(segments.end as u64)
        });
        let record = Self {
            header,
            end,
            bias: image.bias,
            segments: segments.start as u64,
            segment_count: image.segments.len() as u64,
            serial,
            content,
            witness_address: witness_address.unwrap_or(0),
            // SAFETY: The words lie in the header's page, which `Image::at` has probed.
            witness: witness_address.map_or([0; 3], |address| unsafe { read_witness(address) }),
        };
        let holding = |header: u64| {
            places
                .iter()
                .find(|place| Self::read(place).is_some_and(|record| record.header == header))
        };
        record.write(
            holding(header)
                .or_else(|| holding(0))
                .unwrap_or(&places[bucket(content ^ serial, places.len())]),
        );
        Some(record)
    }
}

/// # Safety
///
/// The 24 bytes at `address` must be readable.
#[inline]
unsafe fn read_witness(address: u64) -> [u64; 3] {
    // SAFETY: The caller vouches for them.
    [0, 8, 16].map(|offset| unsafe { machine::load(address + offset) })
}

/// The ELF header is included because stripping changes it, and not the build ID.
#[inline(never)]
fn content_hash(image: &Image, build_id: Option<&[u8]>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (image.header().map(object::bytes_of), build_id.ok_or(image.bias)).hash(&mut hasher);
    hasher.finish()
}
