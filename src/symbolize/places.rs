//! What a user of addr2line asks besides: addresses by section and by symbol, and discriminators.

use std::ops::Range;

use super::symbolizer::Symbolizer;
use crate::objects::{Binary, FileError};

/// Where a symbol is. Not signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SymbolPlace {
    /// To pass to [`Symbolizer::resolve_in`].
    pub address: u64,
    /// As `nm` shows it. That is the address, but for a function of a relocatable file: there it
    /// is the offset into its section.
    pub value: u64,
}

impl Symbolizer {
    /// The addresses of a file's section, to pass to [`resolve_in`](Self::resolve_in). They are
    /// none if it is never loaded. Not signal-safe.
    ///
    /// The sections of an object file or a kernel module have no addresses yet, and get made-up
    /// ones. There, `resolve_in` also takes an offset into the first section of code that is long
    /// enough to have it.
    pub fn section_in(
        &mut self,
        binary: &Binary,
        name: &str,
    ) -> Result<Option<Range<u64>>, FileError> {
        self.with_sources(binary, |sources, _, _| sources.file.section_extent(name))
    }

    /// The first symbol of a file that has this name, mangled or else demangled. Not signal-safe.
    pub fn place_of(
        &mut self,
        binary: &Binary,
        name: &str,
    ) -> Result<Option<SymbolPlace>, FileError> {
        self.with_sources(binary, |sources, _, _| {
            let demangles_to_it = |raw: &[u8]| crate::demangle(raw).to_string() == name;
            let names = &sources.names;
            let address = names
                .first(|raw| raw == name.as_bytes())
                .or_else(|| names.first(demangles_to_it))?;
            Some(SymbolPlace { address, value: sources.placement.as_stated(address) })
        })
    }

    /// The number by which the compiler tells the block at `address` of a file from the others on
    /// its source line, if it gave one. Not signal-safe.
    pub fn discriminator_in(
        &mut self,
        binary: &Binary,
        address: u64,
    ) -> Result<Option<u64>, FileError> {
        self.with_sources(binary, |sources, search, _| sources.discriminator(address, search))
    }
}
