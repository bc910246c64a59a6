//! The order in which the kernel lists another thread's registers.

use super::{ALL, PC, VG};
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

/// perf's bits are the DWARF numbers.
pub(super) const PERF_ORDER: &[Option<Register>] = &{
    let mut order = [None; 47];
    order.split_at_mut(ORDER.len()).0.copy_from_slice(ORDER);
    order[46] = Some(VG);
    order
};
