//! Second addresses, never used twice, for code that can be unloaded.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pc::Pc;

/// An alias differs from its address by a multiple of two to this power: the span of addresses
/// that the cache's index covers. Both then have the same place in it.
const GRAIN_BITS: u32 = super::INDEX_SPAN_BITS;
/// How many grains the cache's tags can tell apart.
const GRAINS: u64 = 1 << (47 - GRAIN_BITS);

/// The addresses under which the rules of one piece of unloadable code are cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alias {
    start: u64,
    len: u32,
    /// From an address to its alias, in grains.
    distance: i32,
}

impl Alias {
    pub(crate) fn from_serial(code: Range<u64>, serial: u32) -> Option<Self> {
        let len = code.end.checked_sub(code.start)?.try_into().ok()?;
        let distance = (i64::from(serial) - (code.start >> GRAIN_BITS) as i64).try_into().ok()?;
        Some(Self { start: code.start, len, distance })
    }

    /// A number, not zero, that no other alias has.
    pub(crate) fn serial(self) -> u32 {
        ((self.start >> GRAIN_BITS) as u32).wrapping_add_signed(self.distance)
    }

    #[inline(always)]
    pub(crate) fn covers(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < u64::from(self.len)
    }

    #[inline(always)]
    pub(crate) fn translate(self, pc: Pc) -> Pc {
        Pc { address: pc.address.wrapping_add_signed(i64::from(self.distance) << GRAIN_BITS), ..pc }
    }

    /// Translates by whichever of `aliases` covers `pc`, without a branch to mispredict.
    #[inline(always)]
    pub(super) fn translate_by_any(aliases: impl IntoIterator<Item = Self>, pc: Pc) -> Option<Pc> {
        let distance = aliases.into_iter().fold(i32::MIN, |distance, alias| {
            select_unpredictable(alias.covers(pc.instruction()), alias.distance, distance)
        });
        (distance != i32::MIN).then(|| Self { distance, ..Self::default() }.translate(pc))
    }
}

/// The source of one cache's aliases.
pub(crate) struct Aliases {
    taken: AtomicU64,
}

impl Aliases {
    pub const fn new() -> Self {
        Self { taken: AtomicU64::new(0) }
    }

    /// `None` once some 260 million pieces of code have come and gone. Later ones are walked without
    /// the cache.
    pub fn allocate(&self, code: Range<u64>) -> Option<Alias> {
        // The end is included: it is the return address of a call that comes last.
        let grains = (code.end >> GRAIN_BITS).checked_sub(code.start >> GRAIN_BITS)? + 1;
        let take = |taken: u64| Some(taken + grains).filter(|&taken| taken < GRAINS);
        let first = self.taken.fetch_update(Relaxed, Relaxed, take).ok()? + 1;
        Alias::from_serial(code, first as u32)
    }
}
