//! The assembly: capturing and restoring registers, loads, stores and system calls.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{ALL, Aarch64, D8, PC, VG, X1, signal};
use crate::arch::{Arch, Context};
use crate::registers::{Register, RegisterMask};

/// What `libc::getcontext` stores and a caller can rely on.
pub(crate) const GETCONTEXT_SAVES: RegisterMask = Aarch64::PRESERVED.without(VG);

/// Where such a context has its return address, given the code at its pc. glibc's `swapcontext`
/// stores a pc inside itself, at `mov x30, x1`, perhaps behind a landing pad.
pub(crate) fn getcontext_return_register(code: u64) -> Register {
    const MOV_X30_X1: u32 = 0xaa01_03fe;
    if [code as u32, (code >> 32) as u32].contains(&MOV_X30_X1) { X1 } else { PC }
}

/// The caller's registers, as they will be when this returns.
// SAFETY: The body follows the C ABI: it fills every field of the result, to which x8 points, and
// changes only x9.
#[unsafe(naked)]
pub(crate) extern "C" fn capture() -> Context {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        ".irp index, 0, 2, 4, 6, 8, 10, 12, 14, 16",
        "stp xzr, xzr, [x8, 8 * \\index]",
        ".endr",
        "stp xzr, x19, [x8, 8 * 18]",
        "stp x20, x21, [x8, 8 * 20]",
        "stp x22, x23, [x8, 8 * 22]",
        "stp x24, x25, [x8, 8 * 24]",
        "stp x26, x27, [x8, 8 * 26]",
        "stp x28, x29, [x8, 8 * 28]",
        "mov x9, sp",
        "stp xzr, x9, [x8, 8 * 30]",
        "stp x30, xzr, [x8, 8 * 32]",
        "stp d8, d9, [x8, 8 * 34]",
        "stp d10, d11, [x8, 8 * 36]",
        "stp d12, d13, [x8, 8 * 38]",
        "stp d14, d15, [x8, 8 * 40]",
        "movz x9, :abs_g2:{saved}",
        "movk x9, :abs_g1_nc:{saved}",
        "str x9, [x8, {known}]",
        "str xzr, [x8, {ucontext}]",
        "ret",
        ".cfi_endproc",
        known = const offset_of!(Context, known),
        ucontext = const offset_of!(Context, ucontext),
        saved = const GETCONTEXT_SAVES.bits(),
    )
}

/// Loads every register but x16 to x18 from `values`, and goes on at their pc.
///
/// # Safety
///
/// The values must be those of a live frame of this thread.
pub(crate) unsafe fn jump(values: &[u64; ALL.len()]) -> ! {
    // SAFETY: The caller vouches for the target. sp moves last, so that a signal cannot overwrite
    // `values` while they are being read. Unlike `br`, `ret` needs no landing pad.
    unsafe {
        asm!(
            ".irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,19,20,21,22,23,24,25,26,27,28,29",
            "ldr x\\index, [x16, 8 * \\index]",
            ".endr",
            ".irp index, 8, 9, 10, 11, 12, 13, 14, 15",
            "ldr d\\index, [x16, 8 * (26 + \\index)]",
            ".endr",
            "ldp x17, x30, [x16, 8 * 31]",
            "mov sp, x17",
            "ret",
            in("x16") values,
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
        "bti c",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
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
    const BRANCH_TYPE: u64 = 0b11 << 10;
    if into_call {
        let context = ucontext as *mut libc::ucontext_t;
        // SAFETY: The caller vouches for the pointer. A return address is no landing pad.
        unsafe { (*context).uc_mcontext.pstate &= !BRANCH_TYPE };
    }
    // SAFETY: The caller vouches for the context. The rest is what the signal trampoline does,
    // with the stack pointer that it would have.
    unsafe {
        copy_d_registers_to_sve_record(ucontext);
        asm!(
            "mov sp, {frame}",
            "svc 0",
            frame = in(reg) ucontext - signal::SIGINFO_SIZE,
            in("x8") libc::SYS_rt_sigreturn,
            options(noreturn),
        )
    }
}

/// With SVE, a signal frame holds d8 to d15 twice. Linux restores one copy, qemu the other.
///
/// # Safety
///
/// `ucontext` must be the kernel's, for a handler that is running on this thread.
unsafe fn copy_d_registers_to_sve_record(ucontext: u64) {
    const SVE_HEADER_SIZE: u64 = 16;
    // SAFETY: Only addresses inside the context's list of records are read.
    let read = |address: u64| Some(unsafe { load(address) });
    let Some((record, size)) = signal::find_record(ucontext, signal::SVE_MAGIC, read) else {
        return;
    };
    let slots = signal::slots(ucontext, read);
    if size > SVE_HEADER_SIZE {
        // SAFETY: A record longer than its header holds 32 vectors, of the length that it gives.
        unsafe {
            let vector_size = load(record + 8) & 0xffff;
            for (number, &slot) in (8..).zip(&slots[D8.index()..]) {
                store(record + SVE_HEADER_SIZE + vector_size * number, load(slot));
            }
        }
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
        asm!("ldr {}, [{}]", lateout(reg) value, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    value
}

/// Whether memory may have tags, which a load must match. `capabilities` gives `AT_HWCAP2`.
#[inline(always)]
pub(crate) fn has_memory_tags(capabilities: fn() -> u64) -> bool {
    const HWCAP2_MTE: u64 = 1 << 18;
    const UNKNOWN: u64 = 1;
    static ANSWER: AtomicU64 = AtomicU64::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        ANSWER.store(capabilities() & HWCAP2_MTE, Relaxed);
    }
    ANSWER.load(Relaxed) == HWCAP2_MTE
}

/// Runs `body` with the checks of tags suspended. A signal handler runs with them all the same.
///
/// # Safety
///
/// [`has_memory_tags`] must be true.
#[inline(always)]
pub(crate) unsafe fn suspending_tag_checks<T>(body: impl FnOnce() -> T) -> T {
    let old: u64;
    // SAFETY: The caller vouches that the register, TCO, exists. It gets its old value back.
    unsafe {
        asm!(
            "mrs {old}, S3_3_C4_C2_7",
            "msr S3_3_C4_C2_7, {suspended}",
            old = out(reg) old,
            suspended = in(reg) 1u64 << 25,
            options(nostack, preserves_flags),
        );
    }
    let result = body();
    // SAFETY: As above.
    unsafe { asm!("msr S3_3_C4_C2_7, {}", in(reg) old, options(nostack, preserves_flags)) };
    result
}

/// Writes eight bytes that Rust may consider borrowed.
///
/// # Safety
///
/// They must be writable, and their owner able to bear the change.
pub(crate) unsafe fn store(address: u64, value: u64) {
    // SAFETY: The caller vouches for the address.
    unsafe {
        asm!("str {}, [{}]", in(reg) value, in(reg) address, options(nostack, preserves_flags))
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
            "svc 0",
            in("x8") number,
            inlateout("x0") arguments[0] => result, in("x1") arguments[1], in("x2") arguments[2],
            in("x3") arguments[3], in("x4") arguments[4], in("x5") arguments[5],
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
            "ror x12, x12, 3",
            "ror x12, x12, 13",
            "ror x12, x12, 51",
            "ror x12, x12, 61",
            "orr x10, x10, x10",
            in("x4") &REQUEST,
            inout("x3") 0u64 => answer,
            options(nostack, readonly, preserves_flags),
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
            "adrp {0}, :got:_dl_find_object",
            "ldr {0}, [{0}, :got_lo12:_dl_find_object]",
            out(reg) address,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    address
}

/// The bits of a return address that are address, not signature.
#[inline(always)]
pub(crate) fn address_mask() -> u64 {
    // Bit 55 tells the kernel's addresses from ours, and stripping copies it over the signature.
    const KERNEL_BIT: u64 = 1 << 55;
    let stripped: u64;
    // SAFETY: This is xpaclri, which changes only x30, and does nothing on a processor without
    // pointer authentication.
    unsafe {
        asm!("hint 7", inout("x30") !KERNEL_BIT => stripped, options(nostack, pure, nomem, preserves_flags));
    }
    stripped | KERNEL_BIT
}

/// A register that belongs to the thread, not to a frame: the vector length. `capabilities` gives
/// `AT_HWCAP`.
pub(crate) fn thread_register(register: Register, capabilities: fn() -> u64) -> Option<u64> {
    if register != VG || capabilities() & libc::HWCAP_SVE == 0 {
        return None;
    }
    let granules: u64;
    // SAFETY: This is `cntd x0`, and the processor has SVE.
    unsafe {
        asm!(".inst 0x04e0e3e0", out("x0") granules, options(nostack, nomem, preserves_flags))
    };
    Some(granules)
}

/// Moves an interrupted frame back to the breakpoint or system call that has just trapped, so that
/// it traps again. False if it is not at one. `code_at` gives eight bytes.
#[cfg(feature = "crash")]
pub(crate) fn rewind_trap(
    ucontext: &mut libc::ucontext_t,
    signal: i32,
    code_at: impl Fn(u64) -> Option<u64>,
) -> bool {
    const BRK: u32 = 0xd420_0000;
    const SVC: u32 = 0xd400_0001;
    let pc = &mut ucontext.uc_mcontext.pc;
    let is_at = |address: u64, opcode: u32| {
        code_at(address).is_some_and(|code| code as u32 & 0xffe0_001f == opcode)
    };
    match signal {
        // Unlike a system call, a breakpoint leaves the pc at itself.
        libc::SIGTRAP => is_at(*pc, BRK),
        libc::SIGSYS if is_at(pc.wrapping_sub(4), SVC) => {
            *pc -= 4;
            true
        }
        _ => false,
    }
}

#[cfg(any(feature = "crash", feature = "profile"))]
pub(crate) fn interrupted_sp(ucontext: &libc::ucontext_t) -> usize {
    ucontext.uc_mcontext.sp as usize
}

/// Mends the pointer that leads from one part of a signal's frame to another.
///
/// # Safety
///
/// `ucontext` must be in a writable copy of that frame.
#[cfg(any(feature = "crash", feature = "profile"))]
pub(crate) unsafe fn note_moved_signal_frame(ucontext: *mut libc::ucontext_t, distance: isize) {
    // SAFETY: Only addresses inside the context's list of records are used.
    unsafe {
        let extra = signal::find_record(ucontext as u64, signal::EXTRA_MAGIC, |at| Some(load(at)));
        if let Some((record, _)) = extra {
            store(record + 8, load(record + 8).wrapping_add_signed(distance as i64));
        }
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
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x30, -24",
        "stp x19, x20, [sp, #16]",
        ".cfi_offset x19, -16",
        ".cfi_offset x20, -8",
        "mov x19, x1",
        "adr x20, 2f",
        ".cfi_remember_state",
        ".cfi_def_cfa x19, 0",
        ".cfi_register x30, x20",
        ".cfi_undefined x19",
        ".cfi_undefined x20",
        "blr x3",
        ".cfi_restore_state",
        "ldp x19, x20, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x19",
        ".cfi_restore x20",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        // Never run: unwinders know a signal's frame by the call of `rt_sigreturn` that it returns to.
        "nop",
        "2: mov x8, #139",
        "svc #0",
    )
}
