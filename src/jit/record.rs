//! The tables and names of some generated code, as one block of words.
//!
//! ```text
//! count of FDEs, count of names | FDEs | names | their bytes
//! ```

use std::ops::Range;

use crate::cfi::{Bytes, FdeIndex, LoneFde, Table};

/// The start of its code, the address of its bytes, their span, and its entry of a search table.
type Fde = [u64; 4];
/// The start and end of its code, and the span of its bytes.
type Name = [u64; 3];

#[derive(Clone, Copy, Default)]
pub(crate) struct Record<'a> {
    fdes: &'a [Fde],
    names: &'a [Name],
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// Both must be in the order of their addresses.
    pub fn encode(fdes: &[LoneFde], names: &[(Range<u64>, String)]) -> Vec<u64> {
        let (mut words, mut bytes) =
            (vec![fdes.len() as u64, names.len() as u64], Vec::<u8>::new());
        let mut span = |piece: &[u8]| {
            bytes.extend(piece);
            ((bytes.len() - piece.len()) << 32 | piece.len()) as u64
        };
        for fde in fdes {
            words.extend([
                fde.code.start,
                fde.address,
                span(&fde.bytes),
                (fde.fde_offset as u64) << 32,
            ]);
        }
        for (code, name) in names {
            words.extend([code.start, code.end, span(name.as_bytes())]);
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        words.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        words
    }

    pub fn decode(words: &'a [u64]) -> Option<Self> {
        let (&[fde_count, name_count], rest) = words.split_first_chunk()?;
        let (fdes, rest) = rest.split_at_checked(fde_count.checked_mul(4)? as usize)?;
        let (names, bytes) = rest.split_at_checked(name_count.checked_mul(3)? as usize)?;
        Some(Self {
            fdes: fdes.as_chunks().0,
            names: names.as_chunks().0,
            bytes: object::bytes_of_slice(bytes),
        })
    }

    fn span(self, span: u64) -> &'a [u8] {
        self.bytes
            .get((span >> 32) as usize..)
            .and_then(|rest| rest.get(..span as u32 as usize))
            .unwrap_or_default()
    }

    /// A table with the FDE that may cover `address`.
    pub fn table(self, address: u64) -> Table<'a> {
        let started = self.fdes.partition_point(|fde| fde[0] <= address);
        let (start, frames, entry) = match self.fdes[..started].last() {
            Some([start, address, span, entry]) => {
                (*start, Bytes::new(*address, self.span(*span)), std::slice::from_ref(entry))
            }
            None => (0, Bytes::new(0, &[]), &[][..]),
        };
        Table { frames, search: FdeIndex::built(frames, start, entry), bias: 0 }
    }

    /// The start and name of the procedure that holds `address`.
    pub fn name_at(self, address: u64) -> Option<(u64, &'a [u8])> {
        let &[start, _, span] =
            self.names.get(self.names.partition_point(|name| name[1] <= address))?;
        (start <= address).then(|| (start, self.span(span)))
    }
}
