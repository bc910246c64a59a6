//! What differs on aarch64: register numbers, and the layout of a context.

use std::ffi::{CStr, c_int, c_void};

use unwind_cursor::aarch64::{ALL, CALLEE_SAVED, VG};
use unwind_cursor::remote::Registers;
use unwind_cursor::{Context, CursorSpace, Register, UnwindCursor};

macro_rules! arch {
    () => {
        "aarch64"
    };
}

pub const CURSOR_SIZE: usize = 2000;
/// A cursor takes this number for the instruction pointer, and an accessor for x30.
pub const IP: c_int = 30;

#[rustfmt::skip]
pub const NAMES: &[&CStr] = &[
    c"x0", c"x1", c"x2", c"x3", c"x4", c"x5", c"x6", c"x7", c"x8", c"x9", c"x10", c"x11", c"x12",
    c"x13", c"x14", c"x15", c"ip0", c"ip1", c"x18", c"x19", c"x20", c"x21", c"x22", c"x23", c"x24",
    c"x25", c"x26", c"x27", c"x28", c"fp", c"lr", c"sp", c"pc", c"pstate",
    c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"",
    c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"", c"",
    c"v0", c"v1", c"v2", c"v3", c"v4", c"v5", c"v6", c"v7", c"v8", c"v9", c"v10", c"v11", c"v12",
    c"v13", c"v14", c"v15", c"v16", c"v17", c"v18", c"v19", c"v20", c"v21", c"v22", c"v23", c"v24",
    c"v25", c"v26", c"v27", c"v28", c"v29", c"v30", c"v31", c"fpsr", c"fpcr",
];

/// The register that `access_reg` knows by this number.
#[inline(always)]
pub fn integer_register(number: c_int) -> Option<Register> {
    if number == 46 { Some(VG) } else { ALL[..33].get(number as usize).copied() }
}

pub fn is_floating_point(number: c_int) -> bool {
    (64..96).contains(&number)
}

/// Only the lower halves of v8 to v15 outlive a call.
pub fn floating_point_register(number: c_int) -> Option<Register> {
    if !is_floating_point(number) {
        return None;
    }
    let has_number = |register: &Register| c_int::from(register.dwarf_number()) == number;
    CALLEE_SAVED.iter().copied().find(has_number)
}

pub fn is_signal_frame<S: CursorSpace>(cursor: &UnwindCursor<S>) -> bool {
    cursor.is_signal_frame()
}

pub fn context_in(registers: &mut Registers) -> Option<&mut Context> {
    if let Registers::Aarch64(context) = registers { Some(context) } else { None }
}

/// Where an `unw_context_t` has x0, and then the record with the vector registers.
pub const GENERAL: usize = 184;
pub const RECORD: usize = 464;
/// The record's magic number and size, as the kernel writes them.
pub const RECORD_HEADER: u64 = 528 << 32 | 0x4650_8001;

/// Where an `unw_context_t` has a register. The `unw_getcontext` of libunwind's own header writes
/// no record.
#[inline(always)]
pub fn slot(context: *mut c_void, register: Register) -> Option<*mut u64> {
    let word = |offset: usize| context.wrapping_byte_add(offset).cast::<u64>();
    match usize::from(register.dwarf_number()) {
        number @ ..=32 => Some(word(GENERAL + 8 * number)),
        // SAFETY: Callers pass a whole context.
        number @ 64.. if unsafe { word(RECORD).read_volatile() } == RECORD_HEADER => {
            Some(word(RECORD + 16 + 16 * (number - 64)))
        }
        _ => None,
    }
}
