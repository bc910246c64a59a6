//! How another process finds the registry: by a mark in the module's data, which stripping leaves.
//!
//! ```text
//! anchor   MARK | its own address | words in a node | first node | ...
//! node     start | end | words in its record | next node | ... | the record
//! ```

/// The number is the version of this layout, and of a record's.
pub(crate) const MARK: [u8; 16] = *b"unwind-cursor/1\0";
