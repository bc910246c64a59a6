//! A file's symbols, from whichever tables it and its debug file have.

use std::sync::{Arc, OnceLock};

use object::LittleEndian as Le;
use object::read::elf::SectionHeader;

use super::elf::Elf;
use super::error::FileError;
use super::frames::Frames;
use crate::symbols::{ElfSymbol, Symbol, SymbolIndex};

pub(crate) struct Names {
    file: Arc<Elf>,
    /// Those with a symbol table, and whether it is the dynamic one.
    tables: Vec<(Arc<Elf>, bool)>,
    indexes: OnceLock<Vec<Vec<u64>>>,
    frames: OnceLock<Option<Frames>>,
}

impl Names {
    pub fn new(file: Arc<Elf>, debug: Option<Arc<Elf>>, notes: &mut Vec<FileError>) -> Self {
        let whole = debug.iter().chain([&file]).find(|file| file.has_section(".symtab"));
        let embedded =
            || file.embedded_symbols().map_err(|error| notes.push(error)).ok()?.map(Arc::new);
        let fuller = whole.cloned().or_else(embedded);
        let tables = fuller.map(|file| (file, false)).into_iter().chain([(file.clone(), true)]);
        Self { tables: tables.collect(), file, indexes: OnceLock::new(), frames: OnceLock::new() }
    }

    fn tables(&self) -> impl Iterator<Item = (&[ElfSymbol], &[u8])> {
        self.tables.iter().filter_map(|(file, is_dynamic)| {
            let parsed = file.parsed();
            let table = if *is_dynamic {
                parsed.elf_dynamic_symbol_table()
            } else {
                parsed.elf_symbol_table()
            };
            let strings = parsed.elf_section_table().section(table.string_section()).ok()?;
            let strings = strings.data(Le, file.bytes()).ok()?;
            Some((table.symbols(), strings))
        })
    }

    /// The procedure that holds `address`.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let indexes = self.indexes.get_or_init(|| {
            let base = self.file.lowest_address();
            let index = |(symbols, strings): (&[ElfSymbol], &[u8])| {
                let mut words = vec![0; SymbolIndex::words_to_build(symbols, strings)];
                SymbolIndex::build(symbols, strings, base, &mut words);
                words
            };
            self.tables().map(index).collect()
        });
        let mut found = indexes.iter().filter_map(|words| SymbolIndex::built(words)?.find(address));
        let symbol =
            found.find(|symbol| symbol.reaches(address, || self.procedure_start(address)))?;
        Some(Symbol { name: unversioned(symbol.name), ..symbol })
    }

    fn procedure_start(&self, address: u64) -> Option<u64> {
        let frames = self.frames.get_or_init(|| Frames::eh_frame(&self.file, 0)).as_ref()?;
        Some(frames.table().fde(address).ok()?.range().start)
    }

    /// The addresses of the symbols with this name.
    pub fn addresses_of(&self, name: &[u8]) -> Vec<u64> {
        let mut addresses = Vec::new();
        for (symbols, strings) in self.tables() {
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
}

/// `memcpy`, not `memcpy@@GLIBC_2.14`.
fn unversioned(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'@').next().unwrap_or(name)
}
