//! GDB's JIT interface: a list of ELF files in memory, whose sections have their run-time addresses.
//!
//! ```text
//! descriptor   version, action | the entry of that action | first entry
//! entry        next | previous | the file | its length
//! ```

use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Reader, words};
use crate::cfi::{Bytes, LoneFde};
use crate::elf::Read;
use crate::jit::record::Record;

pub(super) fn read(reader: &mut Reader<'_>, descriptor: u64) {
    let Some([version, _, mut address]) = words(reader.memory, descriptor) else { return };
    while version as u32 == 1
        && let Some([next, _, file, len]) = reader.entry(address)
    {
        if let Some(bytes) = reader.copy(file, len)
            && let Ok(file) = ElfFile64::<Le>::parse(&*bytes)
        {
            add_file(reader, &file);
        }
        address = next;
    }
}

/// What changes when code is added or removed. A new entry may have the address of a freed one, so
/// this has the newest file too.
pub(super) fn state(memory: Read<'_>, descriptor: u64) -> Option<([u64; 3], Vec<u8>)> {
    let header @ [_, _, first] = words(memory, descriptor)?;
    let mut reader = Reader::new(memory);
    let newest = reader.entry(first).and_then(|[_, _, file, len]| reader.copy(file, len));
    Some((header, newest.unwrap_or_default()))
}

/// Each procedure becomes a piece.
fn add_file(reader: &mut Reader<'_>, file: &ElfFile64<'_, Le>) -> Option<()> {
    let mut fdes = fdes(reader, file).unwrap_or_default();
    fdes.sort_by_key(|fde| fde.code.start);
    for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() != 0) {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        let Some(section) = section else { continue };
        // Some JITs move the section, and leave its symbols where they were.
        let is_relative =
            file.kind() == ObjectKind::Relocatable || symbol.address() < section.address();
        let start = symbol.address().wrapping_add(if is_relative { section.address() } else { 0 });
        let code = start..start.saturating_add(symbol.size());
        let own = fdes[..fdes.partition_point(|fde| fde.code.start <= start)].last();
        let own = own.filter(|fde| fde.code.contains(&start)).map_or(&[][..], std::slice::from_ref);
        let name = String::from_utf8_lossy(symbol.name_bytes().ok()?).into();
        let record = Record::encode(own, &[(code.clone(), name)]);
        reader.charge(8 * record.len())?;
        reader.pieces.push((code, record));
    }
    Some(())
}

fn fdes(reader: &mut Reader<'_>, file: &ElfFile64<'_, Le>) -> Option<Vec<LoneFde>> {
    let section = file.section_by_name(".eh_frame")?;
    // LLVM relocates only the copy that it loads. A JIT that loads none needs no relocations.
    let loaded = reader.copy(section.address(), section.size());
    let bytes = loaded.as_deref().or(section.data().ok())?;
    let all = LoneFde::all(Bytes::new(section.address(), bytes), 0..u64::MAX);
    Some(all.take_while(|fde| reader.charge(fde.bytes.len()).is_some()).collect())
}
