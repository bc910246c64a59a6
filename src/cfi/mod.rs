//! Call frame information: from an address to its FDE, and from that to a row of rules.
//!
//! This is safe code over bytes that may hold anything.

pub(crate) mod expression;
mod fde;
mod input;
mod program;
mod row;
mod table;

pub use input::Bytes;
pub use row::{CfaRule, RegisterRule, Row, Span};
pub use table::{SearchTable, Table};

use crate::error::Error;
use crate::space::Space;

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

pub(crate) fn proc_info(space: &impl Space, address: u64) -> Result<ProcInfo, Error> {
    let follow = |pointer: Option<gimli::Pointer>| match pointer {
        None | Some(gimli::Pointer::Direct(0)) => Ok(None),
        Some(gimli::Pointer::Direct(address)) => Ok(Some(address)),
        Some(gimli::Pointer::Indirect(slot)) => space.read(slot).map(Some),
    };
    space.with_table(address, |table| {
        let fde = table.fde(address)?;
        Ok(ProcInfo {
            range: fde.range(),
            lsda: follow(fde.lsda())?,
            personality: follow(fde.personality())?,
        })
    })
}
