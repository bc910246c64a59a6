//! What differs on x86-64: register numbers, the context, and the entry points in assembly.

use std::arch::naked_asm;
use std::ffi::{CStr, c_int, c_void};

use unwind_cursor::remote::Registers;
use unwind_cursor::x86_64::{self, ALL, CALLEE_SAVED};
use unwind_cursor::{Context, FoundBy, Register, UnwindCursor};

use crate::cursor::Cursor;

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

/// As the accessors number them.
#[inline(always)]
pub fn integer_register(number: c_int) -> Option<Register> {
    ALL.get(number as usize).copied().or((number == CFA).then_some(x86_64::SP))
}

/// No floating-point register outlives a call, and libunwind numbers none.
pub fn is_floating_point(_: c_int) -> bool {
    false
}

pub fn floating_point_register(_: c_int) -> Option<Register> {
    None
}

/// Here libunwind gives that name to the frame that was interrupted, and perf relies on it.
pub fn is_signal_frame(cursor: &Cursor) -> bool {
    crate::cursor::either!(cursor, inner => inner.found_by() == FoundBy::SignalFrame)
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
    let Err(error) = unsafe { UnwindCursor::new(&crate::cursor::read_context(context)).resume() };
    crate::abi::code_of(error)
}

/// Passes on the caller's own registers, so that the trace has no frame of ours to skip.
// SAFETY: The body follows the C ABI, and its CFI describes it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn unw_backtrace(ips: *mut usize, capacity: c_int) -> c_int {
    unsafe extern "C" fn trace(ips: *mut usize, capacity: c_int, saved: &[u64; 8]) -> c_int {
        let mut context = Context::in_call(saved[7], saved.as_ptr_range().end as u64);
        CALLEE_SAVED
            .iter()
            .zip(saved)
            .for_each(|(&register, &value)| _ = context.set_reg(register, value));
        // SAFETY: The caller vouches for the buffer.
        unsafe { crate::backtrace::trace(&context, ips, capacity) }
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
    crate::abi::EBADREG
}
