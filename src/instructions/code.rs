//! The code of one module.

use std::ops::Range;

use crate::arch::{Arch, Call, Instruction};

/// An executable segment.
pub struct Code<'a> {
    /// Its addresses.
    pub range: Range<u64>,
    /// The eight bytes at an address, if they all lie inside it.
    pub read: &'a dyn Fn(u64) -> Option<u64>,
}

impl Code<'_> {
    /// The eight bytes at `address`, with zeros for those past the end.
    #[inline]
    pub(super) fn word(&self, address: u64) -> Option<u64> {
        (self.read)(address).or_else(|| {
            let start = self.range.end.checked_sub(8)?;
            let skipped = address.checked_sub(start).filter(|&skipped| skipped < 8)?;
            Some((self.read)(start)? >> (8 * skipped))
        })
    }

    #[inline(never)]
    pub(super) fn instruction<A: Arch>(&self, address: u64) -> Option<Instruction> {
        A::decode(address, |address| self.word(address))
    }

    pub(super) fn call_before<A: Arch>(&self, address: u64) -> Option<Call> {
        let len = address.checked_sub(self.range.start)?.clamp(1, 8);
        A::call_before(address, self.word(address.checked_sub(len)?)? << (8 * (8 - len)))
    }
}
