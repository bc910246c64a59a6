//! The layout of the kernel's `ucontext_t`.

use super::*;

const GREGS: u64 = 40;
const GREGS_ORDER: [Register; ALL.len()] =
    [R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP];

pub(super) const FAULT_ADDRESS: u64 = GREGS + 22 * 8;

#[inline]
pub(super) fn slots(ucontext: u64) -> [u64; ALL.len()] {
    let mut slots = [0; ALL.len()];
    for (position, register) in (0..).zip(GREGS_ORDER) {
        slots[register.index()] = ucontext.wrapping_add(GREGS + 8 * position);
    }
    slots
}
