//! Memory for what walks read of generated code. It is apart from the heap, so that a crash report
//! can still use it once the program has overwritten that.

use std::collections::HashMap;
use std::ptr::NonNull;

use crate::error::Error;
use crate::sys::Pages;

/// A larger block has a mapping of its own.
const MAX_SHARED_WORDS: usize = 1 << 12;
const CHUNK_WORDS: usize = 1 << 15;

/// Blocks of a power of two of words. Shared chunks are reused, and never unmapped.
#[derive(Default)]
pub(super) struct Blocks {
    /// The addresses of the free ones, by that power.
    free: [Vec<usize>; MAX_SHARED_WORDS.ilog2() as usize + 1],
    /// What is left of the latest chunk.
    rest: std::ops::Range<usize>,
    large: HashMap<usize, Pages>,
}

impl Blocks {
    pub fn allocate(&mut self, words: usize) -> Result<NonNull<u64>, Error> {
        let size = words.next_power_of_two();
        let address = if size > MAX_SHARED_WORDS {
            let mut pages = Pages::with_words(words)?;
            let address = pages.words_mut().as_mut_ptr() as usize;
            self.large.insert(address, pages);
            address
        } else if let Some(address) = self.free[size.ilog2() as usize].pop() {
            address
        } else {
            if self.rest.len() < 8 * size {
                let start = Pages::with_words(CHUNK_WORDS)?.into_raw().as_ptr() as usize;
                self.rest = start..start + 8 * CHUNK_WORDS;
            }
            self.rest.start += 8 * size;
            self.rest.start - 8 * size
        };
        NonNull::new(address as *mut u64).ok_or(Error::System(libc::ENOMEM))
    }

    /// Takes back what [`Self::allocate`] gave for so many `words`.
    pub fn release(&mut self, address: usize, words: usize) {
        if self.large.remove(&address).is_none() {
            self.free[words.next_power_of_two().ilog2() as usize].push(address);
        }
    }
}
