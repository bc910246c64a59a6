//! What to sample and how, and why that may be refused.

use std::time::Duration;
use std::{fmt, io};

/// Above this, delivering the signals would take most of the time.
const MAX_HZ: usize = 20_000;

/// The time by which samples are spaced. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The time for which each thread runs, in the kernel too.
    Cpu,
    /// All time, also while a thread waits. Calls such as `poll` and `nanosleep` then fail with
    /// EINTR at each sample.
    Wall,
}

/// The settings for a [`Sampler`](super::Sampler). Not signal-safe.
#[derive(Clone, Debug)]
#[must_use]
pub struct SamplerBuilder {
    hz: u32,
    pub(in crate::profile) clock: Clock,
    /// `None` leaves the choice to us.
    pub(super) signal: Option<i32>,
    pub(super) may_replace_handler: bool,
    pub(super) may_use_perf_events: bool,
    pub(super) threads: Option<Vec<u32>>,
}

/// Why sampling could not start. Not signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartError {
    /// This process already has a profiler or sampler.
    AlreadyRunning,
    /// This setting is zero, or above this limit.
    OutOfRange(&'static str, usize),
    /// This signal has a handler.
    SignalInUse(i32),
    /// This is not a signal that a program may use for its own ends.
    BadSignal(i32),
    /// This process has no thread with this ID.
    NoSuchThread(u32),
    /// What the system refused, and its `errno`.
    System(&'static str, i32),
}

impl SamplerBuilder {
    pub(super) fn new(hz: u32) -> Self {
        let (may_replace_handler, may_use_perf_events) = (false, true);
        Self {
            hz,
            clock: Clock::Cpu,
            signal: None,
            may_replace_handler,
            may_use_perf_events,
            threads: None,
        }
    }

    /// Spaces samples by this clock. The default is [`Clock::Cpu`].
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Uses only this signal, in place of SIGPROF and SIGURG or SIGWINCH. Threads that block it give
    /// no samples.
    ///
    /// Unless it is one of the last two, CPU time is then sampled no faster than the kernel's tick:
    /// a perf event's signal can outlive `execve`, and any other would end the new program.
    pub fn signal(self, signal: i32) -> Self {
        Self { signal: Some(signal), ..self }
    }

    /// Whether to set aside a handler that the signal has, until sampling stops. By default that
    /// is an error.
    pub fn replace_handler(self, may_replace: bool) -> Self {
        Self { may_replace_handler: may_replace, ..self }
    }

    /// Samples only the threads with these IDs, as from `gettid`. By default, all are sampled,
    /// also those that start later.
    pub fn threads(self, ids: impl IntoIterator<Item = u32>) -> Self {
        Self { threads: Some(ids.into_iter().collect()), ..self }
    }

    /// Whether to try `perf_event_open`, which by default it does. Without it, CPU time is sampled
    /// no faster than the kernel's tick.
    pub fn perf_events(self, may_use: bool) -> Self {
        Self { may_use_perf_events: may_use, ..self }
    }

    pub(super) fn timer_signal(&self) -> i32 {
        self.signal.unwrap_or(libc::SIGPROF)
    }

    pub(in crate::profile) fn period(&self) -> Duration {
        Duration::from_secs(1) / self.hz
    }

    pub(super) fn check(&self) -> Result<(), StartError> {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP};
        let is_taken = matches!(
            self.timer_signal(),
            SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGKILL | SIGSEGV | SIGSTOP | SIGSYS | SIGTRAP
        );
        if is_taken {
            return Err(StartError::BadSignal(self.timer_signal()));
        }
        StartError::check_range("rate", self.hz as usize, MAX_HZ)
    }
}

impl StartError {
    pub(in crate::profile) fn check_range(
        setting: &'static str,
        value: usize,
        limit: usize,
    ) -> Result<(), Self> {
        if (1..=limit).contains(&value) { Ok(()) } else { Err(Self::OutOfRange(setting, limit)) }
    }

    pub(super) fn system(attempt: &'static str, error: &io::Error) -> Self {
        Self::System(attempt, error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AlreadyRunning => f.write_str("a profiler is already running in this process"),
            Self::OutOfRange(setting, limit) => {
                write!(f, "the {setting} must be from 1 to {limit}")
            }
            Self::SignalInUse(signal) => {
                write!(f, "signal {signal} already has a handler: choose another")
            }
            Self::BadSignal(signal) => write!(f, "signal {signal} cannot be used for sampling"),
            Self::NoSuchThread(id) => write!(f, "this process has no thread {id}"),
            Self::System(attempt, errno) => {
                write!(f, "cannot {attempt}: {}", io::Error::from_raw_os_error(errno))
            }
        }
    }
}

impl std::error::Error for StartError {}
