//! Spares the first queries the parsing of every compilation unit.
//!
//! An addr2line context reads the header, abbreviations and file table of each unit, which costs
//! far more than a backtrace's few look-ups. It skips units whose abbreviations it cannot find. So
//! a context that is given those of only one unit reads only that.

use std::cell::{Cell, OnceCell};

use addr2line::Context;
use elsa::FrozenMap;
use gimli::{DebugInfoOffset, DwarfSections, SectionId};

use super::discarded::{CodeStart, Reader};

/// After so many queries, the rest are likely to touch most units.
const NARROW_QUERIES: u32 = 256;

pub(super) struct Units<'a> {
    sections: DwarfSections<Reader<'a>>,
    supplement: Option<DwarfSections<Reader<'a>>>,
    code: CodeStart,
    queries: Cell<u32>,
    narrow: FrozenMap<usize, Box<Context<Reader<'a>>>>,
    whole: OnceCell<gimli::Result<Context<Reader<'a>>>>,
}

impl<'a> Units<'a> {
    pub fn new(
        sections: DwarfSections<Reader<'a>>,
        supplement: Option<DwarfSections<Reader<'a>>>,
        code: CodeStart,
    ) -> Self {
        let (queries, narrow, whole) = Default::default();
        Self { sections, supplement, code, queries, narrow, whole }
    }

    /// A context for every unit.
    pub fn whole(&self) -> gimli::Result<&Context<Reader<'a>>> {
        self.whole
            .get_or_init(|| Context::from_dwarf(self.dwarf()))
            .as_ref()
            .map_err(|&error| error)
    }

    /// A context for the unit that claims `address`. A query fails in it if it leads to another.
    pub fn narrow(&self, address: u64) -> Option<&Context<Reader<'a>>> {
        self.queries.set(self.queries.get().saturating_add(1));
        // After dwz, nearly every query leads to another.
        if self.queries.get() > NARROW_QUERIES
            || self.whole.get().is_some()
            || self.supplement.is_some()
        {
            return None;
        }
        let unit = self.unit_at(address)?;
        self.narrow.get(&unit.0).or_else(|| {
            let mut dwarf = self.dwarf();
            let header = dwarf.unit_header(unit).ok()?;
            let abbreviations = dwarf.abbreviations(&header).ok()?;
            dwarf
                .abbreviations_cache
                .set::<Reader<'_>>(header.debug_abbrev_offset(), abbreviations);
            dwarf.debug_abbrev = self.code.reader(SectionId::DebugAbbrev, &[]).into();
            Some(self.narrow.insert(unit.0, Box::new(Context::from_dwarf(dwarf).ok()?)))
        })
    }

    pub fn dwarf(&self) -> gimli::Dwarf<Reader<'a>> {
        let mut dwarf = self.sections.borrow_with_sup(self.supplement.as_ref(), Reader::clone);
        // Its readers cannot hide what was discarded, and each unit gives its ranges itself.
        dwarf.debug_aranges = self.code.reader(SectionId::DebugAranges, &[]).into();
        dwarf
    }

    fn unit_at(&self, address: u64) -> Option<DebugInfoOffset> {
        let mut sets = self.sections.debug_aranges.headers().map_while(Result::ok);
        let set = sets.find(|set| {
            let mut ranges = set.entries().filter_map(|entry| Some(entry.ok()?.range()));
            ranges.any(|range| {
                self.code.admits(range.begin) && (range.begin..range.end).contains(&address)
            })
        })?;
        Some(set.debug_info_offset())
    }
}
