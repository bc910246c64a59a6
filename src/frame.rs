//! Frames as plain values, and an iterator over them.

use std::iter::FusedIterator;

use crate::arch::{Arch, Native};
use crate::cursor::UnwindCursor;
use crate::error::Error;
use crate::space::{Space, ThisProcess};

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
    /// Its callee has no CFI, but is a PLT entry or other linker-made code that was recognised.
    Stub,
    /// A guess: by its callee's frame pointer. The other registers are lost.
    FramePointer,
    /// A guess: by the return address on top of the stack or in the link register. Its callee has
    /// no CFI and seems to have no frame, as after a call through a bad pointer.
    ReturnAddress,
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
}

/// The iterator of [`UnwindCursor::frames`]. If the walk fails, the error is its last item.
/// Signal-safe.
#[derive(Clone, Debug)]
pub struct Frames<S: Space = ThisProcess, A: Arch = Native> {
    cursor: UnwindCursor<S, A>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    First,
    Later,
    Ended,
}

impl<S: Space, A: Arch> Frames<S, A> {
    pub(crate) fn new(cursor: UnwindCursor<S, A>) -> Self {
        Self { cursor, stage: Stage::First }
    }
}

impl<S: Space, A: Arch> Iterator for Frames<S, A> {
    type Item = Result<Frame, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let moved = match self.stage {
            Stage::First => Ok(true),
            Stage::Later => self.cursor.step(),
            Stage::Ended => Ok(false),
        };
        self.stage = if moved == Ok(true) { Stage::Later } else { Stage::Ended };
        let cursor = &self.cursor;
        let frame = || Frame {
            ip: cursor.ip(),
            sp: cursor.sp(),
            ip_is_exact: cursor.ip_is_exact(),
            found_by: cursor.found_by(),
            is_guessed: cursor.is_guessed(),
        };
        moved.map(|moved| moved.then(frame)).transpose()
    }
}

impl<S: Space, A: Arch> FusedIterator for Frames<S, A> {}
