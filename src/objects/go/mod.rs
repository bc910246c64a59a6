//! The table of functions that Go's runtime needs, and that stripping therefore leaves. It has their
//! names, and the size of each frame at each instruction. This reads that of Go 1.18 and later.
//!
//! ```text
//! header | names | ... | runs of frame sizes | (start, offset of record) for each | the records
//! ```

#[cfg(feature = "remote")]
pub(super) mod frames;

use gimli::{EndianSlice, LittleEndian, Reader};
use object::elf::{STB_LOCAL, STT_FUNC, SymbolInfo, SymbolSection};
use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectSection, U16, U32, U64, pod};

use crate::elf::symbols::ElfSymbol;

/// Every Go program has it.
pub(super) const MARK: &str = ".go.buildinfo";

pub(super) struct Functions<'a> {
    /// Functions are counted from this address.
    text: u64,
    /// Their lengths are counted in so many bytes.
    quantum: u32,
    /// Where a record has its flags.
    flags_offset: usize,
    names: &'a [u8],
    runs: &'a [u8],
    list: &'a [[U32<Le>; 2]],
    /// From the list on.
    records: &'a [u8],
    /// No code is longer than its file.
    max_offset: usize,
}

struct Function<'a> {
    start: u64,
    /// The bytes up to the next function.
    room: u32,
    /// An offset into the names.
    name: u32,
    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    flags: u8,
    quantum: u32,
    runs: &'a [u8],
}

/// Instructions that have the same frame.
struct Run {
    /// From the function's start.
    end: u32,
    /// What the function has taken of the stack. A return address that a call has pushed is extra.
    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    frame_size: u32,
}

/// Where a record has its flags, if `table` begins with a header for a 64-bit machine.
fn flags_offset(table: &[u8]) -> Option<usize> {
    match table {
        [0xf0, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8, ..] => Some(37),
        // Go 1.20 has added a line number.
        [0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8, ..] => Some(41),
        _ => None,
    }
}

/// The table's address, and the rest of its section.
fn find_table<'a>(file: &ElfFile64<'a, Le>) -> Option<(u64, &'a [u8])> {
    file.section_by_name(MARK)?;
    // Up to Go 1.25, a C linker merges it with other data if the program can be moved.
    let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
    let section = names.into_iter().find_map(|name| file.section_by_name(name))?;
    let data = section.data().ok()?;
    let start = (0..data.len()).step_by(8).find(|&start| flags_offset(&data[start..]).is_some())?;
    Some((section.address().wrapping_add(start as u64), &data[start..]))
}

/// The pointer that is the word with this `index`, in the `bytes` that are at `address`.
fn pointer(file: &ElfFile64<'_, Le>, address: u64, bytes: &[u8], index: usize) -> Option<u64> {
    let place = address.wrapping_add(8 * index as u64);
    match u64::from_le_bytes(*bytes.as_chunks().0.get(index)?) {
        // lld leaves it to the loader.
        0 => Some(file.dynamic_relocations()?.find(|it| it.0 == place)?.1.addend() as u64),
        pointer => Some(pointer),
    }
}

impl<'a> Functions<'a> {
    pub fn of(file: &ElfFile64<'a, Le>) -> Option<Self> {
        let (address, table) = find_table(file)?;
        let header = pod::from_bytes::<[U64<Le>; 9]>(table).ok()?.0;
        let [_, count, _, _, names, after_names, _, runs, list] =
            header.map(|word| word.get(Le) as usize);
        let text = match file.section_by_name(".go.module") {
            // Go 1.26 has moved it there.
            Some(module) => pointer(file, module.address(), module.data().ok()?, 22),
            None => pointer(file, address, table, 3),
        };
        let records = table.get(list..)?;
        Some(Self {
            text: text?,
            quantum: table[6].into(),
            flags_offset: flags_offset(table)?,
            names: table.get(names..after_names)?,
            runs: table.get(runs..list)?,
            // One more says where the last function ends.
            list: pod::slice_from_bytes(records, count.checked_add(1)?).ok()?.0,
            records,
            max_offset: file.data().len(),
        })
    }

    /// Those that have runs, up to the first that is out of place.
    fn iter(&self) -> impl Iterator<Item = Function<'a>> {
        let places = self.list.windows(2).map_while(|pair| {
            let [start, record, end] = [pair[0][0], pair[0][1], pair[1][0]].map(|it| it.get(Le));
            let room = end.checked_sub(start).filter(|_| end as usize <= self.max_offset)?;
            Some((start, room, self.records.get(record as usize..)?))
        });
        places.filter_map(|(start, room, record)| {
            let [_, name, _, _, runs] =
                pod::from_bytes::<[U32<Le>; 5]>(record).ok()?.0.map(|field| field.get(Le));
            Some(Function {
                start: self.text.checked_add(start.into())?,
                room,
                name,
                flags: *record.get(self.flags_offset)?,
                quantum: self.quantum,
                runs: self.runs.get(runs as usize..).filter(|_| runs != 0)?,
            })
        })
    }

    /// A symbol table, and its strings.
    pub fn symbols(&self) -> (Vec<ElfSymbol>, Vec<u8>) {
        let symbol = |function: Function<'_>| {
            Some(ElfSymbol {
                st_name: U32::new(Le, function.name.checked_add(1)?),
                st_info: SymbolInfo::new(STB_LOCAL, STT_FUNC),
                st_shndx: U16::new(Le, SymbolSection(1)),
                st_value: U64::new(Le, function.start),
                st_size: U64::new(Le, function.runs().last()?.end.into()),
                ..ElfSymbol::default()
            })
        };
        // In ELF, the first string is no name.
        (self.iter().filter_map(symbol).collect(), [&[0], self.names].concat())
    }
}

impl Function<'_> {
    /// Each is stored as two numbers: the change of the size, with its sign in the lowest bit, and
    /// the length. No change ends them.
    fn runs(&self) -> impl Iterator<Item = Run> {
        let (mut input, mut size, mut end) = (EndianSlice::new(self.runs, LittleEndian), -1, 0);
        std::iter::from_fn(move || {
            let change = input.read_uleb128_u32().ok().filter(|&change| change != 0)?;
            let len = input.read_uleb128_u32().ok()?.checked_mul(self.quantum)?;
            size += i64::from(change >> 1) ^ -i64::from(change & 1);
            end = len.checked_add(end).filter(|&end| len > 0 && end <= self.room)?;
            Some(Run { end, frame_size: size.try_into().ok()? })
        })
    }
}
