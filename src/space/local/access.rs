//! The two ways to read a loaded file.

use super::memory::Memory;
use crate::arch::machine;
use crate::elf::{Copies, Source};
use crate::error::Error;
use crate::sys::{self, PAGE, Scratch};

/// How a module's memory is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Directly. The module must stay loaded, as it does while one of its frames is on a stack.
    InPlace,
    /// Through the kernel, since another thread may unload the module at any moment.
    Copied,
}

impl Access {
    pub(super) fn read(self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        if self == Self::Copied {
            return sys::copy_memory(address, buffer);
        }
        let memory = Probed::default();
        let bytes = memory.bytes(address, buffer.len() as u64);
        buffer.copy_from_slice(bytes.ok_or(Error::UnreadableMemory(address))?);
        Ok(())
    }

    /// For the loader's records, which other threads may be writing.
    pub(super) fn read_words<const N: usize>(
        self,
        memory: &Memory,
        address: u64,
    ) -> Option<[u64; N]> {
        let mut words = [0; N];
        if self == Self::Copied {
            sys::copy_memory(address, object::bytes_of_slice_mut(&mut words)).ok()?;
        } else {
            for (index, word) in (0..).zip(&mut words) {
                *word = memory.read(address.wrapping_add(8 * index)).ok()?;
            }
        }
        Some(words)
    }

    /// Copies the C string at `address` to `buffer`, and returns its length.
    pub(super) fn read_string(self, mut address: u64, buffer: &mut [u8]) -> Option<usize> {
        let (memory, mut len) = (Memory::default(), 0);
        // valgrind would report the loads that reach beyond the string's block of the heap.
        let access = if machine::is_under_valgrind() { Self::Copied } else { self };
        loop {
            // An aligned piece does not reach into the next page.
            let words: [u64; 4] = access.read_words(&memory, address & !31)?;
            for &byte in &object::bytes_of_slice(&words)[address as usize % 32..] {
                *buffer.get_mut(len)? = byte;
                if byte == 0 {
                    return Some(len);
                }
                len += 1;
            }
            address = (address | 31).checked_add(1)?;
        }
    }

    /// Lends `body` this process's memory, for reading headers.
    #[inline(always)]
    pub(super) fn with_source<T>(self, body: impl FnOnce(&dyn Source) -> Option<T>) -> Option<T> {
        let (probed, mut scratch, copies);
        let source: &dyn Source = if self == Self::InPlace {
            probed = Probed::default();
            &probed
        } else {
            scratch = Scratch::new().ok()?;
            copies = Copies::new(&mut scratch, &sys::copy_memory);
            &copies
        };
        body(source)
    }
}

/// Memory in place, once each of its pages is known to be readable.
#[derive(Default)]
struct Probed(Memory);

impl Source for Probed {
    fn bytes(&self, at: u64, len: u64) -> Option<&[u8]> {
        let mut pages = (at & !(PAGE - 1)..at.checked_add(len)?).step_by(PAGE as usize);
        if at < PAGE || pages.any(|page| self.0.read(page).is_err()) {
            return None;
        }
        // SAFETY: They are readable, and their module stays loaded. Callers look only at headers
        // and tables, which nothing writes once the file is loaded.
        Some(unsafe { std::slice::from_raw_parts(at as *const u8, len as usize) })
    }
}

/// # Safety
///
/// The words must be readable.
#[inline(always)]
pub(super) unsafe fn load_words<const N: usize>(address: u64) -> [u64; N] {
    // SAFETY: The caller vouches for them.
    std::array::from_fn(|index| unsafe { machine::load(address + 8 * index as u64) })
}
