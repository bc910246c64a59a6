//! The functions whose code differs on x86-64, most because they take registers as they are.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

use unwind_cursor::x86_64::CALLEE_SAVED;
use unwind_cursor::{Context, UnwindCursor};

use crate::context::read_context;
use crate::{abi, backtrace};

// SAFETY: The body follows the C ABI, and writes only to the registers of the context.
#[unsafe(naked)]
#[unsafe(export_name = common!("getcontext"))]
unsafe extern "C" fn getcontext(context: *mut c_void) -> c_int {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        ".set .Lslot, 40",
        ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
        "mov [rdi + .Lslot], \\register",
        ".set .Lslot, .Lslot + 8",
        ".endr",
        "lea rax, [rsp + 8]",
        "mov [rdi + 160], rax",
        "mov rax, [rsp]",
        "mov [rdi + 168], rax",
        "xor eax, eax",
        "ret",
        ".cfi_endproc",
    )
}

#[unsafe(export_name = common!("setcontext"))]
unsafe extern "C" fn setcontext(context: *mut c_void) -> c_int {
    // SAFETY: The caller vouches that the context's frame is live.
    let Err(error) = unsafe { UnwindCursor::new(&read_context(context)).resume() };
    abi::code_of(error)
}

/// Passes on the caller's own registers, so that the trace has no frame of ours to skip.
// SAFETY: The body follows the C ABI, and its CFI describes it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn unw_backtrace(ips: *mut usize, capacity: c_int) -> c_int {
    unsafe extern "C" fn trace(ips: *mut usize, capacity: c_int, saved: &[u64; 8]) -> c_int {
        let mut context = Context::in_call(saved[7], saved.as_ptr_range().end as u64);
        for (&register, &value) in CALLEE_SAVED.iter().zip(saved) {
            _ = context.set_reg(register, value);
        }
        // SAFETY: The caller vouches for the buffer.
        unsafe { backtrace::trace(&context, ips, capacity) }
    }
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        ".irp register, rax, r15, r14, r13, r12, rbp, rbx",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdx, rsp",
        "call {trace}",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        trace = sym trace,
    )
}

#[unsafe(export_name = local!("set_fpreg"))]
extern "C" fn set_fpreg() -> c_int {
    abi::EBADREG
}
