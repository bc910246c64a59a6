//! What differs on x86-64: register numbers, and the layout of a context.

use std::ffi::{CStr, c_int, c_void};

use unwind_cursor::remote::Registers;
use unwind_cursor::x86_64::{self, ALL};
use unwind_cursor::{Context, CursorSpace, FoundBy, Register, UnwindCursor};

macro_rules! arch {
    () => {
        "x86_64"
    };
}

pub const CURSOR_SIZE: usize = 1016;
pub const IP: c_int = 16;
/// The number for the callee's CFA, which is the stack pointer.
const CFA: c_int = 17;

pub const NAMES: &[&CStr] = &[
    c"RAX", c"RDX", c"RCX", c"RBX", c"RSI", c"RDI", c"RBP", c"RSP", c"R8", c"R9", c"R10", c"R11",
    c"R12", c"R13", c"R14", c"R15", c"RIP",
];

/// The register that `access_reg` knows by this number.
#[inline(always)]
pub fn integer_register(number: c_int) -> Option<Register> {
    if number == CFA { Some(x86_64::SP) } else { ALL.get(number as usize).copied() }
}

/// No floating-point register outlives a call, and libunwind numbers none.
pub fn is_floating_point(_: c_int) -> bool {
    false
}

pub fn floating_point_register(_: c_int) -> Option<Register> {
    None
}

/// Here libunwind's signal frame is the interrupted one, not the trampoline. perf relies on that.
pub fn is_signal_frame<S: CursorSpace>(cursor: &UnwindCursor<S>) -> bool {
    cursor.found_by() == FoundBy::SignalFrame
}

pub fn context_in(registers: &mut Registers) -> Option<&mut Context> {
    if let Registers::X86_64(context) = registers { Some(context) } else { None }
}

/// Where an `unw_context_t` has a register.
#[inline(always)]
pub fn slot(context: *mut c_void, register: Register) -> Option<*mut u64> {
    use libc::*;
    const ORDER: [c_int; 17] = [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ];
    let registers = context.wrapping_byte_add(std::mem::offset_of!(ucontext_t, uc_mcontext));
    Some(
        registers
            .cast::<u64>()
            .wrapping_add(*ORDER.get(usize::from(register.dwarf_number()))? as usize),
    )
}
