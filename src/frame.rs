//! A frame as a plain value.

mod line;

pub use line::FrameLine;
#[cfg(feature = "symbolize")]
pub(crate) use line::InModule;
pub(crate) use line::Marks;

#[cfg(doc)]
use crate::UnwindCursor;
use crate::pc::Pc;

/// How a frame was found. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FoundBy {
    /// It is the frame at which the walk began.
    Context,
    /// By its callee's call frame information.
    Cfi,
    /// By the registers that the kernel saved when a signal interrupted it.
    SignalFrame,
    /// Its callee has no CFI, but is a PLT entry or other code from the linker, whose instructions tell.
    Stub,
    /// A guess: by its callee's frame pointer. The other registers are lost.
    FramePointer,
    /// A guess: by the return address on top of the stack or in the link register. Its callee has
    /// no CFI and seems to have no frame, as after a call through a bad pointer.
    ReturnAddress,
    /// A guess: by what its callee's instructions do to the stack, since no CFI covers them. They
    /// tell of the saved registers too.
    Instructions,
}

/// What a cursor says of one frame, without its registers. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// See [`UnwindCursor::ip`].
    pub ip: u64,
    /// See [`UnwindCursor::sp`].
    pub sp: u64,
    /// See [`UnwindCursor::ip_is_exact`].
    pub ip_is_exact: bool,
    /// See [`UnwindCursor::found_by`].
    pub found_by: FoundBy,
    /// See [`UnwindCursor::is_guessed`].
    pub is_guessed: bool,
    /// See [`UnwindCursor::is_signal_frame`].
    pub is_signal_frame: bool,
}

impl Frame {
    /// See [`UnwindCursor::lookup_address`].
    pub fn lookup_address(&self) -> u64 {
        Pc { address: self.ip, is_exact: self.ip_is_exact }.lookup_address(|| self.is_signal_frame)
    }

    /// Shows it as the frame with this number.
    pub fn line<'a>(&self, number: usize) -> FrameLine<'a> {
        let Self { ip, ip_is_exact, is_guessed, is_signal_frame, .. } = *self;
        FrameLine::new(Some(number), ip, Marks { ip_is_exact, is_guessed, is_signal_frame })
    }
}
