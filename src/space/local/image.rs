//! A module that stays loaded, read in place.

use std::ops::Range;

use object::elf;

use crate::cfi::Bytes;
use crate::elf::{Segment, Segments};

/// Only the program headers are trusted, as the loader trusted them: every other address in the
/// file is checked against them.
#[derive(Clone, Copy)]
pub(super) struct Image {
    /// What is added to an address in the file to give its address in memory.
    pub bias: u64,
    /// Really as long as the file stays loaded, which is the maker's promise.
    pub segments: Segments<'static>,
}

impl Image {
    /// # Safety
    ///
    /// These must be the program headers of a file that is loaded with this bias, and stays so
    /// while the image or anything borrowed from it is used.
    #[inline]
    pub unsafe fn new(bias: u64, segments: u64, count: usize) -> Self {
        // SAFETY: The caller vouches for them.
        let segments = unsafe { std::slice::from_raw_parts(segments as *const Segment, count) };
        Self { bias, segments: Segments(segments) }
    }

    /// The executable segment that holds `address`.
    #[inline]
    pub fn code_at(&self, address: u64) -> Option<&'static Segment> {
        self.segments.load_at(address.wrapping_sub(self.bias), elf::PF_X)
    }

    /// Where these addresses of the file are in memory.
    #[inline]
    pub fn loaded(&self, range: Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.bias)..range.end.wrapping_add(self.bias)
    }

    /// The bytes from `address` to the end of its segment.
    #[inline]
    pub fn bytes_from(&self, address: u64) -> Option<Bytes<'static>> {
        let Range { start, end } = self.segments.readable_from(address.wrapping_sub(self.bias))?;
        // SAFETY: They are part of a readable segment of a file that stays loaded. Callers look
        // only at headers and tables, which nothing writes once the file is loaded.
        let data =
            unsafe { std::slice::from_raw_parts(address as *const u8, (end - start) as usize) };
        Some(Bytes::new(address, data))
    }
}
