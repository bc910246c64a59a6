//! The loader's list of libraries, read without its lock. Its nodes may be freed at any time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::access::{Access, load_words};
use super::memory::Memory;
use super::program::Program;

/// Offsets in `struct r_debug`, which debuggers rely on and musl shares.
const R_VERSION: u64 = 0;
const R_MAP: u64 = 8;
const R_STATE: u64 = 24;
const R_LDBASE: u64 = 32;
/// From version 2 on, it leads to that of the next namespace of `dlmopen`.
const R_NEXT: u64 = 40;
const RT_DELETE: u32 = 2;
/// The offset of `l_next` in `struct link_map`.
const L_NEXT: u64 = 24;

/// Ends a search in a list that has been freed into a circle.
const MAX_LIBRARIES: usize = 1 << 16;

/// The public part of a `struct link_map`.
#[derive(Clone, Copy)]
pub(super) struct LinkMap {
    /// Where it is.
    pub address: u64,
    pub bias: u64,
    pub name: u64,
    pub dynamic: u64,
    next: u64,
    pub previous: u64,
}

impl LinkMap {
    fn new(address: u64, [bias, name, dynamic, next, previous]: [u64; 5]) -> Self {
        Self { address, bias, name, dynamic, next, previous }
    }

    /// `None` unless the list still leads to it.
    pub fn at(address: u64, memory: &Memory, access: Access) -> Option<Self> {
        let node = Self::new(address, access.read_words(memory, address)?);
        let is_linked = node.previous == 0
            || access.read_words(memory, node.previous.wrapping_add(L_NEXT))? == [address];
        is_linked.then_some(node)
    }
}

/// # Safety
///
/// `debug` must be one of the loader's `r_debug`, whose version has this field.
#[inline]
unsafe fn field(debug: u64, offset: u64) -> u64 {
    // SAFETY: Each `r_debug` lives as long as the process.
    unsafe { load_words::<1>(debug + offset)[0] }
}

/// The `r_state` of each namespace.
#[inline]
pub(super) fn namespace_states(program: &Program) -> impl Iterator<Item = u32> {
    let mut debug = program.debug;
    std::iter::from_fn(move || {
        let current = std::mem::take(&mut debug);
        if current == 0 {
            return None;
        }
        // SAFETY: It is an `r_debug`, and its version is checked first.
        unsafe {
            if field(current, R_VERSION) as u32 >= 2 {
                debug = field(current, R_NEXT);
            }
            Some(field(current, R_STATE) as u32)
        }
    })
}

/// `dlclose` unmaps a library before it stops listing it.
#[inline]
pub(super) fn may_be_unloading(program: &Program) -> bool {
    program.debug == 0 || namespace_states(program).any(|state| state == RT_DELETE)
}

/// The loader's own bias, or zero.
#[inline]
pub(super) fn loader_bias(program: &Program) -> u64 {
    // SAFETY: It is an `r_debug`, and every version has the field.
    if program.debug == 0 { 0 } else { unsafe { field(program.debug, R_LDBASE) } }
}

/// Calls `visit` with each node, and whether it came with the program, until that returns false.
/// `None` if the list changed meanwhile, or is damaged.
#[inline(always)]
pub(super) fn visit(
    program: &Program,
    access: Access,
    mut visit: impl FnMut(&LinkMap, bool) -> bool,
) -> Option<()> {
    if program.debug == 0 {
        return None;
    }
    // SAFETY: It is an `r_debug`, and every version has the field.
    let (mut address, loader) = (unsafe { field(program.debug, R_MAP) }, loader_bias(program));
    // `dlopen` appends to the list, so the nodes up to the loader's own came with the program.
    let (memory, mut previous, mut is_permanent) = (Memory::default(), 0, loader != 0);
    for _ in 0..MAX_LIBRARIES {
        if address == 0 {
            return Some(());
        }
        let node = if is_permanent {
            // SAFETY: Such nodes are never freed.
            LinkMap::new(address, unsafe { load_words(address) })
        } else {
            LinkMap::at(address, &memory, access)?
        };
        if node.previous != previous {
            return None;
        }
        if !visit(&node, is_permanent) {
            return Some(());
        }
        (previous, address) = (address, node.next);
        is_permanent &= node.bias != loader;
    }
    None
}

/// Whether the library was loaded with the program, and so cannot be unloaded.
#[inline(never)]
pub(super) fn came_with_program(program: &Program, link_map: u64) -> bool {
    let mut is_found = false;
    visit(program, Access::InPlace, |node, is_permanent| {
        is_found = is_permanent && node.address == link_map;
        !is_found && is_permanent && node.bias != loader_bias(program)
    });
    is_found
}

/// Nodes by address, which spare a search of the whole list. Each is checked before it is used.
///
/// A library is noted under the largest of these granules that it spans, at each one that starts
/// inside it. So it takes at most 16 entries, and shares none with a neighbour.
static HINTS: [[AtomicU64; HINTS_PER_SIZE]; 5] =
    [const { [const { AtomicU64::new(0) }; HINTS_PER_SIZE] }; 5];
const HINTS_PER_SIZE: usize = 1 << 16;
const GRANULE_BITS: [u32; 5] = [12, 16, 20, 24, 28];

fn hint(granule: u64, bits: u32) -> &'static AtomicU64 {
    &HINTS[(bits - GRANULE_BITS[0]) as usize / 4][granule as usize % HINTS_PER_SIZE]
}

/// Notes a library as reaching from its bias to its dynamic section.
pub(super) fn note_hint(node: &LinkMap) {
    let len = node.dynamic.wrapping_sub(node.bias);
    if let Some(&bits) = GRANULE_BITS.iter().find(|&&bits| len >> bits < 16) {
        for granule in node.bias.div_ceil(1 << bits)..=node.dynamic >> bits {
            hint(granule, bits).store(node.address, Relaxed);
        }
    }
}

/// The node that has been noted for `address`, if it still reaches over that.
#[inline]
pub(super) fn hinted(address: u64, access: Access) -> Option<LinkMap> {
    let memory = Memory::default();
    for bits in GRANULE_BITS {
        for granule in [address >> bits, (address >> bits) + 1] {
            let noted = hint(granule, bits).load(Relaxed);
            if noted != 0
                && let Some(node) = LinkMap::at(noted, &memory, access)
                && (node.bias..node.dynamic).contains(&address)
            {
                return Some(node);
            }
        }
    }
    None
}
