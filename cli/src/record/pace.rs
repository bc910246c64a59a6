//! Keeps work that is repeated to a share of the time.

use std::time::{Duration, Instant};

/// How much rest can be saved up, and how much is owed for work that is slow only once.
const SLACK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub struct Pace {
    rests_until: Option<Instant>,
    /// The time that the last piece of work and its rest were to take.
    last_turn: Duration,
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
        let turn = start.elapsed() * parts;
        let longest_rest = std::mem::replace(&mut self.last_turn, turn).max(SLACK);
        self.rests_until = Some((from + turn).min(Instant::now() + longest_rest));
    }
}
