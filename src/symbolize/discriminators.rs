//! The numbers that tell apart the blocks of one source line.
//!
//! addr2line leaves them out of its line tables. Few callers want them, so a unit's table is read
//! a second time for those who do.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{Dwarf, Unit, UnitRef, UnitSectionOffset};

use super::discarded::Reader;

/// The code that has a discriminator, by rising address.
type Table = Vec<(Range<u64>, u64)>;

#[derive(Default)]
pub(super) struct Discriminators {
    tables: HashMap<UnitKey, Table>,
}

#[derive(PartialEq, Eq, Hash)]
enum UnitKey {
    Whole(UnitSectionOffset),
    Split(gimli::DwoId),
}

impl Discriminators {
    /// That of `address` in `unit`, which is one of `main`'s or the split part of one.
    pub fn find<'a>(
        &mut self,
        main: impl FnOnce() -> Dwarf<Reader<'a>>,
        unit: UnitRef<'_, Reader<'a>>,
        address: u64,
    ) -> Option<u64> {
        let key = unit.dwo_id.map_or(UnitKey::Whole(unit.header.offset()), UnitKey::Split);
        let table = self.tables.entry(key).or_insert_with(|| match unit.dwo_id {
            Some(id) => skeleton(&main(), id).as_ref().map(read_table).unwrap_or_default(),
            None => read_table(&unit),
        });
        let (code, number) = table.get(table.partition_point(|(code, _)| code.end <= address))?;
        code.contains(&address).then_some(*number)
    }
}

/// The part of a split unit that stays in the main file, and has the lines.
fn skeleton<'a>(main: &Dwarf<Reader<'a>>, id: gimli::DwoId) -> Option<Unit<Reader<'a>>> {
    let headers = main.units().map_while(Result::ok);
    // From DWARF 5 on, the header alone tells.
    let candidates = headers
        .filter(|header| !matches!(header.type_(), gimli::UnitType::Skeleton(own) if own != id));
    candidates.filter_map(|header| main.unit(header).ok()).find(|unit| unit.dwo_id == Some(id))
}

fn read_table(unit: &Unit<Reader<'_>>) -> Table {
    let mut table = Table::new();
    let Some(program) = unit.line_program.clone() else { return table };
    let (mut rows, mut open) = (program.rows(), None);
    while let Ok(Some((_, row))) = rows.next_row() {
        if let Some((start, number)) = open.take()
            && start < row.address()
        {
            table.push((start..row.address(), number));
        }
        if row.discriminator() != 0 && !row.end_sequence() {
            open = Some((row.address(), row.discriminator()));
        }
    }
    table.sort_unstable_by_key(|(code, _)| code.start);
    table
}
