//! Makes every walk end, without cutting a deep one short.

use crate::error::Error;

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
    /// Counts a leap from one `(ip, sp)` to another.
    #[inline]
    pub fn leap(&mut self, from: (u64, u64), to: (u64, u64)) -> Result<(), Error> {
        if to == from || (self.leaps > 0 && to == self.landmark) || self.leaps == MAX_LEAPS {
            return Err(Error::NoProgress);
        }
        self.leaps += 1;
        if self.leaps.is_power_of_two() {
            self.landmark = to;
        }
        Ok(())
    }
}
