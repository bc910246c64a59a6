//! How far two images that agree can be trusted: a change and its undoing may lie between them.

/// In nanoseconds: a reading that follows its sample so soon needs no record to vouch for it.
const PROMPT: u64 = 3_000_000;
/// The same where no conflict is on record. A thread's first deep sample is found this late.
const PROMPT_AT_FIRST: u64 = 10_000_000;
/// A later one needs so many comparisons in a row without a conflict.
const STREAK: u32 = 6;
/// Where conflicts are frequent, nothing is trusted until so many comparisons later.
const PENALTY: u32 = 100;

/// The record of one thread.
#[derive(Default)]
pub struct Steadiness {
    /// A bit for each of the last comparisons, set for a conflict. The latest is lowest.
    conflicts: u64,
    streak: u32,
    penalty: u32,
    /// The time of the later image in the last comparison.
    last: u64,
}

impl Steadiness {
    /// All the samples between the same two images make one comparison.
    pub fn note(&mut self, image_time: u64, is_conflict: bool) {
        if std::mem::replace(&mut self.last, image_time) != image_time {
            self.conflicts <<= 1;
            (self.streak, self.penalty) =
                (self.streak.saturating_add(1), self.penalty.saturating_sub(1));
        }
        if is_conflict {
            (self.conflicts, self.streak) = (self.conflicts | 1, 0);
            if self.conflicts.count_ones() > 10 || (self.conflicts as u16).count_ones() > 4 {
                self.penalty = PENALTY;
            }
        }
    }

    pub fn has_frequent_conflicts(&self) -> bool {
        self.penalty > 0
    }

    /// For a sample whose later image was read after this `delay`.
    pub fn vouches(&self, delay: u64) -> bool {
        let prompt = if self.conflicts == 0 { PROMPT_AT_FIRST } else { PROMPT };
        !self.has_frequent_conflicts() && (delay <= prompt || self.streak >= STREAK)
    }
}
