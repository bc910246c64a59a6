//! Keeps work that is repeated to a share of the time.

use std::time::Instant;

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
        /// Work that was held up once says little of the next.
        const LONGEST_REST: std::time::Duration = std::time::Duration::from_millis(250);
        self.rests_until = Some(start + (start.elapsed() * parts).min(LONGEST_REST));
    }
}
