//! Whether a thread's outer frames change slowly enough for its images to be believed.
//!
//! Two images can agree though a change and its undoing lie between them. But then other pairs
//! conflict. So each sample is held until some more pairs have been compared, and is believed only
//! if conflicts have been rare until then.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// An agreement earns one credit. So the balance falls if more than one in six is a conflict.
const CONFLICT_COST: i32 = 5;
/// Trust is lost much sooner than it is regained.
const CREDIT: RangeInclusive<i32> = -100..=CREDIT_IF_LATE;
/// The longest delay of an image that needs no credit, in nanoseconds. A thread's first deep sample
/// is found this late.
const PROMPT: u64 = 10_000_000;
/// A fair coin gets so far in one recording out of 3,000.
const CREDIT_IF_LATE: i32 = 12;
const HELD_COMPARISONS: u64 = 32;
const MAX_HELD_FRAMES: usize = 1 << 17;

/// The record of one thread, and its samples that wait for a verdict.
pub struct Steadiness<S> {
    credit: i32,
    comparisons: u64,
    /// The last comparison that left it in debt by more than one conflict.
    last_debt: Option<u64>,
    /// The time of the later image in the last comparison, and whether that was a conflict.
    last: (u64, bool),
    /// Oldest first.
    held: VecDeque<Held<S>>,
    held_frames: usize,
}

struct Held<S> {
    sample: S,
    frames: usize,
    credit_needed: i32,
    /// How many there had been when it came.
    comparisons: u64,
}

impl<S> Default for Steadiness<S> {
    fn default() -> Self {
        Self {
            credit: 0,
            comparisons: 0,
            last_debt: None,
            last: (0, false),
            held: VecDeque::new(),
            held_frames: 0,
        }
    }
}

impl<S> Steadiness<S> {
    /// All the samples between the same two images make one comparison.
    pub fn note(&mut self, image_time: u64, is_conflict: bool) {
        let is_new = self.last.0 != image_time;
        if is_new || (is_conflict && !self.last.1) {
            self.last = (image_time, is_conflict);
            self.comparisons += u64::from(is_new);
            let change = if is_conflict { -CONFLICT_COST } else { 1 };
            self.credit = (self.credit + change).clamp(*CREDIT.start(), *CREDIT.end());
            if self.credit < -CONFLICT_COST {
                self.last_debt = Some(self.comparisons);
            }
        }
    }

    pub fn has_full_credit(&self) -> bool {
        self.credit == *CREDIT.end()
    }

    /// Takes a sample that has room for so many `frames`, and whose image came with this `delay`.
    pub fn hold(&mut self, sample: S, frames: usize, delay: u64) {
        let credit_needed = if delay <= PROMPT { 0 } else { CREDIT_IF_LATE };
        self.held.push_back(Held { sample, frames, credit_needed, comparisons: self.comparisons });
        self.held_frames += frames;
    }

    /// The oldest sample, and whether it is believed.
    pub fn release(&mut self) -> Option<(S, bool)> {
        let oldest = self.held.pop_front()?;
        self.held_frames -= oldest.frames;
        let has_seen_debt = self.last_debt >= Some(oldest.comparisons);
        Some((oldest.sample, !has_seen_debt && self.credit >= oldest.credit_needed))
    }

    /// The same, if it has waited for long enough or its room is needed.
    pub fn release_if_due(&mut self) -> Option<(S, bool)> {
        let is_due = self.held.front()?.comparisons + HELD_COMPARISONS <= self.comparisons;
        if is_due || self.held_frames > MAX_HELD_FRAMES { self.release() } else { None }
    }
}
