//! Memory that needs no probe.

use std::ops::Range;

use crate::arch::machine;

/// Memory that is known to be readable, for the length of one walk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Window {
    start: u64,
    /// How many addresses, from `start` on, begin eight readable bytes.
    reach: u64,
}

impl Window {
    /// # Safety
    ///
    /// `range` must stay readable for as long as the window is used.
    #[inline]
    pub(super) unsafe fn new(range: Range<u64>) -> Self {
        Self { start: range.start, reach: range.end.saturating_sub(range.start).saturating_sub(7) }
    }

    #[inline(always)]
    pub fn holds(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.reach
    }

    #[inline(always)]
    pub fn read(self, address: u64) -> Option<u64> {
        // SAFETY: The window's maker vouched for these eight bytes.
        self.holds(address).then(|| unsafe { machine::load(address) })
    }

    /// The part from `address` on, if that is under 2 GiB.
    #[inline(always)]
    pub fn starting_at(self, address: u64) -> Option<Self> {
        let reach = (self.start + self.reach).wrapping_sub(address);
        (self.holds(address) && reach < (1 << 31) - 7).then_some(Self { start: address, reach })
    }

    /// Its first address, if it reaches up to `address` or beyond.
    pub(super) fn start_if_it_reaches(self, address: u64) -> Option<u64> {
        (self.reach != 0 && (self.start..=self.end()).contains(&address)).then_some(self.start)
    }

    #[inline(always)]
    pub fn start(self) -> u64 {
        self.start
    }

    #[inline(always)]
    pub fn end(self) -> u64 {
        self.start + self.reach + 7
    }
}
