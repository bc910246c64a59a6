//! Reading this process's memory without ever faulting.

use std::cell::Cell;

use super::window::Window;
use super::{declared, stack};
use crate::error::Error;
use crate::sys::{self, PAGE};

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
        if sys::has_memory_tags() {
            return self.read_among_tags(address);
        } else if self.previous.get().holds(address) {
            self.latest.swap(&self.previous);
        } else if let Some(stack) = stack::around(address).or_else(|| declared::around(address)) {
            self.previous.set(self.latest.replace(stack));
        } else {
            self.probe(address)?;
        }
        self.latest.get().read(address)
    }

    /// A page that is readable may still have tags, so all but known stacks stay out of
    /// `latest`, which is read with plain loads.
    #[inline(always)]
    fn read_among_tags(&self, address: u64) -> Option<u64> {
        if !self.previous.get().holds(address) {
            if let Some(stack) = stack::around(address).or_else(|| declared::around(address)) {
                self.latest.set(stack);
                return stack.read(address);
            }
            let last = address.checked_add(7)?;
            if !sys::is_readable_with_some_tag(address)
                || (last / PAGE != address / PAGE && !sys::is_readable_with_some_tag(last))
            {
                return None;
            }
            // SAFETY: As in `probe`.
            self.previous.set(unsafe {
                Window::new(address & !(PAGE - 1)..(last | (PAGE - 1)).checked_add(1)?)
            });
        }
        sys::ignoring_tags(|| self.previous.get().read(address))
    }

    /// Asks the kernel. Its answer is kept for this walk only: a fiber's stack may be gone by the next.
    fn probe(&self, address: u64) -> Option<()> {
        let (first, mut last) = (address & !(PAGE - 1), address.checked_add(7)? & !(PAGE - 1));
        let latest = self.latest.get();
        let climbed_from = latest.start_if_it_reaches(first);
        // A walk that has climbed into this page is likely to need the next.
        if (last != first || climbed_from.is_some()) && sys::are_both_readable(first) {
            last = first + PAGE;
        } else if last != first || !sys::is_readable(first) {
            return None;
        }
        let start = climbed_from.unwrap_or_else(|| {
            self.previous.set(latest);
            first
        });
        // SAFETY: These pages were readable just now, or earlier in this walk. That nobody unmaps
        // them during the walk is the one thing that the crate's documentation asks of its users.
        self.latest.set(unsafe { Window::new(start..last + PAGE) });
        Some(())
    }
}
