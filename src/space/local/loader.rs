//! Asking the dynamic loader about its libraries, without its lock.

use std::ffi::{c_int, c_void};

use object::elf::ELFMAG;

use super::image::Image;
use super::memory::Memory;
use super::program::Program;
use super::suspicion::Suspicion;
use super::sys::{self, PAGE};
use crate::arch::machine;

/// Offsets in `struct r_debug` and `struct link_map`, which debuggers rely on and musl shares.
const R_VERSION: u64 = 0;
const R_MAP: u64 = 8;
const R_STATE: u64 = 24;
const R_LDBASE: u64 = 32;
/// From version 2 on, it leads to that of the next namespace of `dlmopen`.
const R_NEXT: u64 = 40;
const RT_DELETE: u32 = 2;
const L_ADDR: u64 = 0;
const L_NAME: u64 = 8;
const L_LD: u64 = 16;
const L_NEXT: u64 = 24;
const L_PREV: u64 = 32;

/// Ends a search in a list that has been freed into a circle.
const MAX_LIBRARIES: usize = 1 << 16;

/// A library that may hold some address.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    /// Where its ELF header should be.
    pub header: u64,
    /// The address of its `link_map`, or zero if that is not known.
    pub link_map: u64,
    /// Whether the header's page is sure to be mapped.
    pub is_mapped: bool,
}

#[repr(C)]
struct FoundObject {
    flags: u64,
    map_start: u64,
    map_end: u64,
    link_map: u64,
    eh_frame: u64,
    reserved: [u64; 7],
}

#[inline]
pub(super) fn find(program: &Program, address: u64) -> Option<Listing> {
    /// The vDSO's code is a few pages.
    const VDSO_REACH: u64 = 64 << 10;
    let listed = match machine::dl_find_object() {
        _ if Suspicion::holds() => search_warily(program, address),
        0 => search_list(program, address),
        function => {
            type Find = unsafe extern "C" fn(*mut c_void, *mut FoundObject) -> c_int;
            let mut found = FoundObject {
                flags: 0,
                map_start: 0,
                map_end: 0,
                link_map: 0,
                eh_frame: 0,
                reserved: [0; 7],
            };
            // SAFETY: That is the function's signature. glibc documents it as signal-safe.
            let status = unsafe {
                std::mem::transmute::<usize, Find>(function)(address as *mut c_void, &mut found)
            };
            // dlclose unmaps a library before it stops listing it.
            (status == 0).then(|| Listing {
                header: found.map_start,
                link_map: found.link_map,
                is_mapped: !may_be_unloading(program),
            })
        }
    };
    // A static program need not list the vDSO.
    let is_near_vdso = program.vdso != 0 && address.wrapping_sub(program.vdso) < VDSO_REACH;
    listed.or(is_near_vdso.then_some(Listing {
        header: program.vdso,
        link_map: 0,
        is_mapped: true,
    }))
}

/// The `r_state` of each namespace.
#[inline]
fn namespace_states(program: &Program) -> impl Iterator<Item = u32> {
    // SAFETY: Each `r_debug` lives as long as the process, and only its version's fields are read.
    let field = |debug: u64, offset: u64| unsafe { machine::load(debug + offset) };
    let next = move |&debug: &u64| {
        (field(debug, R_VERSION) as u32 >= 2).then(|| field(debug, R_NEXT)).filter(|&at| at != 0)
    };
    std::iter::successors(Some(program.debug).filter(|&debug| debug != 0), next)
        .map(move |debug| field(debug, R_STATE) as u32)
}

#[inline]
fn may_be_unloading(program: &Program) -> bool {
    program.debug == 0 || namespace_states(program).any(|state| state == RT_DELETE)
}

/// Calls `visit` with each `link_map`, its bias and the address of its dynamic section, until it
/// returns false. `None` if the list changed under our feet: its nodes may be freed at any time.
fn visit_list(program: &Program, mut visit: impl FnMut(u64, u64, u64) -> bool) -> Option<()> {
    let memory = Memory::default();
    let debug = Some(program.debug).filter(|&debug| debug != 0)?;
    // SAFETY: The loader's `r_debug` lives as long as the process.
    let [mut node, loader] = [R_MAP, R_LDBASE].map(|field| unsafe { machine::load(debug + field) });
    let (mut previous, mut is_lasting) = (0, loader != 0);
    for _ in 0..MAX_LIBRARIES {
        if node == 0 {
            return Some(());
        }
        let field = |node: u64, offset: u64| match is_lasting {
            // SAFETY: The nodes up to the loader's own came with the program, and are never freed.
            true => Some(unsafe { machine::load(node + offset) }),
            false => memory.read(node.wrapping_add(offset)).ok(),
        };
        let (bias, dynamic, next) =
            (field(node, L_ADDR)?, field(node, L_LD)?, field(node, L_NEXT)?);
        let is_still_linked =
            field(node, L_PREV)? == previous && (previous == 0 || field(previous, L_NEXT)? == node);
        if !is_still_linked {
            return None;
        }
        if !visit(node, bias, dynamic) {
            return Some(());
        }
        (previous, node, is_lasting) = (node, next, is_lasting && bias != loader);
    }
    None
}

/// Without `_dl_find_object`. A library's code lies between its header and its dynamic section, so
/// this finds the one candidate without touching the others, which may be going away.
#[inline(never)]
fn search_list(program: &Program, address: u64) -> Option<Listing> {
    const ATTEMPTS: usize = 4;
    let mut best: Option<(u64, u64, u64)> = None;
    (0..ATTEMPTS).find_map(|_| {
        best = None;
        visit_list(program, |node, bias, dynamic| {
            let distance = dynamic.wrapping_sub(address);
            if distance <= dynamic.wrapping_sub(bias)
                && best.is_none_or(|(_, _, nearest)| dynamic < nearest)
            {
                best = Some((node, bias, dynamic));
                // All from a header to its dynamic section is one library, so no other can be nearer.
                return !has_magic(bias);
            }
            true
        })
    });
    let (link_map, bias, _) = best?;
    Some(Listing { header: find_header(bias, address)?, link_map, is_mapped: false })
}

/// Where the list is not whole, looks through memory for the header. That takes a system call a page.
#[cold]
fn search_warily(program: &Program, address: u64) -> Option<Listing> {
    search_list(program, address).or_else(|| {
        let is_whole =
            namespace_states(program).count() == 1 && visit_list(program, |_, _, _| true).is_some();
        let header = if is_whole { None } else { find_header(0, address) };
        Some(Listing { header: header.filter(|&at| is_loaded(at))?, link_map: 0, is_mapped: false })
    })
}

/// As opposed to a file that has only been read or mapped.
fn is_loaded(header: u64) -> bool {
    // SAFETY: Only the headers are read, and `at` probes those.
    unsafe { Image::at(header) }.is_some_and(|image| {
        let mut parts = image.loads().map(|load| image.range_of(load));
        parts.all(|part| {
            part.is_empty() || sys::is_readable(part.start) && sys::is_readable(part.end - 1)
        })
    })
}

/// A library's header is at its bias, unless it was linked for some address other than zero.
fn find_header(bias: u64, address: u64) -> Option<u64> {
    let pages_below = (0..=address / PAGE)
        .rev()
        .map(|page| page * PAGE)
        .take_while(|&page| sys::is_readable(page));
    [bias].into_iter().chain(pages_below.take(1 << 16)).find(|&page| has_magic(page))
}

fn has_magic(page: u64) -> bool {
    Memory::default().read(page).is_ok_and(|word| word as u32 == u32::from_le_bytes(ELFMAG))
}

/// Whether the library was loaded with the program, and so cannot be unloaded. `dlopen` appends
/// to the list, so those ahead of the loader's own entry were.
#[inline(never)]
pub(super) fn came_with_program(program: &Program, link_map: u64) -> bool {
    let loader = Memory::default().read(program.debug.wrapping_add(R_LDBASE));
    let (mut was_seen, mut is_ahead_of_loader) = (false, false);
    visit_list(program, |node, bias, _| {
        was_seen |= node == link_map;
        let is_loader = Ok(bias) == loader;
        is_ahead_of_loader = was_seen && is_loader;
        !is_loader
    });
    is_ahead_of_loader
}

/// Copies the path by which the loader opened a library, as far as it fits, and returns its length.
pub(super) fn name(link_map: u64, buffer: &mut [u8]) -> Option<usize> {
    let memory = Memory::default();
    memory
        .read_string(
            memory.read(link_map.wrapping_add(L_NAME)).ok()?,
            buffer,
            libc::PATH_MAX as usize,
        )
        .ok()
}
