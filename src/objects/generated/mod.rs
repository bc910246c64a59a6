//! What a process tells of the code that it has generated. All of it is that process's own text,
//! and may be huge, half written or nonsense.

mod gdb;
pub(crate) mod local;
mod perf_map;
pub(crate) mod registry;

use std::collections::HashSet;
use std::ops::Range;

pub(crate) use perf_map::PerfMap;

use crate::elf::Read;
use crate::jit::record::Record;

/// The symbol at which GDB's JIT interface begins.
pub(crate) const DESCRIPTOR: &[u8] = b"__jit_debug_descriptor";

/// Some code, and the words of its [`Record`].
type Piece = (Range<u64>, Vec<u64>);

/// Code with its tables and names, as read from a process's memory.
#[derive(Default)]
pub(crate) struct Listed {
    /// In order.
    pieces: Vec<Piece>,
}

impl Listed {
    /// From GDB's descriptors and our own registries' anchors, at these addresses.
    pub fn read(memory: Read<'_>, descriptors: &[u64], anchors: &[u64]) -> Self {
        let mut reader = Reader::new(memory);
        descriptors.iter().for_each(|&address| gdb::read(&mut reader, address));
        anchors.iter().for_each(|&address| _ = registry::read(&mut reader, address));
        reader.pieces.sort_by_key(|(code, _)| code.start);
        Self { pieces: reader.pieces }
    }

    pub fn record_at(&self, address: u64) -> Option<Record<'_>> {
        let started = self.pieces.partition_point(|(code, _)| code.start <= address);
        let (code, words) = self.pieces[..started].last()?;
        Record::decode(words).filter(|_| code.contains(&address))
    }
}

struct Reader<'a> {
    memory: Read<'a>,
    /// How many more bytes the lists may make us read or keep.
    allowance: u64,
    seen: HashSet<u64>,
    pieces: Vec<Piece>,
}

impl<'a> Reader<'a> {
    fn new(memory: Read<'a>) -> Self {
        Self { memory, allowance: 1 << 30, seen: HashSet::new(), pieces: Vec::new() }
    }

    fn charge(&mut self, bytes: usize) -> Option<()> {
        self.allowance.checked_sub(bytes as u64).map(|left| self.allowance = left)
    }

    /// The first words of a list's entry at `address`, unless the list ends or goes round there.
    fn entry(&mut self, address: u64) -> Option<[u64; 4]> {
        /// Entries that are tiny must run out too.
        const LEAST: usize = 256;
        self.charge(LEAST)?;
        words(self.memory, address).filter(|_| address != 0 && self.seen.insert(address))
    }

    fn copy(&mut self, address: u64, len: u64) -> Option<Vec<u8>> {
        // A length that is not there must cost no memory.
        (self.memory)(address.checked_add(len.checked_sub(1)?)?, &mut [0]).ok()?;
        self.charge(len as usize)?;
        let mut copy = vec![0; len as usize];
        (self.memory)(address, &mut copy).ok().map(|()| copy)
    }
}

fn words<const N: usize>(memory: Read<'_>, address: u64) -> Option<[u64; N]> {
    let mut words = [0; N];
    memory(address, object::bytes_of_slice_mut(&mut words)).ok().map(|()| words)
}
