//! Reading an `unw_context_t`.

use std::ffi::{c_int, c_void};

use unwind_cursor::{Context, native};

use crate::abi::{self, Status};
use crate::machine;

/// Programs also pass a handler's context without saying so. Taking the instruction pointer as
/// exact is right for that, and for the instruction after `unw_getcontext` too.
///
/// # Safety
///
/// `raw` must point at an `unw_context_t`.
#[inline(always)]
pub unsafe fn read_context(raw: *mut c_void) -> Context {
    let mut context = Context::at_instruction(0, 0);
    for &register in native::ALL {
        if let Some(slot) = machine::slot(raw, register) {
            // SAFETY: The slot is in the context.
            _ = context.set_reg(register, unsafe { slot.read_volatile() });
        }
    }
    context
}

/// # Safety
///
/// `raw` must point at an `unw_context_t`, and at a handler's if `flags` say so.
#[inline(always)]
pub unsafe fn context_by_flags(raw: *mut c_void, flags: c_int) -> Status<Context> {
    // SAFETY: The caller vouches for it.
    unsafe {
        match flags {
            0 => Ok(read_context(raw)),
            1 => Ok(Context::from_signal(&*raw.cast())),
            _ => Err(abi::EINVAL),
        }
    }
}
