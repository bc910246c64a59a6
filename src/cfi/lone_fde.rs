//! One procedure's CFI, copied out of its section.

use std::ops::Range;

use super::Bytes;
use super::fde::{self, Fde};

/// A section of just a CIE and an FDE. The FDE keeps its true address, since its pointers count
/// from there.
#[derive(Clone, Debug)]
pub(crate) struct LoneFde {
    pub code: Range<u64>,
    /// That of the CIE, which is right before the FDE.
    pub address: u64,
    pub bytes: Vec<u8>,
    pub fde_offset: usize,
}

impl LoneFde {
    /// Each FDE of a `section` that can be read and is for some of this `code`.
    pub fn all(section: Bytes<'_>, code: Range<u64>) -> impl Iterator<Item = Self> {
        let mut rest = section;
        let addresses =
            std::iter::from_fn(move || Some((rest.address(), fde::next_entry(&mut rest)?)));
        addresses.filter_map(move |(address, entry)| {
            let own = Fde::parse(section, entry)?.range();
            if own.start < code.end && code.start < own.end {
                Self::at(section, address)
            } else {
                None
            }
        })
    }

    /// The FDE at this `address` of a `section`.
    pub fn at(section: Bytes<'_>, address: u64) -> Option<Self> {
        let fde = section.starting_at(address)?;
        Self::new(section.starting_at(Self::cie_address(fde)?)?, fde)
    }

    /// Of the FDE with which these bytes begin.
    pub fn cie_address(mut fde: Bytes<'_>) -> Option<u64> {
        let mut entry = fde::next_entry(&mut fde)?;
        Some(entry.address().wrapping_sub(u32::from_le_bytes(entry.array()?).into()))
    }

    /// From bytes that begin with each.
    pub fn new(cie: Bytes<'_>, fde: Bytes<'_>) -> Option<Self> {
        let ((cie_bytes, _), (fde_bytes, link)) = (whole_entry(cie)?, whole_entry(fde)?);
        let (mut bytes, fde_offset) = ([cie_bytes, fde_bytes].concat(), cie_bytes.len());
        let (address, link) = (fde.address().wrapping_sub(fde_offset as u64), fde_offset + link);
        fde::move_cie(&mut bytes, cie.address().wrapping_sub(address));
        *bytes[link..].first_chunk_mut()? = u32::try_from(link).ok()?.to_le_bytes();
        let section = Bytes::new(address, &bytes);
        let code = Fde::parse(section, fde::next_entry(&mut section.starting_at(fde.address())?)?)?
            .range();
        (!code.is_empty()).then_some(Self { code, address, bytes, fde_offset })
    }
}

/// The first entry with its length, and how long that length is.
fn whole_entry(start: Bytes<'_>) -> Option<(&[u8], usize)> {
    let body = fde::next_entry(&mut { start })?;
    let prefix = body.address().wrapping_sub(start.address()) as usize;
    Some((&start.data()[..prefix + body.data().len()], prefix))
}
