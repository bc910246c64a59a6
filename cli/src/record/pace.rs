//! Keeps work that is repeated to a share of the time.

use std::time::{Duration, Instant};

/// How much rest can be saved up, or owed. Work that is slow only once then leaves no gap.
const SLACK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub struct Pace {
    rests_until: Option<Instant>,
}

impl Pace {
    pub fn is_due(self) -> bool {
        self.rests_until.is_none_or(|end| Instant::now() >= end)
    }

    /// Notes work that began at `start` and has just ended. It is to take one part in `parts` of
    /// the time.
    pub fn note(&mut self, start: Instant, parts: u32) {
        let earliest = start.checked_sub(SLACK).unwrap_or(start);
        let from = self.rests_until.map_or(earliest, |end| end.max(earliest));
        self.rests_until = Some((from + start.elapsed() * parts).min(Instant::now() + SLACK));
    }
}
