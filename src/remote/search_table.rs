//! One procedure's CFI, fetched through an `.eh_frame_hdr` that is in the address space.

use super::{AddressSpace, RemoteModule};
use crate::Error;
use crate::cfi::{Bytes, LoneFde};

/// Where the search table of an `.eh_frame_hdr` is. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SearchTable {
    /// The address of its pairs of 32-bit offsets, to a procedure and to its FDE.
    pub pairs: u64,
    /// How many there are.
    pub count: u64,
    /// From where a pair's first offset counts.
    pub code_base: u64,
    /// From where its second counts.
    pub fde_base: u64,
}

impl SearchTable {
    /// One whose offsets all count from `header`, as a linker's do.
    #[must_use]
    pub fn new(header: u64, pairs: u64, count: u64) -> Self {
        Self { pairs, count, code_base: header, fde_base: header }
    }

    /// That of the `.eh_frame_hdr` at `header`. Not signal-safe.
    pub fn from_header(space: &impl AddressSpace, header: u64) -> Result<Self, Error> {
        let mut start = [0; 12];
        space.read(header, &mut start)?;
        // Every linker has a 32-bit pointer, count and offsets, or else no table.
        let [1, 0x1b, 0x03, 0x3b, _, _, _, _, count @ ..] = start else {
            return Err(Error::BadUnwindInfo(header));
        };
        Ok(Self::new(header, header.wrapping_add(12), u32::from_le_bytes(count).into()))
    }

    /// A module of just the procedure that holds `address`, for a space that has no files.
    /// Not signal-safe.
    pub fn procedure_at(
        &self,
        space: &impl AddressSpace,
        address: u64,
    ) -> Result<RemoteModule, Error> {
        let pair = |index: u64| {
            let word =
                super::read_word(space, self.pairs.wrapping_add(index.wrapping_mul(8)))? as i64;
            Ok((
                self.code_base.wrapping_add_signed(i64::from(word as i32)),
                self.fde_base.wrapping_add_signed(word >> 32),
            ))
        };
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if pair(middle)?.0 <= address { low = middle + 1 } else { high = middle }
        }
        let (_, fde_address) = pair(low.checked_sub(1).ok_or(Error::NoUnwindInfo(address))?)?;

        let damaged = Error::BadUnwindInfo(address);
        let fde = entry(space, fde_address)?.ok_or(damaged)?;
        let fde = Bytes::new(fde_address, &fde);
        let cie_address = LoneFde::cie_address(fde).ok_or(damaged)?;
        let cie = entry(space, cie_address)?.ok_or(damaged)?;
        let copy = LoneFde::new(Bytes::new(cie_address, &cie), fde).ok_or(damaged)?;
        if !copy.code.contains(&address) {
            return Err(Error::NoUnwindInfo(address));
        }
        Ok(RemoteModule::from_eh_frame(copy.code, copy.address, copy.bytes))
    }
}

/// With its length. `None` if that is not believable.
fn entry(space: &impl AddressSpace, address: u64) -> Result<Option<Vec<u8>>, Error> {
    const MAX_LEN: u32 = 1 << 20;
    let mut len = [0; 4];
    space.read(address, &mut len)?;
    let len @ 4..MAX_LEN = u32::from_le_bytes(len) else { return Ok(None) };
    let mut bytes = vec![0; 4 + len as usize];
    space.read(address, &mut bytes).map(|()| Some(bytes))
}
