//! What the two ways of sampling have in common.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::recording::Recording;

pub trait Sampler {
    /// Does what is due. Returns how long it can wait, unless SIGCHLD comes or one of its
    /// descriptors can be read.
    fn advance(&mut self, recording: &mut Recording) -> Duration;

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Whether job control has stopped the target, where `/proc` only says that it is traced.
    fn holds_suspended_target(&self) -> bool {
        false
    }

    /// Adds what it still holds.
    fn finish(self: Box<Self>, recording: &mut Recording);
}
