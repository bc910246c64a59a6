//! What tells one object from another.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use arrayvec::ArrayVec;

use super::Header;
use super::segments::Segments;

/// Twice the longest that a linker computes.
pub(crate) type BuildId = ArrayVec<u8, 64>;

/// Stands for an ELF file's contents, whether they are read from a file or from memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity(pub u64);

impl Identity {
    /// A file, its stripped copy and its debug file share a build ID, but not their headers.
    pub fn by_build_id(header: &Header, build_id: &[u8]) -> Self {
        Self(digest(&(object::bytes_of(header), build_id)))
    }

    /// For want of a build ID. `file` tells the file from all others, as its stamp does.
    pub fn by_file(header_digest: u64, file: &impl Hash) -> Self {
        Self(digest(&(header_digest, file)))
    }
}

/// Tells most files apart, but not a file from one that was rebuilt with a small change.
pub(crate) fn header_digest(header: &Header, segments: Segments<'_>) -> u64 {
    digest(&(object::bytes_of(header), object::bytes_of_slice(segments.0)))
}

/// A hash that is never zero.
#[inline(never)]
fn digest(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value).max(1)
}
