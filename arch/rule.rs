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
    /// No CFI covers the frame. Its instructions tell a layout that does not fit a rule.
    pub const UNPACKED_INFERRED: Self = Self(5);
    /// The frame is replacing itself with an outer one.
    pub const JUMPING: Self = Self(6);

    /// The top bits of a frame's size. With both set, the other bits are a layout that was read from
    /// instructions.
    const INFERRED: u64 = 3 << (Self::BITS - 2);

    #[inline(always)]
    pub(crate) const fn from_bits(bits: u32) -> Self {
        Self(bits as u64)
    }

    #[inline(always)]
    pub(crate) const fn bits(self) -> u32 {
        self.0 as u32
    }

    /// Whether this is one of the rules above.
    #[inline(always)]
    pub const fn is_special(self) -> bool {
        self.0 <= Self::JUMPING.0
    }

    /// Whether this is a layout from CFI that leads to the caller.
    #[inline(always)]
    pub const fn is_packed(self) -> bool {
        !self.is_special() && self.0 < Self::INFERRED
    }

    pub(crate) fn lacks_cfi(self) -> bool {
        matches!(self, Self::NO_CFI | Self::UNPACKED_INFERRED) || self.inferred().is_some()
    }

    /// Marks a layout as read from instructions, if there is room.
    pub(crate) fn marked_inferred(self) -> Self {
        let fits = self.is_packed() && self.0 & Self::INFERRED == 0;
        if fits { Self(self.0 | Self::INFERRED) } else { Self::UNPACKED_INFERRED }
    }

    /// The layout that was so marked.
    #[inline(always)]
    pub(crate) fn inferred(self) -> Option<Self> {
        self.0.checked_sub(Self::INFERRED).map(Self)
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
