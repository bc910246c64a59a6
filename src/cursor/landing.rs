//! Going on at a landing pad, which expects the arguments of the abandoned call to be popped.

use super::UnwindCursor;
use crate::arch::Arch;
use crate::error::Error;
use crate::pc::Pc;
use crate::registers::Register;
use crate::space::Space;
use crate::step::row;

/// The call that a frame was in before its instruction pointer was changed.
#[derive(Clone, Copy, Default)]
pub(super) struct CallSite {
    /// Tells which frame this is about, so that a step need not clear it.
    sp: u64,
    /// Zero if the user has set the stack pointer, which then stays as it is.
    return_address: u64,
}

impl<S: Space, A: Arch> UnwindCursor<S, A> {
    /// Call before the user's `value` goes into `register`.
    pub(super) fn note_change(&mut self, register: Register, value: u64) {
        if self.ip_is_exact() {
            return;
        }
        if register == A::SP {
            self.call_site = CallSite { sp: value, return_address: 0 };
        } else if register == A::IP && self.call_site.sp != self.sp() {
            self.call_site = CallSite { sp: self.sp(), return_address: self.ip() };
        }
    }

    /// The stack pointer with which [`resume`](UnwindCursor::resume) goes on, for code that
    /// resumes another process itself. Signal-safe on a local cursor.
    ///
    /// If this frame is in a call, and its instruction pointer has been moved but its stack pointer
    /// not set, the new address is taken for a landing pad. The arguments that the call had pushed
    /// (`DW_CFA_GNU_args_size`) are then popped. Otherwise this is the frame's stack pointer.
    pub fn resume_sp(&self) -> Result<u64, Error> {
        let (sp, call) = (self.get_reg(A::SP)?, self.call_site);
        let is_moved = call.return_address != 0 && call.return_address != self.ip();
        if call.sp != sp || !is_moved || self.ip_is_exact() {
            return Ok(sp);
        }
        Ok(sp.wrapping_add(row::args_size::<A>(Pc::after_call(call.return_address), &self.space)?))
    }
}
