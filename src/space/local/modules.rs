//! Which loaded file holds an address, and whether it is the one that was there before.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::{offset_of, transmute};
use std::num::NonZeroU64;

use object::elf::PF_X;

use super::ALIASES;
use super::image::{Header, Image, Segment};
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
    /// The same for every load of the same file, where that can be told. Names its indexes.
    pub content: Option<NonZeroU64>,
    /// The address of its `link_map`, or zero.
    pub link_map: u64,
}

/// The file that holds `address`. It is taken to stay loaded while the result is used, as it must
/// if one of its frames is on a stack.
#[inline]
pub(super) fn locate(address: u64) -> Option<Loaded> {
    let program = Program::get();
    if (program.start..program.end).contains(&address) {
        return Some(Loaded { image: program.image, content: Some(NonZeroU64::MIN), link_map: 0 });
    }
    let listing = loader::find(&program, address)?;
    let record = Record::of(&program, listing)
        .filter(|record| (record.header..record.end).contains(&address))?;
    Some(Loaded {
        // SAFETY: The record describes the library that the loader lists at this address now.
        image: unsafe { Image::new(record.bias, record.segments, record.segment_count as usize) },
        content: NonZeroU64::new(record.content).filter(|_| record.serial != UNVERIFIABLE),
        link_map: listing.link_map,
    })
}

/// Like [`locate`], for an address in one of the file's executable segments. Code anywhere else
/// was generated at run time, even if into one of the file's arrays.
#[inline]
pub(super) fn locate_code(address: u64) -> Option<(Loaded, &'static Segment)> {
    let loaded = locate(address)?;
    Some((loaded, loaded.image.segment_at(address, PF_X)?))
}

/// For how long the code at `address` will stay, if it is a file's.
#[inline]
pub(super) fn tenure(address: u64) -> Option<Tenure> {
    let program = Program::get();
    if (program.start..program.end).contains(&address) {
        return program.image.segment_at(address, PF_X).map(|_| Tenure::Permanent);
    }
    let record = Record::of(&program, loader::find(&program, address)?)?;
    let code = Some(record.code_start..record.code_end).filter(|code| code.contains(&address))?;
    Some(match record.serial {
        PERMANENT => Tenure::Permanent,
        UNVERIFIABLE => Tenure::Unknown,
        serial => {
            Alias::from_serial(code, serial as u32).map_or(Tenure::Unknown, Tenure::Transient)
        }
    })
}

/// By the address of the ELF header. Losing one costs only time: its library gets a new alias.
static RECORDS: [Places; 256] = [const { [const { SeqLock::new() }; 4] }; 256];
type Places = [SeqLock<RECORD_WORDS>; 4];
const RECORD_WORDS: usize = size_of::<Record>() / 8;

/// Serial numbers that no alias has.
const PERMANENT: u64 = u64::MAX;
const UNVERIFIABLE: u64 = 0;

/// What was learnt about a library when it was first met.
#[derive(Clone, Copy)]
#[repr(C)]
struct Record {
    header: u64,
    end: u64,
    code_start: u64,
    code_end: u64,
    bias: u64,
    segments: u64,
    segment_count: u64,
    /// That of its alias, or one of the two above.
    serial: u64,
    content: u64,
    /// Where the build ID is, or zero if checking it takes more than the header's page.
    build_id_address: u64,
    /// See [`read_witness`].
    witness: [u64; 4],
}

impl Record {
    #[inline(always)]
    fn of(program: &Program, listing: Listing) -> Option<Self> {
        let places = &RECORDS[bucket(listing.header, RECORDS.len())];
        let current = Self::find(places, listing.header).filter(|found| found.is_current(listing));
        current.or_else(|| Self::renew(program, listing, places))
    }

    #[inline(always)]
    fn find(places: &Places, header: u64) -> Option<Self> {
        let words = Self::place_of(places, header)?.read()?;
        // SAFETY: A record is nothing but words.
        Some(unsafe { transmute::<[u64; RECORD_WORDS], Self>(words) })
            .filter(|record| record.header == header)
    }

    #[inline(always)]
    fn place_of(places: &Places, header: u64) -> Option<&SeqLock<RECORD_WORDS>> {
        places.iter().find(|place| place.peek_first() == header)
    }

    /// The loader gives the same answers for another library in the same place, so look at its build ID.
    #[inline(always)]
    fn is_current(&self, listing: Listing) -> bool {
        self.serial == PERMANENT
            || (self.build_id_address != 0
                && (listing.is_mapped || sys::is_readable(self.header))
                // SAFETY: The build ID lay in the header's page, which is mapped.
                && unsafe { read_witness(self.header, self.build_id_address) } == self.witness)
    }

    #[cold]
    #[inline(never)]
    fn renew(program: &Program, listing: Listing, places: &Places) -> Option<Self> {
        // SAFETY: The loader lists a library there.
        let image = unsafe { Image::at(listing.header) }?;
        let (header, code, build_id) = (listing.header, image.code_range(), image.build_id());
        let segments = image.segments.as_ptr_range();
        let is_in_first_page = |end: u64| end.wrapping_sub(header) <= PAGE;
        let build_id_address = build_id.map(|id| id.as_ptr() as u64).filter(|&id| {
            id >= header && is_in_first_page(id + 24) && is_in_first_page(segments.end as u64)
        });
        let mut record = Self {
            header,
            end: image.range().end,
            code_start: code.start,
            code_end: code.end,
            bias: image.bias,
            segments: segments.start as u64,
            segment_count: image.segments.len() as u64,
            serial: UNVERIFIABLE,
            content: content_hash(&image, build_id),
            build_id_address: build_id_address.unwrap_or(0),
            // SAFETY: The build ID lies in the header's page, which `Image::at` has probed.
            witness: build_id_address.map_or([0; 4], |id| unsafe { read_witness(header, id) }),
        };
        let likeness = |of: &Self| (of.content, of.code_start, of.code_end);
        if let Some(old) =
            Self::find(places, header).filter(|old| likeness(old) == likeness(&record))
        {
            return Some(Self { serial: old.serial, ..record });
        }

        // The cache goes with this crate's own file, which in turn keeps the C library loaded.
        let own = [&raw const RECORDS as u64, libc::getauxval as *const () as u64];
        if own.iter().any(|own| (header..record.end).contains(own))
            || header == program.vdso
            || loader::came_with_program(program, listing.link_map)
        {
            record.serial = PERMANENT;
        } else if let Some(alias) = build_id.and_then(|_| ALIASES.allocate(code)) {
            record.serial = alias.serial().into();
        }
        let arbitrary = &places[bucket(record.content ^ record.serial, places.len())];
        let place = Self::place_of(places, header).or_else(|| Self::place_of(places, 0));
        // SAFETY: A record is nothing but words.
        place
            .unwrap_or(arbitrary)
            .write(&unsafe { transmute::<Self, [u64; RECORD_WORDS]>(record) });
        Some(record)
    }
}

/// The build ID's first words, and where the section headers are, which stripping changes.
///
/// # Safety
///
/// The ELF header, and 24 bytes at `build_id`, must be readable.
#[inline]
unsafe fn read_witness(header: u64, build_id: u64) -> [u64; 4] {
    let e_shoff = header + offset_of!(Header, e_shoff) as u64;
    // SAFETY: The caller vouches for them.
    [build_id, build_id + 8, build_id + 16, e_shoff].map(|at| unsafe { machine::load(at) })
}

/// The ELF header is included because stripping changes it, and not the build ID.
#[inline(never)]
fn content_hash(image: &Image, build_id: Option<&[u8]>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (image.header().map(object::bytes_of), build_id.ok_or(image.bias)).hash(&mut hasher);
    hasher.finish()
}
