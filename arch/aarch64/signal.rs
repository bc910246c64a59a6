//! The layout of the kernel's `ucontext_t`.

use super::{ALL, D8, PC};

/// A `siginfo_t` comes first in the kernel's signal frame.
pub(super) const SIGINFO_SIZE: u64 = 128;

pub(super) const FAULT_ADDRESS: u64 = 176;
/// x0 to x30, sp and pc, in that order.
const REGS: u64 = FAULT_ADDRESS + 8;
/// A list of records, each headed by a magic number and its size.
const RECORDS: u64 = 464;
const RECORDS_SIZE: u64 = 4096;

const FPSIMD_MAGIC: u32 = 0x4650_8001;
const FPSIMD_VREGS: u64 = 16;

pub(super) fn slots(ucontext: u64, read: impl Fn(u64) -> Option<u64>) -> [u64; ALL.len()] {
    let mut slots = [0; ALL.len()];
    for (number, slot) in (0..).zip(&mut slots[..=PC.index()]) {
        *slot = ucontext.wrapping_add(REGS + 8 * number);
    }
    if let Some((record, _)) = find_record(ucontext, FPSIMD_MAGIC, read) {
        for (number, slot) in (8..).zip(&mut slots[D8.index()..]) {
            *slot = record.wrapping_add(FPSIMD_VREGS + 16 * number);
        }
    }
    slots
}

/// The address and size of the record with this magic number.
pub(super) fn find_record(
    ucontext: u64,
    magic: u32,
    read: impl Fn(u64) -> Option<u64>,
) -> Option<(u64, u64)> {
    let mut offset = 0;
    while offset < RECORDS_SIZE {
        let record = ucontext.wrapping_add(RECORDS + offset);
        let header = read(record)?;
        let size = header >> 32;
        if size < 16 || size % 16 != 0 || size > RECORDS_SIZE - offset {
            return None;
        }
        if header as u32 == magic {
            return Some((record, size));
        }
        offset += size;
    }
    None
}
