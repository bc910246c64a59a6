//! What is looked up in an architecture's list of registers.

use std::fmt;

use super::{Arch, aarch64, x86_64};
use crate::error::Error;
use crate::registers::{Family, Register, RegisterMask};

impl Register {
    /// Its name in lower case, such as `"rbx"`.
    pub fn name(self) -> &'static str {
        self.description().0
    }

    /// Its number in its architecture's DWARF ABI.
    #[inline]
    pub fn dwarf_number(self) -> u16 {
        self.description().1
    }

    #[inline]
    fn description(self) -> (&'static str, u16) {
        match self.family {
            Family::X86_64 => x86_64::DESCRIPTIONS[self.index()],
            Family::Aarch64 => aarch64::DESCRIPTIONS[self.index()],
        }
    }

    #[inline(always)]
    pub(crate) fn of<A: Arch>(self) -> Result<Self, Error> {
        let belongs = self.family == A::IP.family && self.index() < A::REGISTERS.len();
        if belongs { Ok(self) } else { Err(Error::ForeignRegister(self)) }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl RegisterMask {
    pub(crate) fn iter<A: Arch>(self) -> impl Iterator<Item = Register> {
        let mut left = self.bits();
        std::iter::from_fn(move || {
            let register = A::REGISTERS.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(*register)
        })
    }
}
