//! How well sampling went.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::settings::{Clock, SamplerBuilder};
use crate::signals::now;

/// How well sampling went. It displays as one line. Signal-safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many samples there were.
    pub samples: u64,
    /// How many of them a profiler had no room for.
    pub dropped: u64,
    /// How many of a profiler's stacks ended before their thread's root.
    pub cut_short: u64,
    /// The sum of the samples' weights.
    pub sampled: Duration,
    /// The process's CPU time that no sample stands for: that of threads which block the signal or
    /// live for about a millisecond. Zero unless the CPU time of all threads was sampled.
    pub unsampled: Duration,
    /// The time spent in the signal handler, without the delivery of the signals.
    pub in_handler: Duration,
    /// How long sampling lasted.
    pub elapsed: Duration,
}

impl Statistics {
    /// The rate that was delivered: samples for each second on a thread's clock.
    pub fn rate(&self) -> f64 {
        if self.samples == 0 { 0.0 } else { self.samples as f64 / self.sampled.as_secs_f64() }
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, dropped, cut_short, sampled, unsampled, .. } = self;
        write!(f, "{samples} samples at {:.0} Hz for {sampled:.2?}; ", self.rate())?;
        write!(f, "{dropped} dropped, {cut_short} cut short, {unsampled:.2?} not sampled")
    }
}

/// Times are in nanoseconds.
pub(super) struct Totals {
    pub samples: AtomicU64,
    pub sampled: AtomicU64,
    pub in_handler: AtomicU64,
    /// The CPU time of the thread that looks for new ones.
    pub watching: AtomicU64,
    start: Instant,
    /// The process's, if all of it is to be sampled.
    cpu_at_start: Option<u64>,
}

impl Totals {
    pub fn new(settings: &SamplerBuilder) -> Self {
        let covers_process = settings.clock == Clock::Cpu && settings.threads.is_none();
        let cpu_at_start = now(libc::CLOCK_PROCESS_CPUTIME_ID).filter(|_| covers_process);
        let [samples, sampled, in_handler, watching] = Default::default();
        Self { samples, sampled, in_handler, watching, start: Instant::now(), cpu_at_start }
    }

    pub fn statistics(&self) -> Statistics {
        let used = self
            .cpu_at_start
            .and_then(|start| now(libc::CLOCK_PROCESS_CPUTIME_ID)?.checked_sub(start));
        let accounted = self.sampled.load(Relaxed) + self.watching.load(Relaxed);
        Statistics {
            samples: self.samples.load(Relaxed),
            sampled: Duration::from_nanos(self.sampled.load(Relaxed)),
            unsampled: Duration::from_nanos(used.unwrap_or(0).saturating_sub(accounted)),
            in_handler: Duration::from_nanos(self.in_handler.load(Relaxed)),
            elapsed: self.start.elapsed(),
            ..Statistics::default()
        }
    }
}
