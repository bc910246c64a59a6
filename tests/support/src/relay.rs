//! The assembly between the links of a chain. It tells `enter` its return address and CFA, loads
//! every callee-saved register with the values that come back, and calls the next link. It then
//! notes what it finds in them.

use std::arch::naked_asm;

use crate::chain::{Chain, enter};

// SAFETY: The body follows the C ABI, and its CFI describes it.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub(crate) extern "C-unwind" fn relay(chain: *mut Chain) {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset \\register, 0",
        ".endr",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "mov rsi, [rsp + 56]",
        "lea rdx, [rsp + 64]",
        "mov rcx, rsp",
        "lea r8, [rip + 2f]",
        "call {enter}",
        "mov rdi, [rsp]",
        "mov rbx, [rax + 8]",
        "mov rbp, [rax + 16]",
        "mov r12, [rax + 24]",
        "mov r13, [rax + 32]",
        "mov r14, [rax + 40]",
        "mov r15, [rax + 48]",
        "call [rax]",
        "2: pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "mov [rdi + 16], rax",
        "mov [rdi + 24], rbx",
        "mov [rdi + 32], rbp",
        ".irp n, 12, 13, 14, 15",
        "mov [rdi + 8 * (\\n - 7)], r\\n",
        ".endr",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_restore \\register",
        ".endr",
        "ret",
        ".cfi_endproc",
        enter = sym enter,
    )
}

// SAFETY: The body follows the C ABI, and its CFI describes it.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub(crate) extern "C-unwind" fn relay(chain: *mut Chain) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -176]!",
        ".cfi_def_cfa_offset 176",
        ".cfi_offset x29, -176",
        ".cfi_offset x30, -168",
        "mov x29, sp",
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28",
        "str x\\n, [sp, 8 * (\\n - 17)]",
        ".cfi_rel_offset x\\n, 8 * (\\n - 17)",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "str d\\n, [sp, 8 * (\\n + 4)]",
        ".cfi_rel_offset d\\n, 8 * (\\n + 4)",
        ".endr",
        "str x0, [sp, 160]",
        "mov x1, x30",
        "add x2, sp, 176",
        "mov x3, sp",
        "adr x4, 2f",
        "bl {enter}",
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28",
        "ldr x\\n, [x0, 8 * (\\n - 18)]",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "ldr d\\n, [x0, 8 * (\\n + 4)]",
        ".endr",
        "ldr x1, [x0]",
        "ldr x0, [sp, 160]",
        "blr x1",
        "2: ldr x1, [sp, 160]",
        "str x0, [x1, 16]",
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29",
        "str x\\n, [x1, 8 * (\\n - 16)]",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "str d\\n, [x1, 8 * (\\n + 6)]",
        ".endr",
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28",
        "ldr x\\n, [sp, 8 * (\\n - 17)]",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "ldr d\\n, [sp, 8 * (\\n + 4)]",
        ".endr",
        "ldp x29, x30, [sp], 176",
        ".cfi_def_cfa_offset 0",
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 72, 73, 74, 75, 76, 77, 78, 79",
        ".cfi_restore \\n",
        ".endr",
        "ret",
        ".cfi_endproc",
        enter = sym enter,
    )
}
