use crate::registers::{Register, define_registers};

define_registers! {
    X86_64:
    RAX "rax" 0, RDX "rdx" 1, RCX "rcx" 2, RBX "rbx" 3,
    RSI "rsi" 4, RDI "rdi" 5, RBP "rbp" 6, RSP "rsp" 7,
    R8 "r8" 8, R9 "r9" 9, R10 "r10" 10, R11 "r11" 11,
    R12 "r12" 12, R13 "r13" 13, R14 "r14" 14, R15 "r15" 15,
    RIP "rip" 16,
}

/// The instruction pointer, by the name that it has on every architecture.
pub const IP: Register = RIP;
/// The stack pointer, by the name that it has on every architecture.
pub const SP: Register = RSP;
/// The frame pointer, by the name that it has on every architecture.
pub const FP: Register = RBP;

/// The registers that a function keeps for its caller, and that a walk therefore recovers.
pub const CALLEE_SAVED: &[Register] = &[RBX, RBP, R12, R13, R14, R15];
