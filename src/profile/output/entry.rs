//! A stack on its way into a profile.

use super::Labels;
#[cfg(doc)]
use super::Profile;
use crate::Frame;

/// A stack to [add](Profile::add) to a profile. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Entry<'a> {
    /// It has these or `frames`.
    ips: &'a [usize],
    frames: &'a [Frame],
    /// What stands outside the outermost frame.
    pub(super) root: Option<&'a str>,
    pub(super) weight: u64,
    pub(super) count: u64,
    is_interrupted: bool,
    thread: Option<(u32, &'a str)>,
    pub(super) process: Option<u32>,
}

impl<'a> Entry<'a> {
    /// One event of this weight, at addresses as [`trace`](crate::trace) gives them.
    pub fn new(ips: &'a [usize], weight: u64) -> Self {
        let (frames, root, thread, process) = Default::default();
        Self { ips, frames, root, weight, count: 1, is_interrupted: false, thread, process }
    }

    /// One event of this weight, in a cursor's frames, innermost first.
    pub fn from_frames(frames: &'a [Frame], weight: u64) -> Self {
        Self { frames, ..Self::new(&[], weight) }
    }

    /// Weight that has no stack, and is shown under `name`: say `"(kernel)"`.
    pub fn without_stack(name: &'a str, weight: u64) -> Self {
        Self { root: Some(name), ..Self::new(&[], weight) }
    }

    /// The weight is that of this many events together.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// The first address is not a return address: the trace began at a signal's context. Frames
    /// know that themselves.
    pub fn interrupted(self) -> Self {
        Self { is_interrupted: true, ..self }
    }

    /// The stack goes on past its last frame. It is shown under `(cut short)`.
    pub fn cut_short(self) -> Self {
        Self { root: Some(super::CUT_SHORT), ..self }
    }

    /// Labels it with a thread.
    pub fn thread(self, id: u32, name: &'a str) -> Self {
        Self { thread: Some((id, name)), ..self }
    }

    /// Labels it with a process.
    pub fn process(self, id: u32) -> Self {
        Self { process: Some(id), ..self }
    }

    /// An address inside each frame's instruction, outermost first.
    pub(super) fn addresses(&self) -> impl Iterator<Item = u64> {
        let inside = |(depth, &ip): (usize, &usize)| {
            (ip as u64).wrapping_sub(u64::from(depth > 0 || !self.is_interrupted))
        };
        let traced = self.ips.iter().enumerate().map(inside);
        traced.chain(self.frames.iter().map(Frame::lookup_address)).rev()
    }

    pub(super) fn labels(&self) -> Labels {
        Labels { process: self.process, thread: self.thread.map(|(id, name)| (id, name.into())) }
    }
}
