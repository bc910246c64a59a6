//! A cursor as an iterator.

use std::iter::FusedIterator;

use super::UnwindCursor;
use crate::arch::{Arch, Native};
use crate::error::Error;
use crate::frame::Frame;
use crate::space::{Space, ThisProcess};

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
        match moved {
            Ok(true) => Some(Ok(self.cursor.frame())),
            Ok(false) => None,
            Err(error) => Some(Err(error)),
        }
    }
}

impl<S: Space, A: Arch> FusedIterator for Frames<S, A> {}
