//! Whether a call could have led to some address.

use super::Code;
use super::search::{EXACT_SPAN, Outcome, Traveller, Verdict, search};
use crate::arch::{Arch, Flow, Instruction};

/// False only if the function at `entry` is seen neither to hold `address`, nor to jump away.
#[inline(never)]
pub(crate) fn may_lead_to<A: Arch>(code: &Code<'_>, entry: u64, address: u64) -> bool {
    let mut tour = Tour { entry, goal: address, end: entry };
    // A landing pad follows the code that a search reaches.
    search::<A>(code, entry, 4096, &mut tour) != Outcome::NoWay
        || (entry..tour.end.saturating_add(MAX_PADS)).contains(&address)
}

/// The bytes of landing pads that a small function may have.
const MAX_PADS: u64 = 256;

struct Tour {
    entry: u64,
    goal: u64,
    /// Of the furthest instruction so far.
    end: u64,
}

impl Traveller for Tour {
    fn pass(&mut self, address: u64, instruction: &Instruction) -> Verdict {
        self.end = self.end.max(instruction.end);
        let is_away = address.wrapping_sub(self.entry) >= EXACT_SPAN
            || matches!(instruction.flow, Flow::Import | Flow::IndirectJump);
        if is_away || (address..instruction.end).contains(&self.goal) {
            Verdict::Arrived
        } else {
            Verdict::GoOn
        }
    }
}
