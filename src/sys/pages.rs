//! Memory straight from the kernel.

use std::ptr::NonNull;

use super::check;
use crate::arch::machine::syscall;
use crate::error::Error;

/// Zeroed memory from the kernel.
pub(crate) struct Pages {
    start: NonNull<u64>,
    words: usize,
}

// SAFETY: This owns its memory, as a `Box<[u64]>` does.
unsafe impl Send for Pages {}
// SAFETY: Likewise.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn with_words(words: usize) -> Result<Self, Error> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let arguments = [
            0,
            words.max(1).saturating_mul(8) as u64,
            protection as u64,
            flags as u64,
            u64::MAX,
            0,
        ];
        // SAFETY: A new mapping, at an address of the kernel's choice, disturbs nothing.
        let start = check(unsafe { syscall(libc::SYS_mmap, arguments) })?;
        Ok(Self {
            start: NonNull::new(start as *mut u64).ok_or(Error::System(libc::ENOMEM))?,
            words,
        })
    }

    pub fn with_bytes(bytes: usize) -> Result<Self, Error> {
        Self::with_words(bytes.div_ceil(8))
    }

    pub fn as_ptr(&self) -> *mut u64 {
        self.start.as_ptr()
    }

    pub fn into_raw(self) -> NonNull<u64> {
        std::mem::ManuallyDrop::new(self).start
    }

    /// # Safety
    ///
    /// `start` must be from [`Self::into_raw`] of so many `words`, and not be in use.
    pub(super) unsafe fn from_raw(start: NonNull<u64>, words: usize) -> Self {
        Self { start, words }
    }

    pub fn words(&self) -> &[u64] {
        // SAFETY: The mapping is this long, initialised, and ours until `drop`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    pub fn words_mut(&mut self) -> &mut [u64] {
        // SAFETY: As in `words`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.words) }
    }

    pub fn bytes(&self) -> &[u8] {
        object::bytes_of_slice(self.words())
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        object::bytes_of_slice_mut(self.words_mut())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and no borrow of it is left.
        unsafe {
            syscall(
                libc::SYS_munmap,
                [self.start.as_ptr() as u64, self.words.max(1) as u64 * 8, 0, 0, 0, 0],
            )
        };
    }
}
