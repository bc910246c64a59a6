//! Finds a module's symbols: all of them in its file or its debug file, or else the exported ones.

use std::cell::Cell;

use object::LittleEndian as Le;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, SectionType};

use super::access::Access;
use super::file::{self, ModuleFile};
use super::index_cache::{Index, IndexCache};
use super::modules::LoadedModule;
use super::tables::HeldTable;
use super::{debug_file, embedded};
use crate::elf::symbols::{CodeEnd, ElfSymbol, Symbol, SymbolIndex, SymbolTable};
use crate::elf::{self, Identity, Read, Sections};
use crate::error::Error;
use crate::jit::registry;
use crate::sys::{self, Pages, Scratch};

static INDEXES: IndexCache = IndexCache::new();
const NO_SYMBOLS: SymbolTable = SymbolTable { symbols: 0..0, strings: 0..0 };

/// Takes a procedure's name and its first address.
pub(crate) type Found<'a> = &'a mut dyn FnMut(&[u8], u64);

/// Calls `found` for the procedure that holds `address`, if it has a name.
#[inline(never)]
pub(crate) fn find(address: u64, access: Access, found: Found<'_>) -> Result<(), Error> {
    let module = &mut LoadedModule::default();
    if module.locate(address, access) && module.code().contains(&address) {
        return Query { access: module.access(access), module, address, found }.answer();
    }
    find_generated(address, found);
    Ok(())
}

#[inline(never)]
fn find_generated(address: u64, found: Found<'_>) {
    if let Some(generated) = registry::find(address)
        && let Some((start, name)) = generated.name()
    {
        found(name, start);
    }
}

struct Query<'a> {
    module: &'a mut LoadedModule,
    access: Access,
    address: u64,
    found: Found<'a>,
}

impl Query<'_> {
    #[inline(always)]
    fn answer(&mut self) -> Result<(), Error> {
        let identity = file::identity(self.module, self.access);
        let (module, access) = (&*self.module, self.access);
        if let Some(index) = identity.and_then(|identity| cached_index(identity, module)) {
            self.answer_from_index(&index);
            return Ok(());
        }
        if identity.is_none() {
            return self.answer_from_memory(None);
        }
        let mut file = ModuleFile::open(module, access);
        if matches!(file, Ok(None)) && access == Access::Copied {
            // It may have been unloaded just then, and loaded again since.
            file = ModuleFile::open(module, access);
        }
        let is_told_by_file = !module.has_build_id() && !module.is_permanent();
        match file {
            // Another library that looks the same has just taken its place.
            Ok(Some(file)) if is_told_by_file && file.identity(module) != identity => Ok(()),
            Ok(Some(file)) => self.answer_from_file(&file, identity),
            Ok(None) if !is_told_by_file => {
                self.answer_from_memory(identity.map(|identity| without_file(identity, module)))
            }
            _ => self.answer_from_memory(None),
        }
    }

    #[inline(never)]
    fn answer_from_file(
        &mut self,
        file: &ModuleFile,
        identity: Option<Identity>,
    ) -> Result<(), Error> {
        if let Some(table) = table_in(file, SHT_SYMTAB) {
            return self.answer_from_table(&table, Some(file), &[], identity);
        }
        let debug = debug_file::open(self.module, self.access, file);
        if let Ok(Some(debug)) = &debug
            && let Some(table) = table_in(debug, SHT_SYMTAB)
        {
            return self.answer_from_table(&table, Some(debug), &[], identity);
        }
        let embedded = embedded::symbols(file);
        // After a shortage, a later call may find more names.
        let identity = identity.filter(|_| debug.is_ok() && embedded.is_ok());
        let embedded =
            embedded.as_ref().ok().and_then(Option::as_ref).map_or(&[][..], Pages::bytes);
        match table_in(file, SHT_DYNSYM) {
            Some(table) => self.answer_from_table(&table, Some(file), embedded, identity),
            None if embedded.is_empty() => self.answer_from_memory(identity),
            None => self.answer_from_table(&NO_SYMBOLS, Some(file), embedded, identity),
        }
    }

    #[inline(never)]
    fn answer_from_memory(&mut self, identity: Option<Identity>) -> Result<(), Error> {
        let (module, access) = (&*self.module, self.access);
        let read = |address: u64, buffer: &mut [u8]| access.read(address, buffer);
        match access.with_source(|memory| {
            elf::dynamic_symbols(module.segments(memory)?, module.bias, &read)
        }) {
            Some(table) => self.answer_from_table(&table, None, &[], identity),
            // The failure may have come from an unloading.
            None if access == Access::Copied => Ok(()),
            None => self.answer_from_table(&NO_SYMBOLS, None, &[], identity),
        }
    }

    /// The `table` is in the `file`, or else in memory. An `embedded` ELF file may add to it. Their index is kept under `identity`.
    #[inline(never)]
    fn answer_from_table(
        &mut self,
        table: &SymbolTable,
        file: Option<&ModuleFile>,
        embedded: &[u8],
        identity: Option<Identity>,
    ) -> Result<(), Error> {
        let (module, access) = (&*self.module, self.access);
        let read = &|at: u64, buffer: &mut [u8]| match file {
            _ if buffer.is_empty() => Ok(()),
            Some(file) => file.file.read_at(at, buffer),
            None => access.read(at, buffer),
        };
        // Thousands of labels are in one section of data, and as many may be in one of code.
        let latest: [Cell<(u16, Option<u64>)>; 2] = Default::default();
        let code_end = &|index: u16| {
            let known = latest.iter().map(Cell::get).find(|&(known, _)| known == index);
            known.map_or_else(
                || {
                    let end = file?.with_sections(|sections| elf::code_end(sections, index));
                    latest[usize::from(end.is_some())].set((index, end));
                    end
                },
                |(_, end)| end,
            )
        };
        let build = || build_index(module, table, read, code_end, embedded);
        let index = match (build(), identity) {
            _ if !module.is_still_loaded(access) => return Ok(()),
            // It may have gone during the copy, and have come back since.
            (Ok(pages), _)
                if access == Access::Copied
                    && file.is_none()
                    && !build().is_ok_and(|again| again.words() == pages.words()) =>
            {
                return Ok(());
            }
            (Ok(pages), Some(identity)) => INDEXES.insert(identity, module, pages),
            (Ok(pages), None) => Index::Uncached(pages),
            (Err(Error::System(_)), _) => return self.answer_by_scan(table, read, code_end),
            (Err(_), _) => return Ok(()),
        };
        self.answer_from_index(&index);
        Ok(())
    }

    /// For a process that has no memory left for an index.
    #[inline(never)]
    fn answer_by_scan(
        &mut self,
        table: &SymbolTable,
        read: Read<'_>,
        code_end: CodeEnd<'_>,
    ) -> Result<(), Error> {
        match table.scan(
            read,
            code_end,
            self.address.wrapping_sub(self.module.bias),
            &mut Scratch::new()?,
        ) {
            Ok(Some(symbol)) if self.module.is_still_loaded(self.access) => self.accept(symbol),
            Err(error) if sys::is_shortage(error) => return Err(error),
            _ => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn answer_from_index(&mut self, index: &Index) {
        let in_file = self.address.wrapping_sub(self.module.bias);
        match SymbolIndex::built(index.words()).and_then(|index| index.find(in_file)) {
            Some(symbol) => self.accept(symbol),
            // Code may have been generated into a gap between the module's segments.
            None => find_generated(self.address, self.found),
        }
    }

    fn accept(&mut self, symbol: Symbol<'_>) {
        let bias = self.module.bias;
        if symbol.reaches(self.address.wrapping_sub(bias), |at| self.fde_start(at)) {
            (self.found)(symbol.name, symbol.start.wrapping_add(bias));
        }
    }

    /// Both are addresses of the file.
    #[inline(never)]
    fn fde_start(&mut self, address: u64) -> Option<u64> {
        let address = address.wrapping_add(self.module.bias);
        let procedure =
            HeldTable::of(self.module, self.access).ok()?.table().procedure(address).ok()?;
        Some(procedure.start.wrapping_sub(self.module.bias))
    }
}

#[inline(never)]
fn table_in(file: &ModuleFile, kind: SectionType) -> Option<SymbolTable> {
    let table = file.with_sections(|sections| SymbolTable::in_file(sections, kind))?;
    // A size that the file does not have must cost no memory.
    (table.symbols.end.max(table.strings.end) <= file.file.stamp().ok()?.size).then_some(table)
}

/// The bytes of the symbols and of the strings, in an ELF file that is in memory.
#[inline(never)]
fn table_of(file: &[u8]) -> Option<[&[u8]; 2]> {
    let read = elf::read_from(file);
    let table = SymbolTable::in_file(Sections::new(elf::header(&file, 0)?, &read), SHT_SYMTAB)?;
    let [symbols, strings] =
        [table.symbols, table.strings].map(|part| file.get(part.start as usize..part.end as usize));
    Some([symbols?, strings?])
}

#[inline(never)]
fn build_index(
    module: &LoadedModule,
    table: &SymbolTable,
    read: Read<'_>,
    code_end: CodeEnd<'_>,
    embedded: &[u8],
) -> Result<Pages, Error> {
    let [more_symbols, more_strings] = table_of(embedded).unwrap_or_default();
    let [symbols_len, strings_len] =
        [&table.symbols, &table.strings].map(|part| (part.end - part.start) as usize);
    let len = more_symbols.len() + symbols_len + more_strings.len() + strings_len;
    let mut copy = Pages::with_bytes(len)?;
    let (symbols, strings) = copy.bytes_mut()[..len].split_at_mut(symbols_len + more_symbols.len());
    read(table.symbols.start, &mut symbols[..symbols_len])?;
    read(table.strings.start, &mut strings[..strings_len])?;
    symbols[symbols_len..].copy_from_slice(more_symbols);
    strings[strings_len..].copy_from_slice(more_strings);
    let added = object::slice_from_all_bytes_mut::<ElfSymbol>(&mut symbols[symbols_len..]);
    for ElfSymbol { st_name, .. } in added.unwrap_or_default() {
        st_name.set(Le, st_name.get(Le).saturating_add(strings_len as u32));
    }

    let symbols = object::slice_from_all_bytes(symbols).unwrap_or_default();
    let mut pages = Pages::with_words(SymbolIndex::words_to_build(symbols, strings))?;
    let base = module.range().start.wrapping_sub(module.bias);
    SymbolIndex::build(symbols, strings, code_end, base, pages.words_mut());
    Ok(pages)
}

/// The address of the procedure with this `name`, in the module that has code at `neighbour`.
#[cfg(feature = "crash")]
pub(crate) fn address_of(neighbour: u64, access: Access, name: &[u8]) -> Option<u64> {
    // That builds the index.
    find(neighbour, access, &mut |_, _| ()).ok()?;
    let mut module = super::modules::locate(neighbour, access)?;
    let index = cached_index(file::identity(&mut module, access)?, &module)?;
    Some(SymbolIndex::built(index.words())?.start_of(name)?.wrapping_add(module.bias))
}

fn cached_index(identity: Identity, module: &LoadedModule) -> Option<Index> {
    INDEXES.get(identity).or_else(|| INDEXES.get(without_file(identity, module)))
}

/// The key for an index of only the exported symbols. Another module of the same object may have a
/// file that is within reach.
fn without_file(identity: Identity, module: &LoadedModule) -> Identity {
    Identity::by_file(identity.0, &module.header)
}
