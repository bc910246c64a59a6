//! Call frame information: from an address to its FDE, and from that to a row of rules.
//!
//! This is safe code over bytes that may hold anything.

pub(crate) mod expression;
mod fde;
mod input;
mod lone_fde;
mod program;
mod scan;
mod table;

pub use input::Bytes;
pub(crate) use lone_fde::LoneFde;
pub(crate) use scan::find_eh_frame;
pub use table::{FdeIndex, Table};

/// What a procedure's CFI says of it. Signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcInfo {
    /// The addresses of its code. A compiler may move cold parts to a procedure of their own.
    pub range: std::ops::Range<u64>,
    /// The address of its language-specific data area, which lists its exception handlers.
    pub lsda: Option<u64>,
    /// The address of the routine that reads the LSDA, such as `__gxx_personality_v0`.
    pub personality: Option<u64>,
}
