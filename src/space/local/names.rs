//! Finds a loaded file's symbols: all of them in the file, or else the exported ones in memory.

use object::LittleEndian as Le;
use object::elf;
use object::read::elf::{GnuHashTable, HashTable};

use super::file::{self, ElfFile, unless_permanent};
use super::image::{Header, Image};
use super::modules::{self, Loaded};
use super::shelf::{Built, Shelf};
use super::sys::Pages;
use super::{generated, tables};
use crate::error::Error;
use crate::symbols::{ElfSymbol, Module, ProcName, SymbolIndex};

static INDEXES: Shelf = Shelf::new();

/// The name for `address`, with the offset of `ip` in that procedure.
pub(crate) fn proc_name(address: u64, ip: u64, buffer: &mut [u8]) -> Result<ProcName<'_>, Error> {
    let no_name = Error::NoName(address);
    let Some((loaded, _)) = modules::locate_code(address) else {
        let found = generated::find(address).ok_or(no_name)?;
        let (start, name) = found.code().name_at(address).ok_or(no_name)?;
        return Ok(ProcName::copied(name.as_bytes(), ip.wrapping_sub(start), buffer));
    };
    let (bias, index) = (loaded.image.bias, INDEXES.get(loaded.content, || build_index(&loaded))?);
    let in_file = address.wrapping_sub(bias);
    let symbol = SymbolIndex::built(index.words())
        .and_then(|index| index.find(in_file))
        .filter(|symbol| symbol.reaches(in_file, || fde_start(&loaded, address)))
        .ok_or(no_name)?;
    Ok(ProcName::copied(symbol.name, ip.wrapping_sub(bias).wrapping_sub(symbol.start), buffer))
}

/// As an address of the file.
#[inline(never)]
fn fde_start(loaded: &Loaded, address: u64) -> Option<u64> {
    let start = tables::Source::of(loaded).ok()?.table().fde(address).ok()?.range().start;
    Some(start.wrapping_sub(loaded.image.bias))
}

#[inline(never)]
fn build_index(loaded: &Loaded) -> Result<Built, Error> {
    let from_file = index_file(loaded);
    let is_final = from_file.is_ok();
    let pages = match from_file {
        Ok(Some(pages)) => pages,
        _ => {
            let (symbols, strings) = dynamic_symbols(&loaded.image).unwrap_or_default();
            index(&loaded.image, symbols, strings)?
        }
    };
    Ok(Built { pages, is_final })
}

fn index_file(loaded: &Loaded) -> Result<Option<Pages>, Error> {
    let Some(file) = ElfFile::open(loaded)? else { return Ok(None) };
    let sections = file.sections();
    let symbols = sections.iter().find(|section| section.sh_type.get(Le) == elf::SHT_SYMTAB);
    let strings = symbols.and_then(|symbols| sections.get(symbols.sh_link.get(Le) as usize));
    let Some((symbols, strings)) = symbols.zip(strings) else { return Ok(None) };
    let copies = file.contents(symbols).and_then(|symbols| Ok((symbols, file.contents(strings)?)));
    let Some((symbols, strings)) = unless_permanent(copies)? else { return Ok(None) };
    let Ok(symbols) = object::slice_from_all_bytes(symbols.bytes()) else { return Ok(None) };
    index(&loaded.image, symbols, strings.bytes()).map(Some)
}

fn index(image: &Image, symbols: &[ElfSymbol], strings: &[u8]) -> Result<Pages, Error> {
    let mut pages = Pages::with_words(SymbolIndex::words_to_build(symbols, strings))?;
    SymbolIndex::build(
        symbols,
        strings,
        image.range().start.wrapping_sub(image.bias),
        pages.words_mut(),
    );
    Ok(pages)
}

#[inline(never)]
fn dynamic_symbols(image: &Image) -> Option<(&'static [ElfSymbol], &'static [u8])> {
    let bytes_of =
        |tag: elf::DynamicTag| Some(image.bytes_from(image.dynamic_address(tag)?)?.data());
    // Only the hash tables say how many symbols there are.
    let count = match bytes_of(elf::DT_GNU_HASH) {
        Some(table) => GnuHashTable::<Header>::parse(Le, table).ok()?.symbol_table_length(Le)?,
        None => HashTable::<Header>::parse(Le, bytes_of(elf::DT_HASH)?).ok()?.symbol_table_length(),
    };
    let symbols =
        image.array_from(image.dynamic_address(elf::DT_SYMTAB)?)?.get(..count as usize)?;
    Some((symbols, bytes_of(elf::DT_STRTAB)?.get(..image.dynamic(elf::DT_STRSZ)? as usize)?))
}

pub(crate) fn module(address: u64) -> Result<Module, Error> {
    Ok(describe(&modules::locate(address).ok_or(Error::NoModule(address))?.image))
}

pub(crate) fn module_path(module: &Module, buffer: &mut [u8]) -> Result<usize, Error> {
    file::path(&still_loaded(module).ok_or(Error::NoModule(module.range().start))?, buffer)
}

/// The file from which a module was loaded, if it is within reach.
#[cfg(feature = "symbolize")]
pub(crate) fn open_module(module: &Module) -> Option<std::fs::File> {
    Some(ElfFile::open(&still_loaded(module)?).ok()??.file.into())
}

#[cfg(feature = "symbolize")]
pub(crate) fn is_permanent(module: &Module) -> bool {
    let tenure = |loaded: Loaded| modules::tenure(loaded.image.code_range().start);
    still_loaded(module).and_then(tenure) == Some(crate::space::Tenure::Permanent)
}

fn still_loaded(module: &Module) -> Option<Loaded> {
    modules::locate(module.range().start).filter(|loaded| describe(&loaded.image) == *module)
}

fn describe(image: &Image) -> Module {
    Module::new(image.range(), image.bias, image.build_id())
}
