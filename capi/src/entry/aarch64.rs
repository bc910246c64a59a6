//! The functions whose code differs on aarch64, most because they take registers as they are.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

use unwind_cursor::Context;
use unwind_cursor::aarch64::CALLEE_SAVED;

use crate::cursor::Cursor;
use crate::machine::{GENERAL, RECORD, RECORD_HEADER, floating_point_register};
use crate::{abi, backtrace, registers};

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
        for (&register, &value) in CALLEE_SAVED.iter().zip(&saved[..11]) {
            _ = context.set_reg(register, value);
        }
        // SAFETY: The caller vouches for the buffer.
        unsafe { backtrace::trace(&context, ips, capacity) }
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
        abi::status(|| unsafe {
            registers::write(cursor, floating_point_register(number).ok_or(abi::EBADREG)?, bits)
        })
    }
    naked_asm!(".cfi_startproc", "bti c", "fmov x2, d0", "b {set}", ".cfi_endproc", set = sym set)
}
