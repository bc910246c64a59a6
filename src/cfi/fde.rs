//! The entries of `.eh_frame`: an FDE for each procedure, and the CIEs that they share.
//!
//! gimli's parser rejects the augmentations of B-key signing and tagged stacks, and needs about
//! half of the stack that a whole walk may use. It is the tests' oracle instead.

use std::ops::Range;

use gimli::constants as dw;
use gimli::{DwEhPe, Pointer};

use super::Bytes;

/// No compiler writes a longer one, and the limit keeps indexing linear.
const MAX_AUGMENTATION: usize = 16;

/// What a procedure shares with others.
pub(super) struct Cie<'a> {
    pub code_factor: u64,
    pub data_factor: i64,
    pub return_address: u16,
    pub address_encoding: DwEhPe,
    pub is_signal_frame: bool,
    pub instructions: Bytes<'a>,
    has_augmentation_data: bool,
    lsda_encoding: DwEhPe,
    /// The encoding and the address of that pointer.
    personality: Option<(DwEhPe, u64)>,
}

/// The CFI of one procedure.
pub(super) struct Fde<'a> {
    pub(super) cie: Cie<'a>,
    pub(super) instructions: Bytes<'a>,
    range: Range<u64>,
    lsda: Option<Pointer>,
}

/// Takes the next entry, a CIE or an FDE, without its length. `None` at the terminator too.
#[inline(always)]
pub(super) fn next_entry<'a>(frames: &mut Bytes<'a>) -> Option<Bytes<'a>> {
    let len = match u32::from_le_bytes(frames.array()?) {
        0 => return None,
        u32::MAX => u64::from_le_bytes(frames.array()?),
        len => len.into(),
    };
    frames.take(len)
}

impl<'a> Cie<'a> {
    #[inline(always)]
    pub fn parse(frames: Bytes<'a>, address: u64) -> Option<Self> {
        let mut entry = next_entry(&mut frames.starting_at(address)?)?;
        let (id, version) = (u32::from_le_bytes(entry.array()?), entry.byte()?);
        if id != 0 || !matches!(version, 1 | 3) {
            return None;
        }
        let letters = entry.data().iter().take(MAX_AUGMENTATION).position(|&byte| byte == 0)?;
        let augmentation = &entry.take(letters as u64 + 1)?.data()[..letters];
        let mut cie = Self {
            code_factor: entry.unsigned()?,
            data_factor: entry.signed()?,
            return_address: if version == 1 {
                entry.byte()?.into()
            } else {
                entry.unsigned()?.try_into().ok()?
            },
            address_encoding: dw::DW_EH_PE_absptr,
            is_signal_frame: false,
            instructions: entry,
            has_augmentation_data: false,
            lsda_encoding: dw::DW_EH_PE_omit,
            personality: None,
        };
        if let [first, letters @ ..] = augmentation {
            if *first != b'z' {
                return None;
            }
            cie.has_augmentation_data = true;
            let mut data = cie.instructions.block()?;
            // An unknown letter is taken to have no data. That is wrong if some is left over.
            let (mut has_unknown, mut is_in_doubt) = (false, false);
            for letter in letters {
                is_in_doubt |= has_unknown && matches!(letter, b'R' | b'L' | b'P');
                match letter {
                    b'R' => cie.address_encoding = DwEhPe(data.byte()?),
                    b'L' => cie.lsda_encoding = DwEhPe(data.byte()?),
                    b'P' => {
                        let encoding = DwEhPe(data.byte()?);
                        cie.personality = Some((encoding, data.address()));
                        data.pointer(encoding)?;
                    }
                    b'S' => cie.is_signal_frame = true,
                    // The B key, and a tagged stack: neither changes how a frame is read.
                    b'B' | b'G' => {}
                    _ => has_unknown = true,
                }
            }
            if is_in_doubt && !data.data().is_empty() {
                return None;
            }
        }
        Some(cie)
    }
}

impl<'a> Fde<'a> {
    /// Parses an entry of `frames`. `None` if it is damaged, or a CIE.
    #[inline(always)]
    pub(super) fn parse(frames: Bytes<'a>, mut entry: Bytes<'a>) -> Option<Self> {
        let here = entry.address();
        let back_to_cie = Some(u32::from_le_bytes(entry.array()?)).filter(|&back| back != 0)?;
        let cie = Cie::parse(frames, here.wrapping_sub(back_to_cie.into()))?;
        let start = entry.pointer(cie.address_encoding)?.direct().ok()?;
        let end = start.checked_add(entry.number(cie.address_encoding)?)?;
        let mut lsda = None;
        if cie.has_augmentation_data {
            let mut data = entry.block()?;
            if cie.lsda_encoding != dw::DW_EH_PE_omit {
                lsda = Some(data.pointer(cie.lsda_encoding)?);
            }
        }
        Some(Self { cie, instructions: entry, range: start..end, lsda })
    }

    /// The addresses of the procedure's code.
    #[inline]
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    pub(super) fn lsda(&self) -> Option<Pointer> {
        self.lsda
    }

    pub(super) fn personality(&self, frames: Bytes<'_>) -> Option<Pointer> {
        let (encoding, address) = self.cie.personality?;
        frames.starting_at(address)?.pointer(encoding)
    }
}

/// Adjusts a CIE that is copied to `distance` bytes lower. Its personality is the one pointer in it
/// that may count from its own place.
pub(super) fn move_cie(cie: &mut [u8], distance: u64) -> Option<()> {
    let (encoding, offset) = Cie::parse(Bytes::new(0, cie), 0)?.personality?;
    if encoding.application() == dw::DW_EH_PE_pcrel {
        let mut field = Bytes::new(0, cie).starting_at(offset)?;
        let moved = field.number(encoding)?.wrapping_add(distance).to_le_bytes();
        let field = offset as usize..field.address() as usize;
        cie[field].iter_mut().zip(moved).for_each(|(place, byte)| *place = byte);
    }
    Some(())
}
