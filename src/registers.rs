//! Registers, sets of them, and the places where they are kept.

/// A register, such as [`x86_64::RBX`](crate::x86_64::RBX) or [`aarch64::X19`](crate::aarch64::X19).
/// Its methods are signal-safe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register {
    pub(crate) family: Family,
    index: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    X86_64,
    Aarch64,
}

impl Register {
    pub(crate) const fn new(family: Family, index: u8) -> Self {
        Self { family, index }
    }

    /// Its position in its architecture's list of registers.
    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        self.index as usize
    }
}

/// Defines a constant for each `CONSTANT "name" dwarf_number`, and the list `ALL`.
macro_rules! define_registers {
    ($family:ident: $($(#[$note:meta])* $constant:ident $name:literal $dwarf:literal,)*) => {
        #[allow(clippy::upper_case_acronyms)]
        enum Index { $($constant,)* }
        $(
            #[doc = concat!("The register ", $name, ".")]
            $(#[$note])*
            pub const $constant: Register =
                Register::new($crate::registers::Family::$family, Index::$constant as u8);
        )*
        /// Every register that a cursor tracks.
        pub const ALL: &[Register] = &[$($constant,)*];
        pub(crate) const DESCRIPTIONS: &[(&str, u16)] = &[$(($name, $dwarf),)*];
    };
}
pub(crate) use define_registers;

/// Where a frame's value of a register is kept. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// In the eight bytes at this address: a callee or the kernel saved it there.
    Memory(u64),
    /// In this register of the context at which the walk began: no callee has saved it.
    Register(Register),
    /// Nowhere: it was calculated, as the stack pointer is, or given to `set_reg`.
    Computed,
}

/// A set of one architecture's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RegisterMask(u64);

impl RegisterMask {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u64::MAX);

    #[inline(always)]
    pub(crate) const fn of(mut registers: &[Register]) -> Self {
        let mut mask = Self::NONE;
        while let [first, rest @ ..] = registers {
            (mask, registers) = (mask.with(*first), rest);
        }
        mask
    }

    #[inline(always)]
    pub(crate) const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) const fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) const fn with(self, register: Register) -> Self {
        Self(self.0 | 1 << register.index)
    }

    #[inline(always)]
    pub(crate) const fn without(self, register: Register) -> Self {
        Self(self.0 & !(1 << register.index))
    }

    #[inline(always)]
    pub(crate) const fn or(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    #[inline(always)]
    pub(crate) const fn with_if(self, register: Register, is_member: bool) -> Self {
        Self(self.0 | (is_member as u64) << register.index)
    }

    #[inline(always)]
    pub(crate) const fn among(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    #[inline(always)]
    pub(crate) const fn except(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    #[inline(always)]
    pub(crate) const fn contains(self, register: Register) -> bool {
        self.0 >> register.index & 1 != 0
    }
}
