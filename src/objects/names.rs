//! A file's symbols, from whichever tables it and its debug file have.

use object::LittleEndian as Le;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::error::FileError;
use super::file::ElfFile;
use super::sharing::get_or_build;
use crate::elf::symbols::{ElfSymbol, Symbol, SymbolIndex, SymbolTable, unversioned};
use crate::elf::{Sections, code_end, read_from};

/// It only says which objects to ask. The indexes are theirs.
pub(crate) struct Names {
    file: ElfFile,
    /// The file with the fullest `.symtab`.
    fullest: Option<ElfFile>,
    /// Whether it is a Go program for which there is none.
    needs_go_table: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Full,
    Dynamic,
    Go,
}

/// A symbol table of a file.
#[derive(Clone, Copy)]
struct Symbols<'a> {
    file: &'a ElfFile,
    kind: Kind,
}

impl<'a> Symbols<'a> {
    fn with_sections<T>(self, body: impl FnOnce(Sections<'_>) -> T) -> T {
        let read = read_from(self.file.bytes());
        body(Sections::new(&self.file.object.header, &read))
    }

    fn entries_and_strings(self) -> Option<(&'a [ElfSymbol], &'a [u8])> {
        self.file.check_intact().ok()?;
        let kind = match self.kind {
            Kind::Full => SHT_SYMTAB,
            Kind::Dynamic => SHT_DYNSYM,
            Kind::Go => return None,
        };
        let table = self.with_sections(|sections| SymbolTable::in_file(sections, kind))?;
        let [symbols, strings] = [table.symbols, table.strings]
            .map(|part| self.file.bytes().get(part.start as usize..part.end as usize));
        Some((object::slice_from_all_bytes(symbols?).ok()?, strings?))
    }

    fn index(self) -> Option<SymbolIndex<'a>> {
        let build = || match self.kind {
            Kind::Go => {
                let table = self.file.go_functions().map(|functions| functions.symbols());
                let (symbols, strings) = table.unwrap_or_default();
                self.build_index(&symbols, &strings)
            }
            Kind::Full | Kind::Dynamic => {
                let (symbols, strings) = self.entries_and_strings().unwrap_or_default();
                self.build_index(symbols, strings)
            }
        };
        let words = get_or_build(&self.file.object.symbol_indexes[self.kind as usize], build);
        SymbolIndex::built(words)
    }

    fn build_index(self, symbols: &[ElfSymbol], strings: &[u8]) -> Vec<u64> {
        let mut words = vec![0; SymbolIndex::words_to_build(symbols, strings)];
        let end = |index: u16| self.with_sections(|sections| code_end(sections, index));
        SymbolIndex::build(symbols, strings, &end, self.file.segments().extent().start, &mut words);
        words
    }
}

impl Names {
    pub fn new(file: ElfFile, debug: Option<&ElfFile>, notes: &mut Vec<FileError>) -> Self {
        let whole = debug.into_iter().chain([&file]).find(|file| file.has_section(".symtab"));
        let embedded = || file.embedded_symbols().map_err(|error| notes.push(error)).ok()?;
        let needs_go_table = whole.is_none() && file.is_go();
        Self { fullest: whole.cloned().or_else(embedded), needs_go_table, file }
    }

    fn tables(&self) -> impl Iterator<Item = Symbols<'_>> {
        let fullest = self.fullest.iter().map(|file| Symbols { file, kind: Kind::Full });
        let own = self.needs_go_table.then_some(Kind::Go).into_iter().chain([Kind::Dynamic]);
        fullest.chain(own.map(|kind| Symbols { file: &self.file, kind }))
    }

    /// The procedure that holds `address`.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let fde_start = |address: u64| Some(self.file.eh_frame(0)?.procedure(address).ok()?.start);
        // MiniDebugInfo leaves out what is exported, so that may end a symbol without a size.
        let is_ended = |symbol: &Symbol<'_>| {
            let ends = |index: SymbolIndex<'_>| index.last_start(address) > Some(symbol.start);
            symbol.size == 0 && self.tables().filter_map(Symbols::index).any(ends)
        };
        let mut found = self.tables().filter_map(|table| table.index()?.find(address));
        found.find(|symbol| !is_ended(symbol) && symbol.reaches(address, fde_start))
    }

    /// The addresses of the symbols with this name.
    pub fn addresses_of(&self, name: &[u8]) -> Vec<u64> {
        let mut addresses = Vec::new();
        for (symbols, strings) in self.tables().filter_map(Symbols::entries_and_strings) {
            let is_named = |symbol: &&ElfSymbol| {
                let rest = strings.get(symbol.st_name.get(Le) as usize..);
                matches!(rest.and_then(|rest| rest.strip_prefix(name)), Some([0 | b'@', ..]))
            };
            addresses.extend(symbols.iter().filter(is_named).map(|symbol| symbol.st_value.get(Le)));
        }
        addresses.retain(|&address| address != 0);
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// The address of the first symbol whose name `is_wanted`.
    pub fn first(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Option<u64> {
        self.tables().filter_map(Symbols::entries_and_strings).find_map(|(symbols, strings)| {
            let is_named = |symbol: &&ElfSymbol| {
                let rest = strings.get(symbol.st_name.get(Le) as usize..).unwrap_or_default();
                let name = std::ffi::CStr::from_bytes_until_nul(rest).unwrap_or_default();
                symbol.st_shndx.get(Le) != object::elf::SHN_UNDEF
                    && symbol.st_type() != object::elf::STT_FILE
                    && is_wanted(unversioned(name.to_bytes()))
            };
            Some(symbols.iter().find(is_named)?.st_value.get(Le))
        })
    }
}
