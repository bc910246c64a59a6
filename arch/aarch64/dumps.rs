//! The order in which the kernel lists another thread's registers.

use super::{ALL, PC};
use crate::registers::Register;

/// x0 to x30, sp, pc, and the processor's state.
pub(super) const ORDER: &[Option<Register>] = &{
    let (mut order, mut index) = ([None; PC.index() + 2], 0);
    while index <= PC.index() {
        order[index] = Some(ALL[index]);
        index += 1;
    }
    order
};
