//! How well sampling went.

use std::fmt;
use std::time::Duration;

/// How well sampling went. It displays as one line. Signal-safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many samples there were.
    pub samples: u64,
    /// How many of them a profiler had no room for.
    pub dropped: u64,
    /// How many more were lost before they reached the profiler, as from a perf event's full buffer.
    pub lost: u64,
    /// How many of a profiler's stacks ended before their thread's root.
    pub cut_short: u64,
    /// The sum of the samples' weights.
    pub sampled: Duration,
    /// The time that no sample stands for, not even a lost one: that of threads which block the
    /// signal or live for less than a period. For wall time it is a lower bound, since a thread that
    /// was never seen counts only with its CPU time.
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

    pub(in crate::profile) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add, Duration::saturating_add)
    }

    pub(in crate::profile) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub, Duration::saturating_sub)
    }

    fn combine(
        self,
        other: Self,
        counts: fn(u64, u64) -> u64,
        times: fn(Duration, Duration) -> Duration,
    ) -> Self {
        Self {
            samples: counts(self.samples, other.samples),
            dropped: counts(self.dropped, other.dropped),
            lost: counts(self.lost, other.lost),
            cut_short: counts(self.cut_short, other.cut_short),
            sampled: times(self.sampled, other.sampled),
            unsampled: times(self.unsampled, other.unsampled),
            in_handler: times(self.in_handler, other.in_handler),
            elapsed: times(self.elapsed, other.elapsed),
        }
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, dropped, cut_short, sampled, unsampled, .. } = self;
        write!(f, "{samples} samples at {:.0} Hz for {sampled:.2?}; ", self.rate())?;
        if self.lost > 0 {
            write!(f, "{} lost, ", self.lost)?;
        }
        write!(f, "{dropped} dropped, {cut_short} cut short, {unsampled:.2?} not sampled")
    }
}
