//! How to leave a frame, in 30 bits: what the cache stores.

/// How to leave a frame: one of the special rules below, or a layout that an architecture packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u64);

impl Rule {
    pub(crate) const BITS: u32 = 30;

    /// What an empty entry holds.
    pub(crate) const EMPTY: Self = Self(0);
    /// The frame has CFI that does not fit a rule, so each step must read it.
    pub const UNPACKED: Self = Self(1);
    /// The frame has no caller.
    pub const OUTERMOST: Self = Self(2);
    /// The frame is a signal trampoline.
    pub const SIGNAL_RETURN: Self = Self(3);
    /// No CFI covers the frame.
    pub const NO_CFI: Self = Self(4);

    #[inline(always)]
    pub(crate) const fn from_bits(bits: u32) -> Self {
        Self(bits as u64)
    }

    #[inline(always)]
    pub(crate) const fn bits(self) -> u32 {
        self.0 as u32
    }

    /// Whether this is a layout, and not a special rule.
    #[inline(always)]
    pub const fn is_packed(self) -> bool {
        self.0 > Self::NO_CFI.0
    }
}

/// Some bits of a packed rule.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    shift: u32,
    width: u32,
}

impl Field {
    pub const fn new(shift: u32, width: u32) -> Self {
        assert!(shift + width <= Rule::BITS);
        Self { shift, width }
    }

    pub const fn width(self) -> usize {
        self.width as usize
    }

    #[inline(always)]
    pub fn get(self, rule: Rule) -> u64 {
        rule.0 >> self.shift & ((1 << self.width) - 1)
    }

    /// `value` in this field's place, if it fits.
    pub fn put(self, value: u64) -> Option<u32> {
        (value >> self.width == 0).then(|| (value as u32) << self.shift)
    }
}
