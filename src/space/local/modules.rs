//! Which module holds an address, and whether it is the one that was there before.

use std::mem::{offset_of, transmute};
use std::ops::Range;

use super::access::{Access, load_words};
use super::headers::{content, find_segments, is_loaded};
use super::image::Image;
use super::link_maps;
use super::loader::{self, Listing};
use super::memory::Memory;
use super::program::Program;
use crate::cache::Alias;
use crate::cache::local::ALIASES;
use crate::elf::{self, BuildId, Header, Segments, Source};
use crate::space::Permanence;
use crate::sync::{SeqLock, bucket};
use crate::sys::{self, GrowingTable, PAGE, Zeroable};

/// A module of this process: all that was learnt when it was first met. It is plain words, so it
/// can be had without touching the module's memory.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct LoadedModule {
    /// The address of its ELF header, by which it is filed.
    pub header: u64,
    /// The address of the build ID, or zero.
    build_id: u64,
    /// See [`Self::read_witness`].
    witness: u64,
    /// That of its alias, or one of the two below.
    serial: u64,
    code_start: u64,
    code_end: u64,
    start: u64,
    end: u64,
    pub bias: u64,
    segments: u64,
    segment_count: u32,
    build_id_len: u32,
    /// See [`content`].
    pub content: u64,
    /// Without a build ID, the identity of the file that it was last shown to have, or zero.
    pub file_identity: u64,
    /// The address of its `link_map`, or zero.
    pub link_map: u64,
}

/// Serial numbers that no alias has.
const PERMANENT: u64 = u64::MAX;
const UNVERIFIABLE: u64 = 0;

/// Losing a module costs only time: it gets a new alias.
static KNOWN: GrowingTable<SeqLock<WORDS>, 64> = GrowingTable::new();
const WORDS: usize = size_of::<LoadedModule>() / 8;

// SAFETY: It is nothing but atomic numbers.
unsafe impl Zeroable for SeqLock<WORDS> {}

/// The module that holds `address`.
#[inline(always)]
pub(super) fn locate(address: u64, access: Access) -> Option<LoadedModule> {
    let mut module = LoadedModule::default();
    module.locate(address, access).then_some(module)
}

#[inline(never)]
fn listing_for(address: u64, access: Access) -> Option<Listing> {
    let program = Program::get();
    if program.holds(address) {
        return Some(Listing { header: program.header(), link_map: 0, is_mapped: true });
    }
    loader::find(&program, address, access)
}

/// The module that holds `address`, if it can be read in place.
#[inline]
pub(super) fn locate_image(address: u64, access: Access) -> Option<Image> {
    let program = Program::get();
    if program.holds(address) {
        return Some(program.image);
    }
    let mut module = LoadedModule::default();
    let is_in_place = module.locate(address, access) && module.access(access) == Access::InPlace;
    // SAFETY: That access is only for a module that stays loaded.
    is_in_place.then(|| unsafe { module.image() })
}

/// Like [`permanence`], for a module that has been met before. Each walk asks this of each library
/// that can be unloaded, so it reads only the first of the module's words.
#[inline(always)]
pub(super) fn known_permanence(address: u64, access: Access) -> Option<Permanence> {
    let program = Program::get();
    if program.holds(address) {
        return program.image.code_at(address).map(|_| Permanence::Permanent);
    }
    let listing = loader::find(&program, address, access)?;
    let [header, build_id, witness, serial, code_start, code_end] =
        slot_for(listing.header)?.read_first()?;
    let known = LoadedModule {
        header,
        build_id,
        witness,
        serial,
        code_start,
        code_end,
        ..Default::default()
    };
    if known.is_current(listing, access) { known.permanence(address, access) } else { None }
}

/// For how long the code at `address` will stay, if it is a file's.
#[inline(always)]
pub(super) fn permanence(address: u64, access: Access) -> Option<Permanence> {
    let program = Program::get();
    if program.holds(address) {
        return program.image.code_at(address).map(|_| Permanence::Permanent);
    }
    let mut module = LoadedModule::default();
    if module.locate(address, access) { module.permanence(address, access) } else { None }
}

#[inline(always)]
fn slot_for(header: u64) -> Option<&'static SeqLock<WORDS>> {
    KNOWN.find_quickly(header, |slot| slot.peek_first() == header)
}

/// Enough of a module to tell later whether it has gone.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint {
    header: u64,
    content: u64,
    file_identity: u64,
}

impl Fingerprint {
    /// A successor in the same place shows only once somebody has looked that up.
    #[inline(never)]
    pub fn may_be_loaded(self) -> bool {
        let Some((start, latest)) = LoadedModule::fingerprint_at(self.header) else { return false };
        latest == self
            && listing_for(start, Access::Copied)
                .is_some_and(|listing| listing.header == self.header)
    }
}

impl LoadedModule {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            header: self.header,
            content: self.content,
            file_identity: self.file_identity,
        }
    }

    #[inline(never)]
    fn fingerprint_at(header: u64) -> Option<(u64, Fingerprint)> {
        let mut module = Self::default();
        module.restore(header).then(|| (module.start, module.fingerprint()))
    }

    /// From its first byte to its last.
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    /// From its first executable byte to its last.
    pub fn code(&self) -> Range<u64> {
        self.code_start..self.code_end
    }

    pub fn is_permanent(&self) -> bool {
        self.serial == PERMANENT
    }

    pub fn is_program(&self) -> bool {
        self.header == Program::get().header()
    }

    pub fn has_build_id(&self) -> bool {
        self.build_id != 0
    }

    pub fn build_id<'a>(&self, memory: &'a dyn Source) -> Option<&'a [u8]> {
        if self.has_build_id() {
            memory.bytes(self.build_id, self.build_id_len.into())
        } else {
            None
        }
    }

    /// It is empty if there is none that fits, and `None` if the module has gone.
    pub fn read_build_id(&self, access: Access) -> Option<BuildId> {
        let mut id = BuildId::from([0; 64]);
        id.truncate(if self.build_id_len as usize > id.capacity() {
            0
        } else {
            self.build_id_len as usize
        });
        if self.access(access) == Access::Copied {
            sys::copy_memory(self.build_id, &mut id).ok()?;
        } else if self.has_build_id() {
            // SAFETY: It lies in a readable segment of a module that stays loaded.
            unsafe { id.as_mut_ptr().copy_from(self.build_id as *const u8, id.len()) };
        }
        Some(id)
    }

    pub fn segments<'a>(&self, memory: &'a dyn Source) -> Option<Segments<'a>> {
        memory.array(self.segments, self.segment_count.into()).map(Segments)
    }

    /// What cannot be unloaded can always be read in place.
    pub fn access(&self, otherwise: Access) -> Access {
        if self.is_permanent() { Access::InPlace } else { otherwise }
    }

    /// # Safety
    ///
    /// The module must stay loaded while the result is used.
    #[inline]
    pub unsafe fn image(&self) -> Image {
        // SAFETY: `describe` has checked the headers, and the caller vouches for the rest.
        unsafe { Image::new(self.bias, self.segments, self.segment_count as usize) }
    }

    /// Whether all that has been copied from it since it was located is its own.
    #[inline(never)]
    pub fn is_still_loaded(&self, access: Access) -> bool {
        self.access(access) == Access::InPlace
            || locate(self.start, access).is_some_and(|now| {
                (now.header, now.content, now.link_map)
                    == (self.header, self.content, self.link_map)
            })
    }

    /// Stores it, for the next look-up.
    #[inline(never)]
    pub fn remember(&self) {
        let with_header = |header: u64| {
            move |_, slot: &'static SeqLock<WORDS>| (slot.peek_first() == header).then_some(slot)
        };
        let victim = bucket(self.content ^ self.serial, 4);
        let slot = KNOWN
            .find(self.header, with_header(self.header))
            .or_else(|| KNOWN.find_or_grow(self.header, with_header(0)))
            .or_else(|| {
                KNOWN.find(self.header, |number, slot| (number % 4 == victim).then_some(slot))
            });
        if let Some(slot) = slot {
            // SAFETY: It is nothing but numbers, without padding.
            slot.write(unsafe { transmute::<&Self, &[u64; WORDS]>(self) });
        }
    }

    /// Becomes the module that holds `address`, if there is one. This and what it calls work in
    /// place, since copies would take much of the stack that a walk may use.
    #[inline(never)]
    pub fn locate(&mut self, address: u64, access: Access) -> bool {
        let Some(listing) = listing_for(address, access) else { return false };
        let is_current = self.restore(listing.header) && self.is_current(listing, access);
        if is_current && !self.is_permanent() {
            self.link_map = listing.link_map;
        }
        (is_current || self.renew(listing, access).is_some()) && self.range().contains(&address)
    }

    /// The loader gives the same answers for another library in the same place.
    #[inline(always)]
    fn is_current(&self, listing: Listing, access: Access) -> bool {
        let witness = || Self::read_witness(self.header, self.build_id, listing.is_mapped, access);
        self.header == listing.header && (self.is_permanent() || witness() == Some(self.witness))
    }

    #[inline(always)]
    fn permanence(&self, address: u64, access: Access) -> Option<Permanence> {
        self.code().contains(&address).then(|| match self.serial {
            PERMANENT => Permanence::Permanent,
            // It may go before its table is read, and that answer must not be cached.
            _ if access == Access::Copied => Permanence::Unknown,
            UNVERIFIABLE => Permanence::Unknown,
            serial => Alias::from_serial(self.code(), serial as u32)
                .map_or(Permanence::Unknown, Permanence::Transient),
        })
    }

    /// Becomes what was last stored for this `header`.
    #[inline(never)]
    fn restore(&mut self, header: u64) -> bool {
        // SAFETY: Any words are valid.
        let words = slot_for(header)
            .and_then(SeqLock::read)
            .map(|words| unsafe { transmute::<[u64; WORDS], Self>(words) });
        *self = words.unwrap_or_default();
        self.header == header && header != 0
    }

    /// A hash of the build ID's first words, and of where the section headers are, which stripping
    /// changes. `is_mapped` says that the header's page is.
    #[inline(always)]
    fn read_witness(header: u64, build_id: u64, is_mapped: bool, access: Access) -> Option<u64> {
        let e_shoff = header + offset_of!(Header, e_shoff) as u64;
        let is_in_first_page = build_id.wrapping_sub(header) <= PAGE - 24;
        let ([sections], id) = if access == Access::InPlace && is_mapped && is_in_first_page {
            // SAFETY: The words lie in the header's page, whose module stays loaded.
            unsafe { (load_words(e_shoff), load_words(build_id)) }
        } else {
            Self::read_witness_with_checks(e_shoff, build_id, access)?
        };
        let [first, second, third]: [u64; 3] = id;
        let mix = |hash: u64, word: u64| {
            (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        Some(mix(mix(0, first), second) ^ mix(mix(1, third), sections))
    }

    #[cold]
    #[inline(never)]
    fn read_witness_with_checks(
        e_shoff: u64,
        build_id: u64,
        access: Access,
    ) -> Option<([u64; 1], [u64; 3])> {
        if build_id == 0 {
            return None;
        }
        let memory = Memory::default();
        Some((access.read_words(&memory, e_shoff)?, access.read_words(&memory, build_id)?))
    }

    /// Call this on what [`Self::restore`] has left.
    #[cold]
    #[inline(never)]
    fn renew(&mut self, listing: Listing, access: Access) -> Option<()> {
        let likeness = |of: &Self| (of.header, of.content, of.witness, of.code_start, of.code_end);
        let (old, is_permanent) = (likeness(self), came_with_program(listing));
        let access = if is_permanent { Access::InPlace } else { access };
        access.with_source(|memory| self.describe(listing, memory, access))?;
        self.witness = Self::read_witness(self.header, self.build_id, true, access).unwrap_or(0);
        if access == Access::Copied && !self.is_in_memory() {
            return None;
        }
        if likeness(self) == old {
            return Some(());
        }

        // The cache goes with this crate's own file, which in turn keeps the C library loaded.
        let own = [&raw const KNOWN as u64, libc::getauxval as *const () as u64];
        (self.serial, self.file_identity) = (UNVERIFIABLE, 0);
        if is_permanent || own.iter().any(|own| self.range().contains(own)) {
            self.serial = PERMANENT;
        } else if self.has_build_id()
            && let Some(alias) = ALIASES.allocate(self.code())
        {
            self.serial = alias.serial().into();
        }
        self.remember();
        Some(())
    }

    /// Sets all that its headers say.
    #[inline(never)]
    fn describe(&mut self, listing: Listing, memory: &dyn Source, access: Access) -> Option<()> {
        let header = elf::header(memory, listing.header)?;
        let (table, segments) = find_segments(memory, header, listing.header, access)?;
        let bias = listing.header.wrapping_sub(segments.header_address()?);
        // Without the loader's word for it, this may be a file that has only been read or mapped.
        if listing.link_map == 0 && !listing.is_mapped && !is_loaded(segments, bias) {
            return None;
        }
        let (extent, code) = (segments.extent(), segments.code_range());
        (self.header, self.link_map, self.bias) = (listing.header, listing.link_map, bias);
        (self.start, self.end) = (extent.start.wrapping_add(bias), extent.end.wrapping_add(bias));
        (self.code_start, self.code_end) =
            (code.start.wrapping_add(bias), code.end.wrapping_add(bias));
        (self.segments, self.segment_count) = (table, segments.0.len() as u32);
        let build_id = segments.loaded_build_id(memory, bias);
        (self.build_id, self.build_id_len) =
            build_id.map_or((0, 0), |(address, id)| (address, id.len() as u32));
        self.content = content(header, segments, build_id.map(|(_, id)| id));
        Some(())
    }

    /// Between two copies, another library may have taken the place of this one.
    #[inline(never)]
    fn is_in_memory(&self) -> bool {
        let read = |memory: &dyn Source| {
            Some(content(
                elf::header(memory, self.header)?,
                self.segments(memory)?,
                self.build_id(memory),
            ))
        };
        Access::Copied.with_source(read) == Some(self.content)
    }
}

#[inline(never)]
fn came_with_program(listing: Listing) -> bool {
    let program = Program::get();
    listing.header == program.header()
        || listing.header == program.vdso
        || link_maps::came_with_program(&program, listing.link_map)
}
