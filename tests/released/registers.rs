//! The architectures, and their registers' names, numbers and order.

use std::fmt::Debug;

use unwind_cursor::{Architecture, Native, Register, native};

use crate::AutoTraits;

/// `all` may have grown at its end.
#[track_caller]
fn assert_registers<A: Architecture>(all: &'static [Register], released: &[(Register, &str, u16)]) {
    assert_eq!(A::registers(), all);
    for (index, &(register, name, number)) in released.iter().enumerate() {
        assert_eq!(
            (all[index], register.name(), register.dwarf_number()),
            (register, name, number)
        );
    }
}

#[test]
fn x86_64_has_its_registers() {
    use unwind_cursor::x86_64::*;
    implements!(X86_64: Architecture + Copy + Debug + AutoTraits);
    #[rustfmt::skip]
    const RELEASED: &[(Register, &str, u16)] = &[
        (RAX, "rax", 0), (RDX, "rdx", 1), (RCX, "rcx", 2), (RBX, "rbx", 3), (RSI, "rsi", 4),
        (RDI, "rdi", 5), (RBP, "rbp", 6), (RSP, "rsp", 7), (R8, "r8", 8), (R9, "r9", 9),
        (R10, "r10", 10), (R11, "r11", 11), (R12, "r12", 12), (R13, "r13", 13), (R14, "r14", 14),
        (R15, "r15", 15), (RIP, "rip", 16),
    ];
    assert_registers::<X86_64>(ALL, RELEASED);
    assert_eq!(const { [IP, SP, FP] }, [RIP, RSP, RBP]);
    assert_eq!(const { CALLEE_SAVED }, [RBX, RBP, R12, R13, R14, R15]);
    assert_eq!(Vec::from_iter(X86_64::callee_saved()), CALLEE_SAVED);
}

#[test]
fn aarch64_has_its_registers() {
    use unwind_cursor::aarch64::*;
    implements!(Aarch64: Architecture + Copy + Debug + AutoTraits);
    #[rustfmt::skip]
    const RELEASED: &[(Register, &str, u16)] = &[
        (X0, "x0", 0), (X1, "x1", 1), (X2, "x2", 2), (X3, "x3", 3), (X4, "x4", 4),
        (X5, "x5", 5), (X6, "x6", 6), (X7, "x7", 7), (X8, "x8", 8), (X9, "x9", 9),
        (X10, "x10", 10), (X11, "x11", 11), (X12, "x12", 12), (X13, "x13", 13), (X14, "x14", 14),
        (X15, "x15", 15), (X16, "x16", 16), (X17, "x17", 17), (X18, "x18", 18), (X19, "x19", 19),
        (X20, "x20", 20), (X21, "x21", 21), (X22, "x22", 22), (X23, "x23", 23), (X24, "x24", 24),
        (X25, "x25", 25), (X26, "x26", 26), (X27, "x27", 27), (X28, "x28", 28), (X29, "x29", 29),
        (X30, "x30", 30), (SP, "sp", 31), (PC, "pc", 32), (VG, "vg", 46), (D8, "d8", 72),
        (D9, "d9", 73), (D10, "d10", 74), (D11, "d11", 75), (D12, "d12", 76), (D13, "d13", 77),
        (D14, "d14", 78), (D15, "d15", 79),
    ];
    assert_registers::<Aarch64>(ALL, RELEASED);
    assert_eq!(const { [IP, FP] }, [PC, X29]);
    assert_eq!(
        const { CALLEE_SAVED },
        [
            X19, X20, X21, X22, X23, X24, X25, X26, X27, X28, X29, D8, D9, D10, D11, D12, D13, D14,
            D15
        ]
    );
    assert_eq!(Vec::from_iter(Aarch64::callee_saved()), CALLEE_SAVED);
}

#[test]
fn native_is_the_target() {
    #[cfg(target_arch = "aarch64")]
    use unwind_cursor::aarch64::{self as target, Aarch64 as Target};
    #[cfg(target_arch = "x86_64")]
    use unwind_cursor::x86_64::{self as target, X86_64 as Target};
    let _: fn(Native) -> Target = std::convert::identity;
    assert_eq!(native::ALL, target::ALL);
}
