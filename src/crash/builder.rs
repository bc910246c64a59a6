//! What to report, and where.

use std::ffi::{OsStr, OsString, c_int};
use std::fmt;
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::descriptors::KeptFile;
use super::error::InstallError;
use super::helper::Helper;
use super::report::Limits;
use super::settings::{Destination, Settings};
use super::{handler, threads};
use crate::signals::{Action, FAULTS};

/// The settings for the crash handler. Not signal-safe.
#[must_use]
pub struct Builder {
    fatal: Vec<c_int>,
    dump: Option<c_int>,
    destination: Destination,
    has_all_threads: bool,
    earlier_handlers_go_first: Option<bool>,
    limits: Limits,
    helper: Option<(Vec<OsString>, Duration)>,
}

impl Builder {
    pub(super) fn new() -> Self {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
        Self {
            fatal: vec![SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP],
            dump: None,
            destination: Destination::StandardError,
            has_all_threads: true,
            earlier_handlers_go_first: None,
            limits: Limits::DEFAULT,
            helper: None,
        }
    }

    /// Treats this signal as a crash too, such as SIGTERM or SIGSYS.
    pub fn also_on(mut self, signal: i32) -> Self {
        if !self.fatal.contains(&signal) {
            self.fatal.push(signal);
        }
        self
    }

    /// On this signal, such as SIGUSR1, reports all threads and lets the program go on.
    pub fn dump_on(self, signal: i32) -> Self {
        Self { dump: Some(signal), ..self }
    }

    /// Writes to this file, pipe or socket, in place of standard error. Should the program close the
    /// descriptor, the report goes to standard error after all.
    pub fn descriptor(self, out: impl Into<OwnedFd>) -> Self {
        Self { destination: Destination::File(KeptFile::new(out.into())), ..self }
    }

    /// Gives each line, with its newline, to `write`. Should that crash or get stuck, the report
    /// goes to standard error.
    ///
    /// # Safety
    ///
    /// `write` runs in a signal handler. It must be signal-safe, and can be abandoned at any point
    /// as if by `longjmp`.
    #[allow(unsafe_code)]
    pub unsafe fn callback(self, write: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { destination: Destination::Callback(Box::new(write)), ..self }
    }

    /// Whether a crash report has the other threads' stacks, as by default it does.
    pub fn all_threads(self, has_all_threads: bool) -> Self {
        Self { has_all_threads, ..self }
    }

    /// Whether handlers that were installed before this one get each fault before it is reported.
    ///
    /// With `true`, a fault from which one recovers is never reported, but neither is one at which
    /// it calls `_exit`. With `false`, each is. By default they go first for the faults that
    /// runtimes cause on purpose: see `docs/crashes.md`.
    pub fn earlier_handlers_first(self, go_first: bool) -> Self {
        Self { earlier_handlers_go_first: Some(go_first), ..self }
    }

    /// How long the other threads have to answer, all together. The default is one second.
    pub fn thread_timeout(self, for_threads: Duration) -> Self {
        Self { limits: Limits { for_threads, ..self.limits }, ..self }
    }

    /// Gives a report up once it has been stuck for this long. The default is five seconds, and
    /// zero is never.
    pub fn watchdog(self, when_stuck: Duration) -> Self {
        Self { limits: Limits { when_stuck, ..self.limits }, ..self }
    }

    /// Once a report is out, pipes it through this program, such as `["unwind", "symbolize"]`, and
    /// writes the result too. The program is looked up in `PATH` now, and is killed after `limit`.
    pub fn symbolizer(
        self,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        limit: Duration,
    ) -> Self {
        let words = command.into_iter().map(|word| word.as_ref().into()).collect();
        Self { helper: Some((words, limit)), ..self }
    }

    /// Installs the handler for the whole process, and gives this thread an
    /// [alternate stack](super::install_alternate_stack).
    pub fn install(self) -> Result<(), InstallError> {
        let with_action = |signal: c_int| {
            let is_free = !matches!(signal, libc::SIGKILL | libc::SIGSTOP | threads::SIGNAL);
            let action = Action::of(signal).filter(|_| is_free);
            action.map(|action| (signal, action)).ok_or(InstallError::BadSignal(signal))
        };
        let fatal = self.fatal.iter().copied().map(with_action).collect::<Result<_, _>>()?;
        if let Some((signal, _)) = self.dump.map(with_action).transpose()?
            && (self.fatal.contains(&signal) || FAULTS.contains(&signal))
        {
            return Err(InstallError::BadSignal(signal));
        }
        let helper = self.helper.map(|(words, limit)| Helper::find(&words, limit)).transpose()?;
        let Self { dump, destination, has_all_threads, earlier_handlers_go_first, limits, .. } =
            self;
        handler::install(Settings {
            fatal,
            dump,
            destination,
            has_all_threads,
            earlier_handlers_go_first,
            limits,
            helper,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("signals", &self.fatal).finish_non_exhaustive()
    }
}
