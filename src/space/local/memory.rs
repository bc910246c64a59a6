//! Reading this process's memory without ever faulting.

use std::cell::Cell;
use std::ops::Range;

use super::stack;
use crate::arch::machine;
use crate::error::Error;
use crate::sys::{self, PAGE};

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

    /// The word that ends `depth` bytes under the window's end.
    #[inline(always)]
    pub fn read_under_end(self, depth: u64) -> Option<u64> {
        // SAFETY: That is one of the `reach` addresses that the window's maker vouched for.
        (depth < self.reach)
            .then(|| unsafe { machine::load_indexed(self.start + self.reach, !depth) })
    }

    /// The part from `address` on, if that is under 2 GiB.
    #[inline(always)]
    pub fn starting_at(self, address: u64) -> Option<Self> {
        let reach = (self.start + self.reach).wrapping_sub(address);
        (self.holds(address) && reach < (1 << 31) - 7).then_some(Self { start: address, reach })
    }

    #[inline(always)]
    pub fn end(self) -> u64 {
        self.start + self.reach + 7
    }
}

/// One walk's view of memory: every read of an address that a stack or a table supplied comes here.
#[derive(Clone, Default)]
pub(super) struct Memory {
    latest: Cell<Window>,
    previous: Cell<Window>,
}

impl Memory {
    #[inline]
    pub fn starting_with(window: Window) -> Self {
        Self { latest: Cell::new(window), previous: Cell::default() }
    }

    #[inline(always)]
    pub fn read(&self, address: u64) -> Result<u64, Error> {
        self.latest
            .get()
            .read(address)
            .or_else(|| self.read_elsewhere(address))
            .ok_or(Error::UnreadableMemory(address))
    }

    #[inline(always)]
    pub fn latest_window(&self) -> Window {
        self.latest.get()
    }

    #[cold]
    #[inline(never)]
    fn read_elsewhere(&self, address: u64) -> Option<u64> {
        if self.previous.get().holds(address) {
            self.latest.swap(&self.previous);
        } else if let Some(stack) = stack::around(address) {
            self.previous.set(self.latest.replace(stack));
        } else {
            self.probe(address)?;
        }
        self.latest.get().read(address)
    }

    /// Asks the kernel. Its answer is kept for this walk only: a fiber's stack may be gone by the next.
    fn probe(&self, address: u64) -> Option<()> {
        let (first, last) = (address & !(PAGE - 1), address.checked_add(7)? & !(PAGE - 1));
        if !sys::is_readable(first) || (last != first && !sys::is_readable(last)) {
            return None;
        }
        let latest = self.latest.get();
        let grows_latest = latest.reach != 0 && (latest.start..=latest.end()).contains(&first);
        if !grows_latest {
            self.previous.set(latest);
        }
        // SAFETY: These pages were readable just now, or earlier in this walk. That nobody unmaps
        // them during the walk is the one thing that the crate's documentation asks of its users.
        self.latest.set(unsafe {
            Window::new(if grows_latest { latest.start } else { first }..last + PAGE)
        });
        Some(())
    }
}
