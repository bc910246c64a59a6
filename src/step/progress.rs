//! Makes every walk end, without cutting a deep one short.

use crate::arch::Arch;
use crate::error::Error;
use crate::state::State;

/// Far more signal frames and stack switches than a real stack has.
const MAX_LEAPS: u32 = 1 << 16;

/// An ordinary step reads its return address from the stack that it passes over, so such steps
/// must run out. Only the others, the *leaps*, need watching: out of a leaf or a signal frame, or
/// onto another stack.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    leaps: u32,
    /// The `(ip, sp)` reached by the last leap whose number was a power of two. Any cycle comes
    /// back to it (Brent's method).
    landmark: (u64, u64),
}

impl Progress {
    pub fn check<A: Arch>(&mut self, frame: &State<A>, caller: &State<A>) -> Result<(), Error> {
        let place = (caller.pc().address, caller.sp());
        if place.0 == 0 && !caller.is_exact {
            return Err(Error::NullReturnAddress);
        }
        if caller.slot(A::IP).is_some_and(|slot| (frame.sp()..caller.sp()).contains(&slot)) {
            return Ok(());
        }
        let repeats =
            place == (frame.pc().address, frame.sp()) || (self.leaps > 0 && place == self.landmark);
        if repeats || self.leaps == MAX_LEAPS {
            return Err(Error::NoProgress);
        }
        self.leaps += 1;
        if self.leaps.is_power_of_two() {
            self.landmark = place;
        }
        Ok(())
    }
}
