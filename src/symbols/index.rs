//! An ELF symbol table, sorted for look-up by address. Safe code over bytes that may hold anything.

use object::LittleEndian as Le;
use object::elf::{self, Sym64};

use crate::sort::{self, sort_by_low_half};

/// An entry of an ELF symbol table.
pub type ElfSymbol = Sym64<Le>;

/// A procedure's name and where it lies, in file addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// As in the file.
    pub name: &'a [u8],
    /// Its first address.
    pub start: u64,
    /// Zero where assembly gave none.
    pub size: u64,
}

impl Symbol<'_> {
    /// Whether a symbol that [`SymbolIndex::find`] gave truly holds `address`. One without a size
    /// reaches as far as its FDE does, and past that lies a stranger.
    #[inline]
    pub(crate) fn reaches(&self, address: u64, fde_start: impl FnOnce() -> Option<u64>) -> bool {
        self.size != 0 || address == self.start || fde_start().is_some_and(|fde| fde <= self.start)
    }
}

/// A view of an index, which is one block of words:
///
/// ```text
/// base, count | start and enclosing entry, for each | size and name, for each | the strings
/// ```
///
/// Each pair shares a word. Starts are offsets from `base`, and rise.
#[derive(Clone, Copy)]
pub struct SymbolIndex<'a> {
    base: u64,
    places: &'a [u64],
    details: &'a [u64],
    strings: &'a [u8],
}

const HEADER_WORDS: usize = 2;
const NOT_ENCLOSED: u32 = u32::MAX;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn is_procedure(symbol: &ElfSymbol) -> bool {
    // Assembly often gives a procedure a size and no type.
    let is_code = match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        elf::STT_NOTYPE => symbol.st_size.get(Le) != 0,
        _ => false,
    };
    is_code
        && symbol.st_name.get(Le) != 0
        && !matches!(symbol.st_shndx.get(Le), elf::SHN_UNDEF | elf::SHN_ABS)
}

/// Of the names for one address, the one that people know has the lowest rank: `malloc`, not
/// `__libc_malloc`.
fn rank(symbol: &ElfSymbol, strings: &[u8]) -> (bool, bool, usize) {
    let name = strings.get(symbol.st_name.get(Le) as usize..).unwrap_or_default();
    let underscores = name.iter().take(4).take_while(|&&byte| byte == b'_').count();
    (symbol.st_size.get(Le) == 0, symbol.st_bind() == elf::STB_LOCAL, underscores)
}

impl<'a> SymbolIndex<'a> {
    /// How many words [`Self::build`] needs.
    pub fn words_to_build(symbols: &[ElfSymbol], strings: &[u8]) -> usize {
        let count = symbols.iter().filter(|symbol| is_procedure(symbol)).count();
        HEADER_WORDS + 2 * count + strings.len().div_ceil(8).max(sort::EXTRA_WORDS)
    }

    /// Indexes, in zeroed `words`, the procedures that begin less than 4 GiB above `base`.
    #[inline(never)]
    pub fn build(symbols: &[ElfSymbol], strings: &[u8], base: u64, words: &mut [u64]) {
        let (header, body) = words.split_at_mut(HEADER_WORDS);
        let mut found = 0;
        for (number, symbol) in
            (0..=u32::MAX).zip(symbols).filter(|(_, symbol)| is_procedure(symbol))
        {
            if let Ok(start) = symbol.st_value.get(Le).wrapping_sub(base).try_into() {
                body[found] = pair(start, number);
                found += 1;
            }
        }
        sort_by_low_half(body, found);

        let symbol_of = |word: u64| &symbols[halves(word).1 as usize];
        let mut count = 0;
        for next in 0..found {
            if count == 0 || halves(body[count - 1]).0 != halves(body[next]).0 {
                count += 1;
            } else if rank(symbol_of(body[count - 1]), strings)
                <= rank(symbol_of(body[next]), strings)
            {
                continue;
            }
            body[count - 1] = body[next];
        }

        let (places, rest) = body.split_at_mut(count);
        let (details, rest) = rest.split_at_mut(count);
        for entry in 0..count {
            let (start, symbol) = (halves(places[entry]).0, symbol_of(places[entry]));
            details[entry] =
                pair(symbol.st_size.get(Le).try_into().unwrap_or(u32::MAX), symbol.st_name.get(Le));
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
            .or((halves(self.details[nearest]).0 == 0).then_some(nearest))?;
        let (size, name) = halves(self.details[entry]);
        let name = std::ffi::CStr::from_bytes_until_nul(self.strings.get(name as usize..)?)
            .ok()?
            .to_bytes();
        let start = self.base.wrapping_add(halves(self.places[entry]).0.into());
        (!name.is_empty()).then_some(Symbol { name, start, size: size.into() })
    }

    /// `entry` or the first of those around it that covers `offset`.
    fn covering(&self, mut entry: usize, offset: u32) -> Option<usize> {
        loop {
            let (start, enclosing) = halves(*self.places.get(entry)?);
            if offset - start < halves(self.details[entry]).0 {
                return Some(entry);
            }
            entry = enclosing as usize;
        }
    }
}
