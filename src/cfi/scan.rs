//! Finds an `.eh_frame` that nothing points to, by what it looks like.

use std::ops::Range;

use super::Bytes;
use super::fde::{self, Cie, Fde};

/// The longest run of entries in `segment` that begins with a CIE, and whose FDEs are all for `code`.
#[inline(never)]
pub(crate) fn find_eh_frame(segment: Bytes<'_>, code: &Range<u64>) -> Option<Range<u64>> {
    /// What follows a CIE's length: its ID, its version, and the start of its augmentation.
    const CIE_START: &[u8] = b"\0\0\0\0\x01z";
    let (mut longest, mut start) = (0..0, segment.address().next_multiple_of(4));
    while let Some(rest) = segment.starting_at(start) {
        let mut end = start;
        if rest.data().get(4..).is_some_and(|body| body.starts_with(CIE_START)) {
            end = end_of_run(rest, code);
        }
        if end - start > longest.end - longest.start {
            longest = start..end;
        }
        start = end.max(start + 1).next_multiple_of(4);
    }
    (!longest.is_empty()).then_some(longest)
}

/// The end of the last believable FDE, or the start of `frames` if there is none.
fn end_of_run(frames: Bytes<'_>, code: &Range<u64>) -> u64 {
    let (mut rest, mut end) = (frames, frames.address());
    loop {
        let address = rest.address();
        let Some(entry) = fde::next_entry(&mut rest) else { return end };
        match Fde::parse(frames, entry).map(|fde| fde.range()) {
            // A linker leaves what it has discarded at zero.
            Some(range) if range.start == 0 || code.contains(&range.start) => end = rest.address(),
            None if Cie::parse(frames, address).is_some() => {}
            _ => return end,
        }
    }
}
