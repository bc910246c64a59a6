//! Between a pprof mapping's addresses and those of its file.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::PF_X;

use super::locations::LoadedFile;
use crate::elf::{Segment, Segments};
use crate::objects::SearchPaths;

/// Memory, and the offset in its file at which that begins.
pub(super) struct Placement {
    pub memory: Range<u64>,
    pub offset: u64,
}

impl Placement {
    /// `go tool pprof` takes a mapping to begin with the file's code, as in `/proc/PID/maps`.
    /// Without a file to say where that is, this is the whole module.
    pub fn of(LoadedFile { binary, bias, memory }: &LoadedFile) -> Self {
        let of_code = || {
            let file = SearchPaths::new().open(binary, &mut Vec::new()).ok()?;
            let first = code_in(file.segments()).next().filter(|first| is_whole(first))?;
            let code = file.segments().code_range();
            let lead = code.start % alignment(first);
            let [start, end] = [code.start - lead, code.end].map(|at| at.wrapping_add(*bias));
            Some(Self { memory: start..end, offset: first.p_offset.get(Le).checked_sub(lead)? })
        };
        of_code().unwrap_or(Self { memory: memory.clone(), offset: 0 })
    }

    /// The address that a file with these `segments` has for the start of the memory.
    pub fn start_in(&self, segments: Segments<'_>) -> Option<u64> {
        let (len, whole) = (self.memory.end.checked_sub(self.memory.start)?, segments.extent());
        if self.offset == 0 && whole.start.checked_add(len) == Some(whole.end) {
            return Some(whole.start);
        }
        if !code_in(segments).all(is_whole) {
            return self.start_in_debug_file(segments, len);
        }
        code_in(segments).find_map(|code| {
            let offset = code.p_offset.get(Le);
            let overlaps = offset < self.offset.saturating_add(len)
                && self.offset < offset.saturating_add(code.p_filesz.get(Le));
            overlaps.then(|| code.p_vaddr.get(Le).wrapping_sub(offset).wrapping_add(self.offset))
        })
    }

    /// A debug file has other offsets. But an address and its offset are equal modulo the
    /// alignment, and the mapping's length tells with which segment it begins.
    fn start_in_debug_file(&self, segments: Segments<'_>, len: u64) -> Option<u64> {
        let last_end = Segments::memory_of(code_in(segments).last()?).end;
        let mut starts = code_in(segments).filter_map(|code| {
            let (memory, alignment) = (Segments::memory_of(code), alignment(code));
            let lead = memory.start.wrapping_sub(self.offset) % alignment;
            let start = memory.start.checked_sub(lead)?;
            let end = start.checked_add(len)?;
            let fits = |code_end: u64| end.checked_sub(code_end).is_some_and(|by| by < alignment);
            (fits(memory.end) || fits(last_end)).then_some(start)
        });
        let start = starts.next()?;
        starts.all(|other| other == start).then_some(start)
    }
}

fn code_in(segments: Segments<'_>) -> impl Iterator<Item = &Segment> {
    segments.loads().filter(|load| Segments::has(load, PF_X))
}

/// Whether the file holds all of it, which a debug file does not.
fn is_whole(segment: &Segment) -> bool {
    segment.p_filesz.get(Le) == segment.p_memsz.get(Le)
}

fn alignment(segment: &Segment) -> u64 {
    segment.p_align.get(Le).max(4096)
}
