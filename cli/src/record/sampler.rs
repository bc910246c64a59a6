//! What the two ways of sampling have in common.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use unwind_cursor::profile::Clock;

use super::recording::Recording;

/// What is sampled, and how often.
#[derive(Clone, Copy)]
pub struct Target {
    /// Its descendants are sampled too.
    pub process: u32,
    /// Whether we have started it. It then waits to execute its program until sampling has begun.
    pub is_child: bool,
    pub clock: Clock,
    pub period: Duration,
}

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
