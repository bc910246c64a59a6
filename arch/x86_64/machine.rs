//! The assembly: capturing and restoring registers, loads, stores and system calls.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;

use super::{ALL, X86_64};
use crate::arch::{Arch, Context};
use crate::registers::{Register, RegisterMask};

/// What `libc::getcontext` stores and a caller can rely on.
pub(crate) const GETCONTEXT_SAVES: RegisterMask = X86_64::PRESERVED;

/// Where such a context has its return address, given the code at its pc.
pub(crate) fn getcontext_return_register(_: u64) -> Register {
    X86_64::IP
}

/// The caller's registers, as they will be when this returns.
// SAFETY: The body follows the C ABI: it fills every field of the result, to which rdi points,
// returns that pointer, and changes only rax and rcx.
#[unsafe(naked)]
pub(crate) extern "C" fn capture() -> Context {
    naked_asm!(
        ".cfi_startproc",
        "xor eax, eax",
        ".irp index, 0, 1, 2, 4, 5, 8, 9, 10, 11",
        "mov [rdi + 8 * \\index], rax",
        ".endr",
        "mov [rdi + 8 * 3], rbx",
        "mov [rdi + 8 * 6], rbp",
        "lea rcx, [rsp + 8]",
        "mov [rdi + 8 * 7], rcx",
        ".irp index, 12, 13, 14, 15",
        "mov [rdi + 8 * \\index], r\\index",
        ".endr",
        "mov rcx, [rsp]",
        "mov [rdi + 8 * 16], rcx",
        "mov qword ptr [rdi + {known}], {preserved}",
        "mov [rdi + {ucontext}], rax",
        "mov rax, rdi",
        "ret",
        ".cfi_endproc",
        known = const offset_of!(Context, known),
        ucontext = const offset_of!(Context, ucontext),
        preserved = const X86_64::PRESERVED.bits(),
    )
}

/// Loads every register but r10 and r11 from `values`, and goes on at their ip.
///
/// # Safety
///
/// The values must be those of a live frame of this thread.
pub(crate) unsafe fn jump(values: &[u64; ALL.len()]) -> ! {
    // SAFETY: The caller vouches for the target. rsp moves last, so that a signal cannot
    // overwrite `values` while they are being read.
    unsafe {
        asm!(
            "mov rax, [r10]",
            "mov rdx, [r10 + 8 * 1]",
            "mov rcx, [r10 + 8 * 2]",
            "mov rbx, [r10 + 8 * 3]",
            "mov rsi, [r10 + 8 * 4]",
            "mov rdi, [r10 + 8 * 5]",
            "mov rbp, [r10 + 8 * 6]",
            ".irp index, 8, 9, 12, 13, 14, 15",
            "mov r\\index, [r10 + 8 * \\index]",
            ".endr",
            "mov r11, [r10 + 8 * 16]",
            "mov rsp, [r10 + 8 * 7]",
            "jmp r11",
            in("r10") values,
            options(noreturn),
        )
    }
}

/// Calls `function` with `argument`, on the stack that ends at `top`.
///
/// # Safety
///
/// That stack must be aligned to 16 bytes, large enough, and used by nothing else.
// SAFETY: The body follows the C ABI, and its CFI describes it.
#[cfg(any(feature = "crash", feature = "profile"))]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_on_stack(
    argument: usize,
    function: extern "C" fn(usize),
    top: usize,
) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Returns from the signal whose `ucontext_t` this is. `into_call` says that its registers now
/// describe a return from a call, not the interrupted instruction.
///
/// # Safety
///
/// `ucontext` must be the kernel's, for a handler that is running on this thread.
pub(crate) unsafe fn return_from_signal(ucontext: u64, into_call: bool) -> ! {
    const DIRECTION_FLAG: i64 = 1 << 10;
    if into_call {
        let context = ucontext as *mut libc::ucontext_t;
        // SAFETY: The caller vouches for the pointer. Callers expect this flag to be clear.
        unsafe { (*context).uc_mcontext.gregs[libc::REG_EFL as usize] &= !DIRECTION_FLAG };
    }
    // SAFETY: This is what the signal trampoline does, with the stack pointer that it would have.
    unsafe {
        asm!(
            "mov rsp, {ucontext}",
            "syscall",
            ucontext = in(reg) ucontext,
            in("rax") libc::SYS_rt_sigreturn,
            options(noreturn),
        )
    }
}

/// Reads eight bytes that Rust may consider uninitialised, borrowed or freed.
///
/// # Safety
///
/// They must be mapped and readable.
#[inline(always)]
pub(crate) unsafe fn load(address: u64) -> u64 {
    let value: u64;
    // SAFETY: The caller vouches for the address.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) value, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    value
}

#[inline(always)]
pub(crate) fn has_memory_tags(_: fn() -> u64) -> bool {
    false
}

/// # Safety
///
/// As on aarch64, [`has_memory_tags`] must be true.
#[inline(always)]
pub(crate) unsafe fn suspending_tag_checks<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Writes eight bytes that Rust may consider borrowed.
///
/// # Safety
///
/// They must be writable, and their owner able to bear the change.
pub(crate) unsafe fn store(address: u64, value: u64) {
    // SAFETY: The caller vouches for the address.
    unsafe {
        asm!("mov [{}], {}", in(reg) address, in(reg) value, options(nostack, preserves_flags))
    };
}

/// Makes a system call without touching errno. An error comes back negated.
///
/// # Safety
///
/// Whatever that system call asks of its arguments.
#[inline]
pub(crate) unsafe fn syscall(number: libc::c_long, arguments: [u64; 6]) -> i64 {
    let result: i64;
    // SAFETY: This is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Whether valgrind runs this process. To a processor, its client request changes nothing.
#[inline]
pub(crate) fn is_under_valgrind() -> bool {
    /// `RUNNING_ON_VALGRIND`, and five unused arguments.
    static REQUEST: [u64; 6] = [0x1001, 0, 0, 0, 0, 0];
    let answer: u64;
    // SAFETY: The rotations add up to two whole turns, and the last instruction moves a register to
    // itself. valgrind only reads the request, and writes the answer.
    unsafe {
        asm!(
            "rol rdi, 3",
            "rol rdi, 13",
            "rol rdi, 61",
            "rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") &REQUEST,
            inout("rdx") 0u64 => answer,
            options(nostack, readonly),
        );
    }
    answer != 0
}

/// The address of `_dl_find_object`, or zero where the C library has none.
#[inline]
pub(crate) fn dl_find_object() -> usize {
    let address: usize;
    // SAFETY: This reads a slot of the GOT. Stable Rust has no other way to a weak symbol.
    unsafe {
        asm!(
            ".weak _dl_find_object",
            "mov {}, [rip + _dl_find_object@GOTPCREL]",
            out(reg) address,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    address
}

/// The bits of a return address that are address, not signature.
#[inline(always)]
pub(crate) fn address_mask() -> u64 {
    u64::MAX
}

/// A register that belongs to the thread, not to a frame. There is none.
pub(crate) fn thread_register(_: Register, _: fn() -> u64) -> Option<u64> {
    None
}

/// Moves an interrupted frame back to the breakpoint or system call that has just trapped, so that
/// it traps again. False if it is not after one. `code_at` gives eight bytes.
#[cfg(feature = "crash")]
pub(crate) fn rewind_trap(
    ucontext: &mut libc::ucontext_t,
    signal: i32,
    code_at: impl Fn(u64) -> Option<u64>,
) -> bool {
    let ip = &mut ucontext.uc_mcontext.gregs[libc::REG_RIP as usize];
    let before = code_at((*ip as u64).wrapping_sub(2)).map(|code| (code as u16).to_le_bytes());
    *ip -= match (signal, before) {
        (libc::SIGTRAP, Some([_, 0xcc])) => 1,
        (libc::SIGTRAP, Some([0xcd, 0x03])) | (libc::SIGSYS, Some([0x0f, 0x05])) => 2,
        _ => return false,
    };
    true
}

#[cfg(any(feature = "crash", feature = "profile"))]
pub(crate) fn interrupted_sp(ucontext: &libc::ucontext_t) -> usize {
    ucontext.uc_mcontext.gregs[libc::REG_RSP as usize] as usize
}

/// Mends the pointer that leads from one part of a signal's frame to another.
///
/// # Safety
///
/// `ucontext` must be in a writable copy of that frame.
#[cfg(any(feature = "crash", feature = "profile"))]
pub(crate) unsafe fn note_moved_signal_frame(ucontext: *mut libc::ucontext_t, distance: isize) {
    // It follows the registers. For musl, the `libc` crate does not name it `fpregs`.
    // SAFETY: The caller vouches for it.
    let state = unsafe { &mut *(&raw mut (*ucontext).uc_mcontext.gregs).add(1).cast::<*mut u8>() };
    if !state.is_null() {
        *state = state.wrapping_byte_offset(distance);
    }
}

/// Calls a signal handler. To an unwinder, the kernel has called it with this signal frame.
///
/// # Safety
///
/// The first three arguments must be fit for the `handler`.
// SAFETY: The body follows the C ABI.
#[cfg(any(feature = "crash", feature = "profile"))]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_handler(
    signal: libc::c_int,
    info: *mut libc::siginfo_t,
    ucontext: *mut libc::ucontext_t,
    handler: usize,
) {
    naked_asm!(
        ".cfi_startproc",
        "push rbx",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbx, -16",
        "mov rbx, rdx",
        // The kernel has put its return address just under the context.
        ".cfi_def_cfa rbx, 0",
        ".cfi_undefined rbx",
        "call rcx",
        "pop rbx",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbx",
        "ret",
        ".cfi_endproc",
    )
}
