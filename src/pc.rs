//! The two kinds of instruction pointer.

/// A frame's instruction pointer, and what it points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pc {
    /// The register's value.
    pub address: u64,
    /// True at an instruction that was interrupted, false after a call.
    pub is_exact: bool,
}

impl Pc {
    #[inline(always)]
    pub(crate) fn after_call(address: u64) -> Self {
        Self { address, is_exact: false }
    }

    /// An address inside the instruction that the frame is at. A return address is not one: after
    /// a call that never returns, it belongs to the next function.
    #[inline(always)]
    pub(crate) fn instruction(self) -> u64 {
        self.address.wrapping_sub(u64::from(!self.is_exact))
    }

    /// An address inside the frame's procedure. Nothing calls a signal trampoline, so the byte
    /// before its return address is another procedure's.
    #[inline]
    pub(crate) fn lookup_address(self, is_signal_frame: impl FnOnce() -> bool) -> u64 {
        if self.is_exact || is_signal_frame() { self.address } else { self.instruction() }
    }
}
