//! The dynamic section of a loaded file, and the symbols that it leads to.

use object::elf;

use super::segments::Segments;
use super::source::Read;
use super::symbols::{ElfSymbol, SymbolTable};

/// The value of an entry, in `memory` that has the file loaded with this `bias`.
pub(crate) fn dynamic_value(
    segments: Segments<'_>,
    bias: u64,
    memory: Read<'_>,
    tag: elf::DynamicTag,
) -> Option<u64> {
    for address in Segments::range_of(segments.find(elf::PT_DYNAMIC)?).step_by(16) {
        let entry = u128::from_le_bytes(array(memory, address.wrapping_add(bias))?);
        match entry as u64 {
            0 => break,
            found if found == tag.0 as u64 => return Some((entry >> 64) as u64),
            _ => {}
        }
    }
    None
}

/// Where the exported symbols are in such `memory`.
#[inline(never)]
pub(crate) fn dynamic_symbols(
    segments: Segments<'_>,
    bias: u64,
    memory: Read<'_>,
) -> Option<SymbolTable> {
    let value = |tag: elf::DynamicTag| dynamic_value(segments, bias, memory, tag);
    let address = |tag: elf::DynamicTag| {
        // glibc relocates these in place. musl and the vDSO do not.
        let value = value(tag)?;
        let is_relocated = segments.extent().contains(&value.wrapping_sub(bias));
        Some(if is_relocated { value } else { value.wrapping_add(bias) })
    };
    // Only the hash tables say how many symbols there are.
    let count = match address(elf::DT_GNU_HASH) {
        Some(table) => count_in_gnu_hash(memory, table)?,
        None => word(memory, address(elf::DT_HASH)?, 1)?,
    };
    let within_segment = |start: u64, len: u64| {
        let rest = segments.readable_from(start.wrapping_sub(bias))?;
        (len <= rest.end - rest.start).then_some(start..start.checked_add(len)?)
    };
    Some(SymbolTable {
        symbols: within_segment(address(elf::DT_SYMTAB)?, count * size_of::<ElfSymbol>() as u64)?,
        strings: within_segment(address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)?,
    })
}

/// The table has four words, a filter, the first symbol of each bucket, and then a word for each
/// symbol from `first` on, which is odd for a bucket's last.
fn count_in_gnu_hash(memory: Read<'_>, table: u64) -> Option<u64> {
    let word = |index: u64| word(memory, table, index);
    let (bucket_count, first, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
    // Symbols are sorted by bucket, so the last that is not empty has the last symbol.
    let mut starts = (0..bucket_count).rev().map_while(|bucket| word(buckets + bucket));
    let mut last = starts.find(|&start| start != 0)?;
    while word(buckets + bucket_count + last.checked_sub(first)?)? % 2 == 0 {
        last += 1;
    }
    Some(last + 1)
}

fn word(memory: Read<'_>, table: u64, index: u64) -> Option<u64> {
    Some(u32::from_le_bytes(array(memory, table.wrapping_add(4 * index))?).into())
}

fn array<const N: usize>(memory: Read<'_>, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory(address, &mut bytes).ok().map(|()| bytes)
}
