//! What a process tells of the code that it has generated. All of it is that process's own text,
//! and may be huge, half written or nonsense.

mod gdb;
pub(crate) mod local;
mod perf_map;
#[cfg(feature = "remote")]
pub(crate) mod registry;

use std::ops::Range;

pub(crate) use perf_map::PerfMap;

use crate::elf::Read;
use crate::jit::record::Record;

/// The symbol at which GDB's JIT interface begins.
pub(crate) const DESCRIPTOR: &[u8] = b"__jit_debug_descriptor";

/// Some code, and the words of its [`Record`].
pub(crate) type Piece = (Range<u64>, Vec<u64>);

/// Code with its tables and names, as read from a process's memory.
#[derive(Default)]
pub(crate) struct Listed {
    /// In order.
    pieces: Vec<Piece>,
}

impl Listed {
    /// Adds to `pieces` what GDB's descriptors at these addresses list.
    pub fn read(memory: Read<'_>, descriptors: &[u64], mut pieces: Vec<Piece>) -> Self {
        pieces.extend(descriptors.iter().flat_map(|&address| gdb::pieces(memory, address)));
        pieces.sort_by_key(|(code, _)| code.start);
        Self { pieces }
    }

    pub fn record_at(&self, address: u64) -> Option<Record<'_>> {
        let started = self.pieces.partition_point(|(code, _)| code.start <= address);
        let (code, words) = self.pieces[..started].last()?;
        Record::decode(words).filter(|_| code.contains(&address))
    }
}

/// What one list may make us read.
struct Allowance {
    bytes: u64,
    seen: std::collections::HashSet<u64>,
}

impl Allowance {
    fn new() -> Self {
        Self { bytes: 1 << 30, seen: Default::default() }
    }

    /// The first words of the list's entry at `address`, unless the list ends or goes round there.
    fn entry(&mut self, memory: Read<'_>, address: u64) -> Option<[u64; 4]> {
        /// Entries that are tiny must run out too.
        const LEAST: u64 = 256;
        self.bytes = self.bytes.checked_sub(LEAST)?;
        words(memory, address).filter(|_| address != 0 && self.seen.insert(address))
    }

    fn copy(&mut self, memory: Read<'_>, address: u64, len: u64) -> Option<Vec<u8>> {
        // A length that is not there must cost no memory.
        memory(address.checked_add(len.checked_sub(1)?)?, &mut [0]).ok()?;
        self.bytes = self.bytes.checked_sub(len)?;
        let mut copy = vec![0; len as usize];
        memory(address, &mut copy).ok().map(|()| copy)
    }
}

fn words<const N: usize>(memory: Read<'_>, address: u64) -> Option<[u64; N]> {
    let mut words = [0; N];
    memory(address, object::bytes_of_slice_mut(&mut words)).ok().map(|()| words)
}
