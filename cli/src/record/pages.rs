//! The generated code of a process that runs. A walk reads it a word at a time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::memory::{self, Excerpt};

const PAGE: u64 = 4096;
/// Of bytes in one reading. Each page is kept with so many of the next.
const MAX_LEN: usize = 16;
const MAX_PAGES: usize = 256;
/// A sample is older than this anyway, by the time that it is walked.
const MAX_AGE: Duration = Duration::from_millis(1);

/// Each with the time when it was last asked for from the kernel.
#[derive(Default)]
pub struct Pages(RefCell<HashMap<u64, (Excerpt, Instant)>>);

impl Pages {
    /// For addresses that have been mapped anew.
    pub fn forget(&self, range: Range<u64>) {
        self.0
            .borrow_mut()
            .retain(|_, (page, _)| page.end() <= range.start || page.address >= range.end);
    }

    /// The samples of a process that has ended get the pages as they last were.
    pub fn read(&self, thread: u32, address: u64, buffer: &mut [u8]) -> Option<()> {
        if buffer.len() > MAX_LEN {
            return (memory::read(thread, address, buffer) == buffer.len()).then_some(());
        }
        let (mut pages, start) = (self.0.borrow_mut(), address - address % PAGE);
        if pages.len() > MAX_PAGES {
            pages.clear();
        }
        let read = || Excerpt::read(thread, start, PAGE as usize + MAX_LEN);
        let (page, time) = pages.entry(start).or_insert_with(|| (read(), Instant::now()));
        if time.elapsed() > MAX_AGE {
            *time = Instant::now();
            let new = read();
            if !new.bytes.is_empty() {
                *page = new;
            }
        }
        page.get(address, buffer.len()).map(|bytes| buffer.copy_from_slice(bytes))
    }
}
