//! An ELF symbol table, sorted for look-up by address. Safe code over bytes that may hold anything.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf;

use super::Sections;
use super::procedures::{Census, is_label, is_procedure, marks_code, rank};
pub use super::procedures::{CodeEnd, ElfSymbol};
use super::source::Read;
use crate::error::Error;
use crate::sort::{self, sort_by_low_half};

/// A procedure's name and where it lies, in file addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// As in the file.
    pub name: &'a [u8],
    /// Its first address.
    pub start: u64,
    /// Zero where assembly gave none.
    pub size: u64,
    /// For one without a size: whether the table has no room for another procedure between its
    /// start and the address that was asked about.
    pub is_sole_candidate: bool,
}

impl<'a> Symbol<'a> {
    /// Its name is the C string with which `strings` begin.
    fn new(strings: &'a [u8], start: u64, size: u64, is_sole_candidate: bool) -> Option<Self> {
        let name = std::ffi::CStr::from_bytes_until_nul(strings).ok()?.to_bytes();
        let name = unversioned(name);
        (!name.is_empty()).then_some(Self { name, start, size, is_sole_candidate })
    }

    /// Whether a symbol that [`SymbolIndex::find`] gave truly holds `address`. One without a size
    /// reaches as far as its FDE does, and past that lies a stranger. `fde_start` is for the FDE
    /// that covers an address.
    #[inline]
    pub(crate) fn reaches(
        &self,
        address: u64,
        mut fde_start: impl FnMut(u64) -> Option<u64>,
    ) -> bool {
        self.size != 0
            || address == self.start
            || match fde_start(address) {
                Some(fde) => fde <= self.start,
                None => self.is_sole_candidate && fde_start(self.start).is_none(),
            }
    }
}

/// `memcpy`, not `memcpy@@GLIBC_2.14`.
pub(crate) fn unversioned(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'@').next().unwrap_or(name)
}

/// Where a symbol table and its strings are, in a file or in memory.
pub(crate) struct SymbolTable {
    pub symbols: Range<u64>,
    pub strings: Range<u64>,
}

impl SymbolTable {
    /// A file's table of this kind.
    pub fn in_file(sections: Sections<'_>, kind: elf::SectionType) -> Option<Self> {
        let range = |section: super::Section| {
            let offset = section.sh_offset.get(Le);
            Some(offset..offset.checked_add(section.sh_size.get(Le))?)
        };
        let symbols = sections.find(|section| section.sh_type.get(Le) == kind)?;
        Some(Self {
            symbols: range(symbols)?,
            strings: range(sections.get(symbols.sh_link.get(Le))?)?,
        })
    }

    /// Finds what an index would, by reading every symbol. It needs no memory but `buffer`.
    #[inline(never)]
    pub fn scan<'a>(
        &self,
        read: Read<'_>,
        code_end: CodeEnd<'_>,
        address: u64,
        buffer: &'a mut [u8],
    ) -> Result<Option<Symbol<'a>>, Error> {
        let read_name = |symbol: &ElfSymbol, buffer: &mut [u8]| {
            let start = self.strings.start.saturating_add(symbol.st_name.get(Le).into());
            let len = buffer.len().min(self.strings.end.saturating_sub(start) as usize);
            read(start, &mut buffer[..len]).map(|()| len)
        };
        let covers =
            |symbol: &ElfSymbol| address - symbol.st_value.get(Le) < symbol.st_size.get(Le);
        let nearness = |symbol: &ElfSymbol| (covers(symbol), symbol.st_value.get(Le));
        let rank_of = |symbol: &ElfSymbol| {
            let mut name = [0; 4];
            read_name(symbol, &mut name).map(|_| rank(symbol, &name))
        };
        let is_kept = |symbol: &ElfSymbol| {
            let mut name = [0; 2];
            !is_label(symbol)
                || (read_name(symbol, &mut name).is_ok() && marks_code(symbol, &name, code_end))
        };
        let (mut best, mut census) = (None::<ElfSymbol>, Census::default());
        let piece = buffer.len() - buffer.len() % size_of::<ElfSymbol>();
        for start in self.symbols.clone().step_by(piece) {
            let bytes = &mut buffer[..piece.min((self.symbols.end - start) as usize)];
            read(start, bytes)?;
            let symbols: &[ElfSymbol] = object::slice_from_all_bytes(bytes).unwrap_or_default();
            for symbol in symbols {
                if !is_procedure(symbol) {
                    continue;
                }
                census.add(symbol);
                if symbol.st_value.get(Le) > address {
                    continue;
                }
                let is_better = match &best {
                    Some(best) if nearness(best) == nearness(symbol) => {
                        rank_of(symbol)? < rank_of(best)?
                    }
                    Some(best) => nearness(symbol) > nearness(best),
                    None => true,
                };
                if is_better && is_kept(symbol) {
                    best = Some(*symbol);
                }
            }
        }
        match best {
            Some(best) if covers(&best) || best.st_size.get(Le) == 0 => {
                let len = read_name(&best, buffer)?;
                let (start, size) = (best.st_value.get(Le), best.st_size.get(Le));
                let is_sole = size == 0 && address - start < census.room(&best, code_end).into();
                Ok(Symbol::new(&buffer[..len], start, size, is_sole))
            }
            _ => Ok(None),
        }
    }
}

/// A view of an index, which is one block of words:
///
/// ```text
/// base, count | start and enclosing entry, for each | size and name, for each | the strings
/// ```
///
/// Each pair shares a word. Starts are offsets from `base`, and rise. A symbol without a size has
/// the top bit set there, and under it how far it may reach.
#[derive(Clone, Copy)]
pub struct SymbolIndex<'a> {
    base: u64,
    places: &'a [u64],
    details: &'a [u64],
    strings: &'a [u8],
}

const HEADER_WORDS: usize = 2;
const SIZELESS: u32 = 1 << 31;
const NOT_ENCLOSED: u32 = u32::MAX;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl<'a> SymbolIndex<'a> {
    /// How many words [`Self::build`] needs.
    pub fn words_to_build(symbols: &[ElfSymbol], strings: &[u8]) -> usize {
        let count = symbols.iter().filter(|symbol| is_procedure(symbol)).count();
        HEADER_WORDS + 2 * count + strings.len().div_ceil(8).max(sort::EXTRA_WORDS)
    }

    /// Indexes, in zeroed `words`, the procedures that begin less than 4 GiB above `base`.
    #[inline(never)]
    pub fn build(
        symbols: &[ElfSymbol],
        strings: &[u8],
        code_end: CodeEnd<'_>,
        base: u64,
        words: &mut [u64],
    ) {
        let name_of =
            |symbol: &ElfSymbol| strings.get(symbol.st_name.get(Le) as usize..).unwrap_or_default();
        let mut census = Census::default();
        let (header, body) = words.split_at_mut(HEADER_WORDS);
        let mut found = 0;
        for (number, symbol) in
            (0..=u32::MAX).zip(symbols).filter(|(_, symbol)| is_procedure(symbol))
        {
            census.add(symbol);
            if let Ok(start) = symbol.st_value.get(Le).wrapping_sub(base).try_into()
                && (!is_label(symbol) || marks_code(symbol, name_of(symbol), code_end))
            {
                body[found] = pair(start, number);
                found += 1;
            }
        }
        sort_by_low_half(body, found);

        let symbol_of = |word: u64| &symbols[halves(word).1 as usize];
        let rank_of = |word: u64| rank(symbol_of(word), name_of(symbol_of(word)));
        let mut count = 0;
        for next in 0..found {
            if count == 0 || halves(body[count - 1]).0 != halves(body[next]).0 {
                count += 1;
            } else if rank_of(body[count - 1]) <= rank_of(body[next]) {
                continue;
            }
            body[count - 1] = body[next];
        }

        let (places, rest) = body.split_at_mut(count);
        let (details, rest) = rest.split_at_mut(count);
        for entry in 0..count {
            let (start, symbol) = (halves(places[entry]).0, symbol_of(places[entry]));
            let size = match symbol.st_size.get(Le) {
                0 => SIZELESS + census.room(symbol, code_end),
                size => size.min((SIZELESS - 1).into()) as u32,
            };
            details[entry] = pair(size, symbol.st_name.get(Le));
            let earlier = SymbolIndex { base, places: &places[..entry], details, strings };
            let enclosing = entry.checked_sub(1).and_then(|last| earlier.covering(last, start));
            places[entry] = pair(start, enclosing.map_or(NOT_ENCLOSED, |entry| entry as u32));
        }
        let (copy, padding) = object::bytes_of_slice_mut(rest).split_at_mut(strings.len());
        copy.copy_from_slice(strings);
        padding.fill(0);
        header.copy_from_slice(&[base, count as u64]);
    }

    /// The index that [`Self::build`] made in `words`.
    pub fn built(words: &'a [u64]) -> Option<Self> {
        let (&[base, count], body) = words.split_first_chunk()?;
        let (places, rest) = body.split_at_checked(count as usize)?;
        let (details, strings) = rest.split_at_checked(count as usize)?;
        Some(Self { base, places, details, strings: object::bytes_of_slice(strings) })
    }

    /// The innermost symbol that covers `address`. Failing that, the nearest one before it, if
    /// that has no size: only the caller can tell whether it reaches so far.
    pub fn find(&self, address: u64) -> Option<Symbol<'a>> {
        let offset = u32::try_from(address.wrapping_sub(self.base)).ok()?;
        let nearest =
            self.places.partition_point(|&place| halves(place).0 <= offset).checked_sub(1)?;
        let entry = self
            .covering(nearest, offset)
            .or((halves(self.details[nearest]).0 >= SIZELESS).then_some(nearest))?;
        let (size, name) = halves(self.details[entry]);
        let start = self.base.wrapping_add(halves(self.places[entry]).0.into());
        let is_sole = size.checked_sub(SIZELESS).is_some_and(|room| address - start < room.into());
        let size = if size < SIZELESS { size.into() } else { 0 };
        Symbol::new(self.strings.get(name as usize..)?, start, size, is_sole)
    }

    /// The start of the last symbol at or before `address`.
    #[cfg(feature = "symbolize")]
    pub(crate) fn last_start(&self, address: u64) -> Option<u64> {
        let offset = u32::try_from(address.wrapping_sub(self.base)).ok()?;
        let started = self.places.partition_point(|&place| halves(place).0 <= offset);
        Some(self.base.wrapping_add(halves(*self.places[..started].last()?).0.into()))
    }

    /// The address of a symbol with this name. It reads them all.
    #[cfg(feature = "crash")]
    pub(crate) fn start_of(&self, name: &[u8]) -> Option<u64> {
        let is_named = |&details: &u64| {
            let rest = self.strings.get(halves(details).1 as usize..);
            matches!(rest.and_then(|rest| rest.strip_prefix(name)), Some([0 | b'@', ..]))
        };
        Some(
            self.base.wrapping_add(
                halves(self.places[self.details.iter().position(is_named)?]).0.into(),
            ),
        )
    }

    /// `entry` or the first of those around it that covers `offset`.
    fn covering(&self, mut entry: usize, offset: u32) -> Option<usize> {
        loop {
            let (start, enclosing) = halves(*self.places.get(entry)?);
            if ((offset - start).saturating_add(1)..SIZELESS)
                .contains(&halves(self.details[entry]).0)
            {
                return Some(entry);
            }
            entry = enclosing as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_finds_what_an_index_does() {
        let strings = b"\0outer\0inner\0__alias\0alias\0sizeless\0";
        let entries: [(u32, u64, u64); 5] =
            [(1, 0x100, 0x40), (7, 0x110, 0x10), (13, 0x200, 8), (21, 0x200, 8), (27, 0x300, 0)];
        let mut file = Vec::new();
        for (name, start, size) in entries {
            let function = [if name <= 13 { 0x02 } else { 0x12 }, 0, 1, 0];
            file.extend(
                [&name.to_le_bytes()[..], &function, &start.to_le_bytes(), &size.to_le_bytes()]
                    .concat(),
            );
        }
        let symbols: &[ElfSymbol] = object::slice_from_all_bytes(&file).unwrap();
        let mut words = vec![0; SymbolIndex::words_to_build(symbols, strings)];
        let code_end = &|_| Some(0x310);
        SymbolIndex::build(symbols, strings, code_end, 0, &mut words);
        let index = SymbolIndex::built(&words).unwrap();
        let name_at = |address| index.find(address).map(|symbol| symbol.name);
        assert_eq!(
            [0x118, 0x120, 0x200].map(name_at),
            [b"inner", b"outer", b"alias"].map(|name| Some(&name[..]))
        );

        let table = SymbolTable { symbols: 0..120, strings: 120..120 + strings.len() as u64 };
        file.extend(strings);
        let read = |at: u64, buffer: &mut [u8]| {
            buffer.copy_from_slice(&file[at as usize..][..buffer.len()]);
            Ok(())
        };
        for address in 0..0x320 {
            assert_eq!(table.scan(&read, code_end, address, &mut [0; 50]), Ok(index.find(address)));
        }
    }
}
