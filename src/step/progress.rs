//! Makes every walk end, without cutting a deep one short.

use crate::arch::Arch;
use crate::error::Error;
use crate::state::{Caller, State};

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

impl<A: Arch> State<A> {
    /// Call before moving to `caller`, which `is_exact` if it was interrupted.
    #[inline]
    pub fn check_progress(&mut self, caller: Caller, is_exact: bool) -> Result<(), Error> {
        if caller.ip == 0 && !is_exact {
            return Err(Error::NullReturnAddress);
        }
        if caller.ip_slot != 0 && (self.sp()..caller.sp).contains(&caller.ip_slot) {
            return Ok(());
        }
        let (here, there) = ((self.pc().address, self.sp()), (caller.ip, caller.sp));
        let Progress { leaps, landmark } = &mut self.progress;
        if there == here || (*leaps > 0 && there == *landmark) || *leaps == MAX_LEAPS {
            return Err(Error::NoProgress);
        }
        *leaps += 1;
        if leaps.is_power_of_two() {
            *landmark = there;
        }
        Ok(())
    }
}
