//! The one rule from mappings to modules, for a live process, a core and perf's records alike.
//!
//! Where a mapping covers part of a segment of its file, it implies a bias, and votes for that.
//! The bias with the most votes is a module, and its voters are spent. A file that is also mapped
//! as data has only stray votes for that, and a module whose code has been moved to other memory
//! still has those of its other segments.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::PF_X;

use crate::elf::Segments;
use crate::mappings::Mapping;
use crate::sys::PAGE;

/// One place at which a file may be loaded.
#[derive(Debug, PartialEq)]
pub(super) struct Placement {
    /// The caller's number for the file.
    pub file: usize,
    pub bias: u64,
    /// Those of its segments, in whole pages.
    pub ranges: Vec<Range<u64>>,
    /// The addresses of the mappings that agree.
    pub voters: Vec<Range<u64>>,
    /// Whether its ELF header is in memory that is no longer the file's. That counts as a vote.
    has_moved_header: bool,
    /// Whether an executable mapping holds an executable segment.
    pub has_code: bool,
}

/// The places that the `mappings` of one file suggest. `has_header` says whether the file's ELF
/// header is at an address.
pub(super) fn candidates(
    file: usize,
    segments: Segments<'_>,
    mappings: &[&Mapping<'_>],
    has_header: impl Fn(u64) -> bool,
) -> Vec<Placement> {
    let mut votes = BTreeMap::<u64, (Vec<Range<u64>>, bool)>::new();
    for mapping in mappings {
        let Range { start, end } = mapping.range;
        let mapped = mapping.offset..mapping.offset.saturating_add(end.saturating_sub(start));
        for load in segments.loads() {
            let offset = load.p_offset.get(Le);
            if offset < mapped.end && mapped.start < offset.saturating_add(load.p_filesz.get(Le)) {
                let bias = start
                    .wrapping_sub(mapping.offset)
                    .wrapping_add(offset)
                    .wrapping_sub(load.p_vaddr.get(Le));
                let (voters, has_code) = votes.entry(bias).or_default();
                if voters.last() != Some(&mapping.range) {
                    voters.push(mapping.range.clone());
                }
                *has_code |= mapping.is_executable && Segments::has(load, PF_X);
            }
        }
    }
    let place = |(bias, (voters, has_code)): (u64, (Vec<Range<u64>>, bool))| {
        let header = segments.header_address().map(|address| address.wrapping_add(bias));
        let is_files =
            |address: u64| mappings.iter().any(|mapping| mapping.range.contains(&address));
        let has_moved_header =
            header.is_some_and(|address| !is_files(address) && has_header(address));
        Placement { file, bias, ranges: ranges(segments, bias), voters, has_moved_header, has_code }
    };
    let is_believable =
        |found: &Placement| found.has_code || found.votes() >= segments.loads().count().min(2);
    votes.into_iter().map(place).filter(is_believable).collect()
}

/// The candidates, of any files, that are modules.
pub(super) fn choose(mut candidates: Vec<Placement>) -> Vec<Placement> {
    candidates.sort_by_key(|found| std::cmp::Reverse((found.votes(), found.has_code, found.bias)));
    let (mut spent, mut taken) = (HashSet::new(), BTreeMap::new());
    candidates.retain(|found| {
        let is_taken = |range: &Range<u64>| {
            taken.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
        };
        if found.voters.iter().any(|voter| spent.contains(&voter.start))
            || found.ranges.iter().any(is_taken)
        {
            return false;
        }
        spent.extend(found.voters.iter().map(|voter| voter.start));
        taken.extend(found.ranges.iter().map(|range| (range.start, range.end)));
        true
    });
    candidates
}

impl Placement {
    fn votes(&self) -> usize {
        self.voters.len() + usize::from(self.has_moved_header)
    }
}

/// Where the segments are with this `bias`, in order. Those that touch are joined.
pub(super) fn ranges(segments: Segments<'_>, bias: u64) -> Vec<Range<u64>> {
    let pages = segments.loads().map(Segments::memory_of).filter_map(|memory| {
        let end = memory.end.wrapping_add(bias).checked_next_multiple_of(PAGE)?;
        Some(memory.start.wrapping_add(bias) & !(PAGE - 1)..end).filter(|pages| !pages.is_empty())
    });
    let mut ranges: Vec<Range<u64>> = pages.collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

#[cfg(test)]
mod tests {
    use object::elf::{PF_R, PF_W, PT_LOAD};

    use super::*;
    use crate::elf::Segment;

    /// Headers, code and data, all from the file's first page, as lld lays out a small library.
    fn biases(mappings: &[(u64, bool)], moved_header: u64) -> Vec<u64> {
        let segments = [(0, 0, PF_R), (0x400, 0x1400, PF_R | PF_X), (0x800, 0x2800, PF_R | PF_W)];
        let segments = segments.map(|(offset, address, flags)| {
            let mut segment: Segment = *object::from_bytes(&[0; 56]).unwrap().0;
            segment.p_type.set(Le, PT_LOAD);
            segment.p_flags.set(Le, flags);
            segment.p_offset.set(Le, offset);
            segment.p_vaddr.set(Le, address);
            segment.p_filesz.set(Le, 0x400);
            segment.p_memsz.set(Le, 0x400);
            segment
        });
        let page = |&(start, is_executable): &(u64, bool)| Mapping {
            is_executable,
            ..Mapping::new(start..start + PAGE, 0, b"")
        };
        let mappings: Vec<Mapping<'_>> = mappings.iter().map(page).collect();
        let found =
            candidates(0, Segments(&segments), &Vec::from_iter(&mappings), |at| at == moved_header);
        let mut biases: Vec<u64> = choose(found).iter().map(|found| found.bias).collect();
        biases.sort();
        biases
    }

    const LOADED: [(u64, bool); 3] = [(0x10000, false), (0x11000, true), (0x12000, false)];

    #[test]
    fn a_mapping_as_data_is_no_module_and_does_not_move_one() {
        assert_eq!(biases(&[(0x50000, false)], 0), [0; 0]);
        for data in [0xf000, 0x13000, 0x50000] {
            assert_eq!(biases(&[&LOADED[..], &[(data, false)]].concat(), 0), [0x10000]);
        }
    }

    #[test]
    fn a_file_that_is_loaded_twice_in_a_row_is_two_modules() {
        let again = LOADED.map(|(start, is_executable)| (start + 0x3000, is_executable));
        assert_eq!(biases(&[LOADED, again].concat(), 0), [0x10000, 0x13000]);
    }

    #[test]
    fn some_of_the_segments_are_enough() {
        assert_eq!(biases(&[LOADED[1]], 0), [0x10000], "the code, as perf reports it");
        assert_eq!(biases(&[LOADED[0], LOADED[2]], 0), [0x10000], "the code has been moved");
        assert_eq!(biases(&[LOADED[2]], 0x10000), [0x10000], "and the header with it");
    }
}
