//! Our own registry, in another process. `jit/anchor.rs` has its layout.

use std::ops::Range;

use super::{Allowance, Piece, words};
use crate::elf::Read;
use crate::jit::anchor::MARK;
use crate::sys::PAGE;

/// What the registries list whose anchors are in this `data`.
pub(crate) fn pieces(memory: Read<'_>, data: Range<u64>) -> Vec<Piece> {
    /// Few modules have a tenth as much initialised data.
    const REACH: u64 = 64 << 20;
    let (mut pieces, mut page) = (Vec::new(), [0; PAGE as usize]);
    let pages = data.start & !(PAGE - 1)..data.end.min(data.start.saturating_add(REACH));
    for start in pages.step_by(PAGE as usize) {
        if memory(start, &mut page).is_ok() {
            let words = (start..).step_by(8).zip(page.chunks(8));
            for (anchor, _) in words.filter(|(_, word)| *word == &MARK[..8]) {
                add_registry(memory, anchor, &mut pieces);
            }
        }
    }
    pieces
}

fn add_registry(memory: Read<'_>, anchor: u64, pieces: &mut Vec<Piece>) -> Option<()> {
    let [_, mark, itself, node_words, mut node] = words(memory, anchor)?;
    let mut allowance = Allowance::new();
    while mark.to_le_bytes() == MARK[8..] && itself == anchor {
        let [start, end, record_words, next] = allowance.entry(memory, node)?;
        let record = node.wrapping_add(node_words.wrapping_mul(8));
        let bytes = allowance.copy(memory, record, record_words.checked_mul(8)?)?;
        pieces.push((
            start..end,
            bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        ));
        node = next;
    }
    None
}
