use crate::registers::{Register, define_registers};

define_registers! {
    Aarch64:
    X0 "x0" 0, X1 "x1" 1, X2 "x2" 2, X3 "x3" 3, X4 "x4" 4, X5 "x5" 5, X6 "x6" 6, X7 "x7" 7,
    X8 "x8" 8, X9 "x9" 9, X10 "x10" 10, X11 "x11" 11, X12 "x12" 12, X13 "x13" 13, X14 "x14" 14,
    X15 "x15" 15, X16 "x16" 16, X17 "x17" 17, X18 "x18" 18, X19 "x19" 19, X20 "x20" 20,
    X21 "x21" 21, X22 "x22" 22, X23 "x23" 23, X24 "x24" 24, X25 "x25" 25, X26 "x26" 26,
    X27 "x27" 27, X28 "x28" 28, X29 "x29" 29, X30 "x30" 30, SP "sp" 31, PC "pc" 32,
    /// It is the SVE vector length in units of 64 bits, and unknown on a processor without SVE.
    VG "vg" 46,
    D8 "d8" 72, D9 "d9" 73, D10 "d10" 74, D11 "d11" 75,
    D12 "d12" 76, D13 "d13" 77, D14 "d14" 78, D15 "d15" 79,
}

/// The instruction pointer, by the name that it has on every architecture.
pub const IP: Register = PC;
/// The frame pointer, by the name that it has on every architecture.
pub const FP: Register = X29;

/// The registers that a function keeps for its caller, and that a walk therefore recovers.
/// d8 to d15 are read and written as their bits.
pub const CALLEE_SAVED: &[Register] =
    &[X19, X20, X21, X22, X23, X24, X25, X26, X27, X28, X29, D8, D9, D10, D11, D12, D13, D14, D15];
