//! What the installed handler goes by.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;

use super::descriptors::KeptFile;
use super::helper::Helper;
use super::output::Sink;
use super::report::Limits;
use crate::signals::{Action, Mask};

type Callback = Box<dyn Fn(&[u8]) + Send + Sync>;

pub(super) struct Settings {
    /// Each with the action that it had. Not on the heap, which a crash may have overwritten.
    pub fatal: ArrayVec<(c_int, Action), 64>,
    pub dump: Option<c_int>,
    pub destination: Destination,
    pub has_all_threads: bool,
    pub earlier_handlers_go_first: Option<bool>,
    pub limits: Limits,
    pub helper: Option<Helper>,
}

pub(super) enum Destination {
    StandardError,
    File(KeptFile),
    Callback(Callback),
}

/// The signals whose earlier handler was for one use only, and has had it.
static SPENT: AtomicU64 = AtomicU64::new(0);

impl Settings {
    /// What the signal would do without us.
    pub fn earlier_action(&self, signal: c_int) -> Action {
        match self.fatal.iter().find(|&&(other, _)| other == signal) {
            Some(&(_, action)) if !Mask(SPENT.load(Relaxed)).contains(signal) => action,
            _ => Action::default(),
        }
    }

    /// Like [`Self::earlier_action`], for a handler that is about to be called.
    pub fn use_earlier_action(&self, signal: c_int) -> Action {
        let action = self.earlier_action(signal);
        if action.has_flag(libc::SA_RESETHAND) {
            SPENT.fetch_or(Mask::of(&[signal]).0, Relaxed);
        }
        action
    }

    /// Puts `ours` back in front of an earlier handler that has installed itself again.
    pub fn rearm_earlier_action(&self, signal: c_int, ours: Action) {
        SPENT.fetch_and(!Mask::of(&[signal]).0, Relaxed);
        ours.set(signal);
    }
}

impl Destination {
    /// Call this once it is sure to be used.
    pub fn claim(&self) {
        self.file().inspect(|file| file.mark());
    }

    pub fn file(&self) -> Option<&KeptFile> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn sink(&self) -> Sink<'_> {
        match self {
            Self::StandardError => Sink::StandardError,
            Self::File(file) => Sink::File(file),
            Self::Callback(write) => Sink::Callback(write),
        }
    }
}
