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
pub(super) const SVE_MAGIC: u32 = 0x5356_4501;
/// Says that the list goes on after its terminator, and how far.
pub(super) const EXTRA_MAGIC: u32 = 0x4558_5401;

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

/// In bytes. In SME's streaming mode it is that mode's, and not the handler's.
pub(super) fn vector_length(ucontext: u64, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    let (record, _) = find_record(ucontext, SVE_MAGIC, &read)?;
    Some(read(record.wrapping_add(8))? & 0xffff).filter(|&length| length != 0)
}

/// The address and size of the record with this magic number.
pub(super) fn find_record(
    ucontext: u64,
    magic: u32,
    read: impl Fn(u64) -> Option<u64>,
) -> Option<(u64, u64)> {
    const TERMINATOR: u64 = 16;
    const MAX_EXTRA: u64 = 256 << 10;
    let (mut offset, mut end) = (0, RECORDS_SIZE);
    while offset < end {
        let record = ucontext.wrapping_add(RECORDS + offset);
        let header = read(record)?;
        let size = header >> 32;
        if size < 16 || size % 16 != 0 || size > end - offset {
            return None;
        }
        if header as u32 == magic {
            return Some((record, size));
        }
        offset += size;
        if header as u32 == EXTRA_MAGIC && end == RECORDS_SIZE {
            offset += TERMINATOR;
            end = offset + u64::from(read(record.wrapping_add(16))? as u32).min(MAX_EXTRA);
        }
    }
    None
}
