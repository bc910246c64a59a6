//! Reading numbers and encoded pointers from bytes that know their address.

use gimli::constants as dw;
use gimli::{DwEhPe, EndianSlice, LittleEndian, Pointer, Reader};

/// Part of an address space, at hand as a slice. Reading consumes it from the front, and gives
/// `None` at its end.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a> {
    data: &'a [u8],
    end: u64,
}

impl<'a> Bytes<'a> {
    /// `data`, as it lies at `address`.
    pub fn new(address: u64, data: &'a [u8]) -> Self {
        Self { data, end: address.wrapping_add(data.len() as u64) }
    }

    #[inline]
    pub(crate) fn address(self) -> u64 {
        self.end.wrapping_sub(self.data.len() as u64)
    }

    #[inline]
    pub(crate) fn data(self) -> &'a [u8] {
        self.data
    }

    /// The part from `address` on.
    #[inline]
    pub(crate) fn starting_at(self, address: u64) -> Option<Self> {
        Some(Self { data: self.data.get(address.wrapping_sub(self.address()) as usize..)?, ..self })
    }

    #[inline]
    pub(super) fn take(&mut self, len: u64) -> Option<Self> {
        let (taken, rest) = self.data.split_at_checked(len as usize)?;
        self.data = rest;
        Some(Self { data: taken, end: self.address() })
    }

    /// A block that is preceded by its length.
    #[inline(always)]
    pub(super) fn block(&mut self) -> Option<Self> {
        let len = self.unsigned()?;
        self.take(len)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.data.split_first_chunk()?;
        self.data = rest;
        Some(*array)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// Lends `read` a copy. Were it this that a call borrowed, it could never be in registers.
    #[inline(always)]
    pub(super) fn out_of_line<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let value = read(&mut copy);
        self.data = copy.data;
        value
    }

    /// An unsigned LEB128 number.
    #[inline(always)]
    pub(super) fn unsigned(&mut self) -> Option<u64> {
        match *self.data {
            [low @ 0..0x80, ..] => self.take(1).and(Some(low.into())),
            [low, high @ 0..0x80, ..] => {
                self.take(2).and(Some(u64::from(high) << 7 | u64::from(low & 0x7f)))
            }
            _ => self.out_of_line(|copy| copy.read_with(Reader::read_uleb128)),
        }
    }

    /// A signed LEB128 number.
    #[inline(always)]
    pub(super) fn signed(&mut self) -> Option<i64> {
        match self.data.first()? {
            0..0x80 => self.byte().map(|byte| i64::from((byte << 1) as i8 >> 1)),
            _ => self.out_of_line(|copy| copy.read_with(Reader::read_sleb128)),
        }
    }

    #[cold]
    #[inline(never)]
    fn read_with<T>(
        &mut self,
        read: impl FnOnce(&mut EndianSlice<'a, LittleEndian>) -> gimli::Result<T>,
    ) -> Option<T> {
        let mut reader = EndianSlice::new(self.data, LittleEndian);
        let value = read(&mut reader).ok()?;
        self.data = reader.slice();
        Some(value)
    }

    /// A number in the format that `encoding` names.
    #[inline(always)]
    pub(super) fn number(&mut self, encoding: DwEhPe) -> Option<u64> {
        match encoding.format() {
            dw::DW_EH_PE_sdata4 => Some(i32::from_le_bytes(self.array()?) as u64),
            format => self.out_of_line(|copy| copy.rare_number(format)),
        }
    }

    #[inline(never)]
    fn rare_number(&mut self, format: DwEhPe) -> Option<u64> {
        Some(match format {
            dw::DW_EH_PE_absptr | dw::DW_EH_PE_udata8 | dw::DW_EH_PE_sdata8 => {
                u64::from_le_bytes(self.array()?)
            }
            dw::DW_EH_PE_udata4 => u32::from_le_bytes(self.array()?).into(),
            dw::DW_EH_PE_udata2 => u16::from_le_bytes(self.array()?).into(),
            dw::DW_EH_PE_sdata2 => i16::from_le_bytes(self.array()?) as u64,
            dw::DW_EH_PE_uleb128 => self.unsigned()?,
            dw::DW_EH_PE_sleb128 => self.signed()? as u64,
            _ => return None,
        })
    }

    /// An absolute or pc-relative pointer, the kinds that 64-bit Linux uses. Zero is null in both.
    #[inline(always)]
    pub(super) fn pointer(&mut self, encoding: DwEhPe) -> Option<Pointer> {
        let base = match encoding.application() {
            dw::DW_EH_PE_absptr => 0,
            dw::DW_EH_PE_pcrel => self.address(),
            _ => return None,
        };
        Some(match self.number(encoding)? {
            0 => Pointer::Direct(0),
            offset if encoding.is_indirect() => Pointer::Indirect(base.wrapping_add(offset)),
            offset => Pointer::Direct(base.wrapping_add(offset)),
        })
    }
}
