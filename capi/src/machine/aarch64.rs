//! What differs on aarch64: register numbers, the context, and the entry points in assembly.

use std::arch::naked_asm;
use std::ffi::{CStr, c_int, c_void};

use unwind_cursor::aarch64::{ALL, CALLEE_SAVED};
use unwind_cursor::remote::Registers;
use unwind_cursor::{Context, Register};

use crate::cursor::Cursor;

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

/// As the accessors number them.
#[inline(always)]
pub fn integer_register(number: c_int) -> Option<Register> {
    ALL[..33].get(number as usize).copied()
}

pub fn is_floating_point(number: c_int) -> bool {
    (64..96).contains(&number)
}

/// Only the lower halves of v8 to v15 outlive a call.
pub fn floating_point_register(number: c_int) -> Option<Register> {
    let is_it = |register: &Register| c_int::from(register.dwarf_number()) == number;
    CALLEE_SAVED.iter().copied().find(is_it).filter(|_| is_floating_point(number))
}

pub fn is_signal_frame(cursor: &Cursor) -> bool {
    crate::cursor::either!(cursor, inner => inner.is_signal_frame())
}

pub fn context_in(registers: &mut Registers) -> Option<&mut Context> {
    if let Registers::Aarch64(context) = registers { Some(context) } else { None }
}

/// Where an `unw_context_t` has x0, and then the record with the vector registers.
const GENERAL: usize = 184;
const RECORD: usize = 464;
/// The record's magic number and size, as the kernel writes them.
const RECORD_HEADER: u64 = 528 << 32 | 0x4650_8001;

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

// SAFETY: The body follows the C ABI, and writes only to the context.
#[unsafe(naked)]
#[unsafe(export_name = common!("getcontext"))]
unsafe extern "C" fn getcontext(context: *mut c_void) -> c_int {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
        "str x\\n, [x0, {general} + 8 * \\n]",
        ".endr",
        "mov x1, sp",
        "stp x1, x30, [x0, {general} + 8 * 31]",
        "ldr x1, ={header}",
        "str x1, [x0, {record}]",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "str q\\n, [x0, {record} + 16 + 16 * \\n]",
        ".endr",
        "mov w0, 0",
        "ret",
        ".ltorg",
        ".cfi_endproc",
        general = const GENERAL,
        record = const RECORD,
        header = const RECORD_HEADER,
    )
}

/// Passes on the caller's own registers, so that the trace has no frame of ours to skip.
// SAFETY: The body follows the C ABI, and its CFI describes it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn unw_backtrace(ips: *mut usize, capacity: c_int) -> c_int {
    unsafe extern "C" fn trace(ips: *mut usize, capacity: c_int, saved: &[u64; 12]) -> c_int {
        let mut context = Context::in_call(saved[11], saved.as_ptr_range().end as u64);
        CALLEE_SAVED
            .iter()
            .zip(&saved[..11])
            .for_each(|(&register, &value)| _ = context.set_reg(register, value));
        // SAFETY: The caller vouches for the buffer.
        unsafe { crate::backtrace::trace(&context, ips, capacity) }
    }
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x19, x20, [sp, -96]!",
        ".cfi_def_cfa_offset 96",
        ".irp n, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30",
        "str x\\n, [sp, 8 * (\\n - 19)]",
        ".endr",
        ".cfi_offset x30, -8",
        "mov x2, sp",
        "bl {trace}",
        "ldr x30, [sp, 88]",
        ".cfi_restore x30",
        "add sp, sp, 96",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
        trace = sym trace,
    )
}

/// Rust has no type for the `long double` that this takes in q0.
// SAFETY: The body only moves an argument.
#[unsafe(naked)]
#[unsafe(export_name = local!("set_fpreg"))]
unsafe extern "C" fn set_fpreg() -> c_int {
    unsafe extern "C" fn set(cursor: &mut Cursor, number: c_int, bits: u64) -> c_int {
        // SAFETY: The caller vouches for the frame.
        crate::abi::status(|| unsafe {
            crate::registers::write(
                cursor,
                floating_point_register(number).ok_or(crate::abi::EBADREG)?,
                bits,
            )
        })
    }
    naked_asm!(".cfi_startproc", "bti c", "fmov x2, d0", "b {set}", ".cfi_endproc", set = sym set)
}
