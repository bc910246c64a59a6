//! Second addresses, never used twice, for code that can be unloaded.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Aliases begin at multiples of two to this power, so that 32 bits number all that fit a key.
const GRAIN_BITS: u32 = 15;

/// The addresses under which the rules of one piece of unloadable code are cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alias {
    start: u64,
    len: u32,
    serial: u32,
}

impl Alias {
    pub(crate) fn from_serial(code: Range<u64>, serial: u32) -> Option<Self> {
        let len = code.end.checked_sub(code.start)?.try_into().ok()?;
        Some(Self { start: code.start, len, serial })
    }

    /// A number, not zero, that no other alias has.
    #[inline(always)]
    pub(crate) fn serial(self) -> u32 {
        self.serial
    }

    #[inline(always)]
    pub(crate) fn covers(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < u64::from(self.len)
    }

    #[inline(always)]
    pub(super) fn translate(self, address: u64) -> u64 {
        // Small pieces would all begin in the same few sets if they began at their first address.
        let stagger = self.start % (1 << GRAIN_BITS);
        (u64::from(self.serial) << GRAIN_BITS) + stagger + (address - self.start)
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

    /// `None` once 128 TiB of code has come and gone. Such code is walked without the cache.
    pub fn allocate(&self, code: Range<u64>) -> Option<Alias> {
        let unnumbered = Alias::from_serial(code, 0)?;
        // The end is included: it is the return address of a call that comes last.
        let grains =
            (unnumbered.translate(unnumbered.start + u64::from(unnumbered.len)) >> GRAIN_BITS) + 1;
        let first = self.taken.fetch_add(grains, Relaxed) + 1;
        (first + grains < u32::MAX.into()).then_some(Alias { serial: first as u32, ..unnumbered })
    }
}
