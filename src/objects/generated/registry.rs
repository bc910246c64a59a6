//! Our own registry, in another process. `jit/anchor.rs` has its layout.

use super::{Reader, words};
use crate::jit::anchor::MARK;

/// The addresses in this `data` that begin with the mark.
#[cfg(feature = "remote")]
pub(crate) fn anchors(memory: crate::elf::Read<'_>, data: std::ops::Range<u64>) -> Vec<u64> {
    use crate::sys::PAGE;
    /// Few modules have a tenth as much initialised data.
    const REACH: u64 = 64 << 20;
    let (mut anchors, mut page) = (Vec::new(), [0; PAGE as usize]);
    let pages = data.start & !(PAGE - 1)..data.end.min(data.start.saturating_add(REACH));
    for start in pages.step_by(PAGE as usize) {
        if memory(start, &mut page).is_ok() {
            let words = (0..).step_by(8).zip(page.chunks(8));
            anchors.extend(words.filter(|(_, word)| *word == &MARK[..8]).map(|(at, _)| start + at));
        }
    }
    anchors
}

pub(super) fn read(reader: &mut Reader<'_>, anchor: u64) -> Option<()> {
    let [_, mark, itself, node_words, mut node] = words(reader.memory, anchor)?;
    while mark.to_le_bytes() == MARK[8..] && itself == anchor {
        let [start, end, record_words, next] = reader.entry(node)?;
        let record = node.wrapping_add(node_words.wrapping_mul(8));
        let bytes = reader.copy(record, record_words.checked_mul(8)?)?;
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        reader.pieces.push((start..end, words.collect()));
        node = next;
    }
    None
}
