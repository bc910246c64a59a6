//! GDB's JIT interface: a list of ELF files in memory, whose sections have their run-time addresses.
//!
//! ```text
//! descriptor   version, action | the entry of that action | first entry
//! entry        next | previous | the file | its length
//! ```

use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Allowance, Piece, words};
use crate::cfi::{Bytes, LoneFde};
use crate::elf::Read;
use crate::jit::record::Record;

pub(super) fn pieces(memory: Read<'_>, descriptor: u64) -> Vec<Piece> {
    let (mut pieces, mut allowance) = (Vec::new(), Allowance::new());
    let Some([version, _, mut address]) = words(memory, descriptor) else { return pieces };
    while version as u32 == 1
        && let Some([next, _, file, len]) = allowance.entry(memory, address)
    {
        if let Some(bytes) = allowance.copy(memory, file, len)
            && let Ok(file) = ElfFile64::<Le>::parse(&*bytes)
        {
            add_file(&file, memory, &mut allowance, &mut pieces);
        }
        address = next;
    }
    pieces
}

/// Each procedure becomes a piece.
fn add_file(
    file: &ElfFile64<'_, Le>,
    memory: Read<'_>,
    allowance: &mut Allowance,
    pieces: &mut Vec<Piece>,
) {
    let mut fdes = fdes(file, memory, allowance).unwrap_or_default();
    fdes.sort_by_key(|fde| fde.code.start);
    for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() != 0) {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        let (Some(section), Ok(name)) = (section, symbol.name_bytes()) else { continue };
        // wasmtime has moved the section, and left its symbols where they were.
        let is_relative =
            file.kind() == ObjectKind::Relocatable || symbol.address() < section.address();
        let start = symbol.address().wrapping_add(if is_relative { section.address() } else { 0 });
        let code = start..start.saturating_add(symbol.size());
        let own = fdes[..fdes.partition_point(|fde| fde.code.start <= start)].last();
        let own = own.filter(|fde| fde.code.contains(&start)).map_or(&[][..], std::slice::from_ref);
        let name = [(code.clone(), String::from_utf8_lossy(name).into())];
        let record = Record::encode(own, &name);
        let Some(left) = allowance.bytes.checked_sub(8 * record.len() as u64) else { return };
        allowance.bytes = left;
        pieces.push((code, record));
    }
}

fn fdes(
    file: &ElfFile64<'_, Le>,
    memory: Read<'_>,
    allowance: &mut Allowance,
) -> Option<Vec<LoneFde>> {
    let section = file.section_by_name(".eh_frame")?;
    // LLVM relocates only the copy that it loads. V8 loads none, and needs no relocations.
    let loaded = allowance.copy(memory, section.address(), section.size());
    let bytes = loaded.as_deref().or(section.data().ok())?;
    Some(LoneFde::all(Bytes::new(section.address(), bytes), 0..u64::MAX).collect())
}
