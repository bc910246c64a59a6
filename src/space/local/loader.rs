//! Asking the dynamic loader which library holds an address, without its lock.

use std::ffi::{c_int, c_void};

use object::LittleEndian as Le;
use object::elf::ELFMAG;

use super::access::Access;
use super::damaged_heap::DamagedHeap;
use super::link_maps::{self, LinkMap};
use super::memory::Memory;
use super::program::Program;
use crate::arch::machine;
use crate::elf::{self, Segments, Source};
use crate::sys::{self, PAGE};

/// A search for an ELF header covers 256 MiB.
const MAX_PAGES_SEARCHED: usize = 1 << 16;

/// A library that may hold some address.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    /// Where its ELF header should be.
    pub header: u64,
    /// The address of its `link_map`, or zero if that is not known.
    pub link_map: u64,
    /// Whether the header's page was mapped just now.
    pub is_mapped: bool,
}

/// glibc's `struct dl_find_object`.
#[derive(Default)]
#[repr(C)]
struct FoundObject {
    flags: u64,
    map_start: u64,
    map_end: u64,
    link_map: u64,
    eh_frame: u64,
    reserved: [u64; 7],
}

/// The library that the loader has at `address`.
#[inline(always)]
pub(super) fn find(program: &Program, address: u64, access: Access) -> Option<Listing> {
    /// The vDSO's code is a few pages.
    const VDSO_REACH: u64 = 64 << 10;
    let listed = match machine::dl_find_object() {
        0 => search(program, address, access),
        _ if DamagedHeap::is_marked() => search(program, address, access),
        function => ask_glibc(function, program, address),
    };
    // A static program need not list the vDSO.
    if listed.is_none() && program.vdso != 0 && address.wrapping_sub(program.vdso) < VDSO_REACH {
        return Some(Listing { header: program.vdso, link_map: 0, is_mapped: true });
    }
    listed
}

#[inline(always)]
fn ask_glibc(function: usize, program: &Program, address: u64) -> Option<Listing> {
    type Find = unsafe extern "C" fn(*mut c_void, *mut FoundObject) -> c_int;
    let mut found = FoundObject::default();
    // SAFETY: That is the signature of `_dl_find_object`. glibc documents it as signal-safe.
    if unsafe { std::mem::transmute::<usize, Find>(function)(address as *mut c_void, &mut found) }
        != 0
    {
        return None;
    }
    let is_mapped = !link_maps::may_be_unloading(program);
    Some(Listing { header: found.map_start, link_map: found.link_map, is_mapped })
}

fn listing(header: u64, link_map: u64) -> Listing {
    Listing { header, link_map, is_mapped: false }
}

/// It touches only the library that it finds, since others may be going.
#[inline(always)]
fn search(program: &Program, address: u64, access: Access) -> Option<Listing> {
    search_hints(address, access).or_else(|| search_list(program, address, access))
}

#[inline(never)]
fn search_hints(address: u64, access: Access) -> Option<Listing> {
    let node = link_maps::hinted(address, access)?;
    has_magic(node.bias, access).then(|| listing(node.bias, node.address))
}

#[inline(never)]
fn search_list(program: &Program, address: u64, access: Access) -> Option<Listing> {
    const ATTEMPTS: usize = 4;
    let loader = link_maps::loader_bias(program);
    if loader != 0 && is_in_loader(loader, address) {
        return listing_of_loader(program, loader);
    }
    let mut nearest = Nearest::default();
    let is_whole = (0..ATTEMPTS).any(|_| {
        nearest = Nearest::default();
        let consider = |node: &LinkMap, _| {
            // The program, which is first, and the loader are known to lie elsewhere.
            if node.previous != 0 && (loader == 0 || node.bias != loader) {
                link_maps::note_hint(node);
                nearest.consider(node, address);
            }
            true
        };
        link_maps::visit(program, access, consider).is_some()
    });
    let above =
        nearest.above.and_then(|node| Some(listing(header_of(&node, access)?, node.address)));
    if let Some(above) = above
        && above.header <= address
    {
        return Some(above);
    }
    let is_all = is_whole && link_maps::namespace_states(program).count() == 1;
    if !is_all && DamagedHeap::is_marked() {
        // That takes a system call a page.
        let pages = pages_down_from(address).take_while(|&page| sys::is_readable(page));
        return find_magic(pages, access).map(|header| listing(header, 0));
    }
    // A post-link optimiser puts its code after the dynamic section.
    let below = nearest.below?;
    Some(listing(header_of(&below, access)?, below.address))
}

/// The kernel leaves the gap between the loader's segments free. Older linkers made that 2 MiB, and
/// it is then the first place with room for a small library.
#[inline(never)]
fn is_in_loader(bias: u64, address: u64) -> bool {
    /// More than any loader takes, with its gaps.
    const REACH: u64 = 16 << 20;
    let in_file = address.wrapping_sub(bias);
    let holds = |memory: &dyn Source| {
        let header = elf::header(memory, bias)?;
        let segments = Segments::read(memory, header, bias.wrapping_add(header.e_phoff.get(Le)))?;
        Some(segments.loads().any(|load| Segments::memory_of(load).contains(&in_file)))
    };
    in_file < REACH && Access::InPlace.with_source(holds) == Some(true)
}

#[inline(never)]
fn listing_of_loader(program: &Program, bias: u64) -> Option<Listing> {
    let mut found = None;
    link_maps::visit(program, Access::InPlace, |node, _| {
        found = (node.bias == bias).then(|| listing(bias, node.address));
        found.is_none()
    });
    found
}

/// The libraries whose dynamic sections are nearest to an address, on either side. A node says
/// nothing else about where its library lies.
#[derive(Default)]
struct Nearest {
    above: Option<LinkMap>,
    below: Option<LinkMap>,
}

impl Nearest {
    fn consider(&mut self, node: &LinkMap, address: u64) {
        if node.dynamic > address {
            if self.above.is_none_or(|nearest| node.dynamic < nearest.dynamic) {
                self.above = Some(*node);
            }
        } else if self.below.is_none_or(|nearest| node.dynamic > nearest.dynamic) {
            self.below = Some(*node);
        }
    }
}

/// A library's header is at its bias, unless it was linked for some address other than zero.
fn header_of(node: &LinkMap, access: Access) -> Option<u64> {
    if has_magic(node.bias, access) {
        return Some(node.bias);
    }
    // It may be going, and then the search would only run into its neighbour.
    if !sys::is_readable(node.dynamic) {
        return None;
    }
    find_magic(pages_down_from(node.dynamic), access)
}

fn pages_down_from(address: u64) -> impl Iterator<Item = u64> {
    (0..=address / PAGE).rev().map(|page| page * PAGE).take(MAX_PAGES_SEARCHED)
}

fn find_magic(mut pages: impl Iterator<Item = u64>, access: Access) -> Option<u64> {
    pages.find(|&page| has_magic(page, access))
}

fn has_magic(page: u64, access: Access) -> bool {
    let word = access.read_words(&Memory::default(), page);
    word.is_some_and(|[word]| word as u32 == u32::from_le_bytes(ELFMAG))
}
