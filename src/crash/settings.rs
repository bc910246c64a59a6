//! What the installed handler goes by.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};

use arrayvec::ArrayVec;

use super::helper::Helper;
use super::output::Sink;
use super::report::Limits;
use crate::signals::Action;

type Callback = Box<dyn Fn(&[u8]) + Send + Sync>;

pub(super) struct Settings {
    /// Each with the action that it had. Not on the heap, which a crash may have overwritten.
    pub fatal: ArrayVec<(c_int, Action), 64>,
    pub dump: Option<c_int>,
    pub destination: Destination,
    pub has_all_threads: bool,
    pub limits: Limits,
    pub helper: Option<Helper>,
}

pub(super) enum Destination {
    StandardError,
    Descriptor(OwnedFd),
    Callback(Callback),
}

impl Destination {
    pub fn sink(&self) -> Sink<'_> {
        match self {
            Self::StandardError => Sink::STANDARD_ERROR,
            Self::Descriptor(out) => Sink::Descriptor(out.as_raw_fd()),
            Self::Callback(write) => Sink::Callback(write),
        }
    }
}
