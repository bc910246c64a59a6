//! Steps by planting a breakpoint at each instruction that can come next: a process cannot set
//! its own step flag. The processor must have LSE atomics, since a trap fails an exclusive store.

use std::arch::{asm, naked_asm};
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use unwind_cursor::{Context, aarch64};

use super::Transfer;
use crate::chain::strip;
use crate::signal::Handler;

const BRK: u64 = 0xd420_0000;

/// Twice an address, or zero, and the instruction to be exchanged with the one there.
static EXCHANGES: [[AtomicU64; 2]; 2] = [const { [const { AtomicU64::new(0) }; 2] }; 2];

pub const HANDLER: Handler = handler;

/// The breakpoints are out while any compiled code runs, since they may be in code that it shares.
// SAFETY: The body follows the C ABI, and writes only instructions that `stop_again` has chosen.
#[unsafe(naked)]
extern "C" fn handler(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    naked_asm!(
        ".cfi_startproc",
        "str x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x30, -16",
        "bl 2f",
        "bl {on_trap}",
        "ldr x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x30",
        "2: adrp x9, {exchanges}",
        "add x9, x9, :lo12:{exchanges}",
        ".rept 2",
        "ldp x10, x11, [x9], 16",
        "cbz x10, 3f",
        "ldr w12, [x10]",
        "str w11, [x10]",
        "str x12, [x9, -8]",
        "dc cvau, x10",
        "dsb ish",
        "ic ivau, x10",
        "dsb ish",
        "3:",
        ".endr",
        "ret",
        ".cfi_endproc",
        on_trap = sym super::on_trap,
        exchanges = sym EXCHANGES,
    )
}

#[inline(always)]
pub fn trap() {
    assert!(std::arch::is_aarch64_feature_detected!("lse"));
    // SAFETY: The handler is installed.
    unsafe { asm!("brk 0") };
}

pub fn pass_trap(ucontext: &mut libc::ucontext_t) {
    ucontext.uc_mcontext.pc += 4;
}

fn instruction_at(address: u64) -> u32 {
    // SAFETY: It is about to run, or just has.
    unsafe { *(address as *const u32) }
}

pub fn stop_again(ucontext: &mut libc::ucontext_t, is_wanted: bool) {
    let (pc, registers) = (ucontext.uc_mcontext.pc, &ucontext.uc_mcontext.regs);
    let code = instruction_at(pc);
    let relative = |shift: u32, width: u32| {
        pc.wrapping_add_signed(i64::from((code << (32 - shift - width)) as i32 >> (32 - width)) * 4)
    };
    let [first, second] = match code >> 24 {
        _ if !is_wanted => [0, 0],
        // b, bl
        0x14..=0x17 | 0x94..=0x97 => [relative(0, 26), 0],
        // b.cond, cbz, cbnz
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => [pc + 4, relative(5, 19)],
        // tbz, tbnz
        0x36 | 0x37 | 0xb6 | 0xb7 => [pc + 4, relative(5, 14)],
        // br, blr, ret. retaa names no register.
        0xd6 | 0xd7 => [strip(registers[(code as usize >> 5 & 31).min(30)]), 0],
        _ => [pc + 4, 0],
    };
    for (exchange, address) in
        EXCHANGES.iter().zip([first, if second == first { 0 } else { second }])
    {
        make_writable(address & !0xfff);
        exchange[0].store(address, Relaxed);
        exchange[1].store(BRK, Relaxed);
    }
}

fn make_writable(page: u64) {
    static WRITABLE: Mutex<[u64; 1024]> = Mutex::new([0; 1024]);
    let known = &mut WRITABLE.lock().unwrap()[(page >> 12) as usize % 1024];
    if page != 0 && std::mem::replace(known, page) != page {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: This only adds permissions.
        assert_eq!(unsafe { libc::mprotect(page as *mut c_void, 4096, protection) }, 0);
    }
}

pub fn transfer_at(address: u64) -> Transfer {
    const BR_X30: u32 = 0xd61f_03c0;
    match instruction_at(address) {
        code if code >> 26 == 0b10_0101 || code >> 16 == 0xd63f => Transfer::Call,
        code if code >> 16 == 0xd65f || code == BR_X30 => Transfer::Return,
        _ => Transfer::Other,
    }
}

/// The return address and the caller's stack pointer, at a function's first instruction.
pub fn caller(context: &Context) -> (u64, u64) {
    (context.get_reg(aarch64::X30).unwrap(), context.get_reg(aarch64::SP).unwrap())
}
