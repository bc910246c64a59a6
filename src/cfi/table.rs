//! Finding the FDE for an address.

use gimli::constants as dw;
use gimli::{DwEhPe, Pointer};

use super::fde::{self, Fde};
use super::{Bytes, ProcInfo};
use crate::arch::{Arch, Row, Span};
use crate::error::Error;
use crate::sort::sort_by_low_half;

/// An `.eh_frame` section with the means to search it.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    /// The section. It may run on past its end.
    pub frames: Bytes<'a>,
    /// Its FDEs in order.
    pub search: FdeIndex<'a>,
    /// Added to the addresses in those two, it gives the addresses at run time.
    pub bias: u64,
}

/// Sorted pairs of 32-bit offsets, to a procedure and to its FDE. Linkers put one in
/// `.eh_frame_hdr`, and where they have not we build the same.
#[derive(Clone, Copy)]
pub struct FdeIndex<'a> {
    pairs: &'a [[u8; 8]],
    code_base: u64,
    fde_base: u64,
}

impl<'a> Table<'a> {
    /// The FDE that covers `address`.
    #[inline(always)]
    fn fde(&self, address: u64) -> Result<Fde<'a>, Error> {
        let unbiased = address.wrapping_sub(self.bias);
        let nearest = self.search.nearest(unbiased).ok_or(Error::NoUnwindInfo(address))?;
        let entry =
            self.frames.starting_at(nearest).and_then(|mut rest| fde::next_entry(&mut rest));
        match entry.and_then(|entry| Fde::parse(self.frames, entry)) {
            Some(fde) if fde.range().contains(&unbiased) => Ok(fde),
            Some(_) => Err(Error::NoUnwindInfo(address)),
            None => Err(Error::BadUnwindInfo(address)),
        }
    }

    /// Turns a new `row` into the one for `address`, and returns the range of its procedure.
    #[inline(never)]
    pub fn fill_row<A: Arch>(
        &self,
        address: u64,
        row: &mut Row<A>,
    ) -> Result<std::ops::Range<u64>, Error> {
        let fde = self.fde(address)?;
        super::program::run(&fde, self.frames.address(), address.wrapping_sub(self.bias), row)
            .ok_or(Error::BadUnwindInfo(address))?;
        row.start = row.start.wrapping_add(self.bias);
        Ok(self.range_of(&fde))
    }

    /// The range of the procedure that holds `address`.
    #[inline(never)]
    pub(crate) fn procedure(&self, address: u64) -> Result<std::ops::Range<u64>, Error> {
        Ok(self.range_of(&self.fde(address)?))
    }

    /// `read` follows the pointers that are kept elsewhere.
    pub(crate) fn proc_info(
        &self,
        address: u64,
        read: impl Fn(u64) -> Result<u64, Error>,
    ) -> Result<ProcInfo, Error> {
        let follow = |pointer: Option<Pointer>| match pointer {
            None | Some(Pointer::Direct(0)) => Ok(None),
            Some(Pointer::Direct(address)) => Ok(Some(address.wrapping_add(self.bias))),
            Some(Pointer::Indirect(slot)) => read(slot.wrapping_add(self.bias)).map(Some),
        };
        let fde = self.fde(address)?;
        Ok(ProcInfo {
            range: self.range_of(&fde),
            lsda: follow(fde.lsda())?,
            personality: follow(fde.personality(self.frames))?,
        })
    }

    #[inline(always)]
    fn range_of(&self, fde: &Fde<'_>) -> std::ops::Range<u64> {
        fde.range().start.wrapping_add(self.bias)..fde.range().end.wrapping_add(self.bias)
    }

    /// The code of an expression in a row of this table.
    pub fn bytes_of(&self, span: Span) -> &'a [u8] {
        self.frames.data().get(span.range()).unwrap_or_default()
    }
}

impl<'a> FdeIndex<'a> {
    /// Reads an `.eh_frame_hdr`: the address of `.eh_frame`, and the search table if it has one
    /// in the usual encoding.
    #[inline]
    pub fn from_header(mut header: Bytes<'a>) -> Option<(u64, Option<Self>)> {
        let base = header.address();
        let [1, frames_encoding, count_encoding, pair_encoding] = header.array()? else {
            return None;
        };
        let frames = header.pointer(DwEhPe(frames_encoding))?.direct().ok()?;
        let is_usual = DwEhPe(count_encoding) == dw::DW_EH_PE_udata4
            && DwEhPe(pair_encoding) == dw::DW_EH_PE_datarel | dw::DW_EH_PE_sdata4;
        let count = header.array().map(u32::from_le_bytes).filter(|&count| is_usual && count > 0);
        let pairs = count.and_then(|count| header.data().as_chunks().0.get(..count as usize));
        Some((frames, pairs.map(|pairs| Self { pairs, code_base: base, fde_base: base })))
    }

    /// How many words [`Self::build`] needs.
    pub fn words_to_build(mut frames: Bytes<'_>) -> usize {
        2 * std::iter::from_fn(|| fde::next_entry(&mut frames)).count() + crate::sort::EXTRA_WORDS
    }

    /// Indexes the FDEs for code up to 2 GiB above `code_base`, and returns how many of the first
    /// `words` they take. The rest is scratch space.
    #[inline(never)]
    pub fn build(frames: Bytes<'_>, code_base: u64, words: &mut [u64]) -> usize {
        let offset = |address: u64, base: u64| {
            i32::try_from(address.checked_sub(base)?).ok().map(|offset| offset as u64)
        };
        let capacity = words.len().saturating_sub(crate::sort::EXTRA_WORDS) / 2;
        let (mut rest, mut count) = (frames, 0);
        while count < capacity {
            let address = rest.address();
            let Some(entry) = fde::next_entry(&mut rest) else { break };
            let code =
                Fde::parse(frames, entry).map(|fde| fde.range()).filter(|code| !code.is_empty());
            if let Some((code, fde)) = code.and_then(|code| {
                offset(code.start, code_base).zip(offset(address, frames.address()))
            }) {
                words[count] = fde << 32 | code;
                count += 1;
            }
        }
        sort_by_low_half(words, count);
        count
    }

    /// The table that [`Self::build`] made from the same arguments.
    pub fn built(frames: Bytes<'_>, code_base: u64, words: &'a [u64]) -> Self {
        let pairs = object::bytes_of_slice(words).as_chunks().0;
        Self { pairs, code_base, fde_base: frames.address() }
    }

    /// The address of the last FDE whose code starts at or before `address`.
    #[inline]
    pub(crate) fn nearest(&self, address: u64) -> Option<u64> {
        const GUESSES: usize = 3;
        const BLOCK: usize = 1024;
        let target = address.wrapping_sub(self.code_base) as i64;
        let start = |pair: &[u8; 8]| i64::from(i64::from_le_bytes(*pair) as i32);
        // Procedures are spread evenly enough for a guess to find the right block, which spares
        // the page faults of a binary search's first steps. Its last steps, inside a fixed block,
        // keep meeting the same cache lines.
        let mut pairs = self.pairs;
        for _ in 0..GUESSES {
            let [first, .., last] = pairs else { break };
            let width = start(last) - start(first);
            if pairs.len() <= 2 * BLOCK || width <= 0 {
                break;
            }
            let distance = target.saturating_sub(start(first)).clamp(0, width - 1);
            let guess = (distance as u64 * (pairs.len() as u64 - 1) / width as u64) as usize;
            let low = guess - guess % BLOCK;
            let high = (low + BLOCK).min(pairs.len() - 1);
            pairs = match (start(&pairs[low]) <= target, start(&pairs[high]) <= target) {
                (false, _) => &pairs[..low],
                (true, false) => &pairs[low..high],
                (true, true) => &pairs[high..],
            };
        }
        // Four ways at a time, so that the loads, which often miss the processor's caches, overlap.
        while let quarter @ 1.. = pairs.len() / 4 {
            let passed = (1..4).filter(|part| start(&pairs[part * quarter]) <= target).count();
            pairs = &pairs[passed * quarter..][..pairs.len() - 3 * quarter];
        }
        let pair = pairs.iter().rfind(|pair| start(pair) <= target)?;
        Some(self.fde_base.wrapping_add_signed(i64::from_le_bytes(*pair) >> 32))
    }
}
