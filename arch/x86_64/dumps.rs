//! The orders in which the kernel lists another thread's registers.

use super::*;

#[rustfmt::skip]
pub(super) const PTRACE_ORDER: &[Option<Register>] = &[
    Some(R15), Some(R14), Some(R13), Some(R12), Some(RBP), Some(RBX), Some(R11), Some(R10),
    Some(R9), Some(R8), Some(RAX), Some(RCX), Some(RDX), Some(RSI), Some(RDI), None,
    Some(RIP), None, None, Some(RSP), None, None, None, None, None, None, None,
];

#[rustfmt::skip]
pub(super) const PERF_ORDER: &[Option<Register>] = &[
    Some(RAX), Some(RBX), Some(RCX), Some(RDX), Some(RSI), Some(RDI), Some(RBP), Some(RSP),
    Some(RIP), None, None, None, None, None, None, None,
    Some(R8), Some(R9), Some(R10), Some(R11), Some(R12), Some(R13), Some(R14), Some(R15),
];
