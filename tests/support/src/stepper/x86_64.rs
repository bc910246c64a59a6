//! Steps by the trap flag.

use unwind_cursor::{Context, native};

use super::Transfer;
use crate::signal::Handler;

pub const HANDLER: Handler = super::on_trap;

#[inline(always)]
pub fn trap() {
    // SAFETY: The handler is installed.
    unsafe { std::arch::asm!("int3") };
}

/// `int3` is reported with the address after it.
pub fn pass_trap(_: &mut libc::ucontext_t) {}

pub fn stop_again(ucontext: &mut libc::ucontext_t, is_wanted: bool) {
    const TRAP_FLAG: i64 = 1 << 8;
    let flags = &mut ucontext.uc_mcontext.gregs[libc::REG_EFL as usize];
    *flags = if is_wanted { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
}

pub fn transfer_at(address: u64) -> Transfer {
    // SAFETY: These are bytes of an instruction that has just run.
    let mut bytes = (address..).map(|address| unsafe { *(address as *const u8) });
    let is_prefix = |byte: &u8| matches!(byte, 0x3e | 0x40..=0x4f | 0x66 | 0x67 | 0xf2 | 0xf3);
    match bytes.find(|byte| !is_prefix(byte)) {
        Some(0xe8) => Transfer::Call,
        Some(0xff) if bytes.next().unwrap() & 0x38 == 0x10 => Transfer::Call,
        // Here a caller's stack pointer is never its callee's, so any instruction may be a return.
        _ => Transfer::Return,
    }
}

/// The return address and the caller's stack pointer, at a function's first instruction.
pub fn caller(context: &Context) -> (u64, u64) {
    let sp = context.get_reg(native::SP).unwrap();
    // SAFETY: The call has just written it.
    (unsafe { *(sp as *const u64) }, sp + 8)
}
