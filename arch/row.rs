//! What CFI says about one instruction.

use std::ops::Range;

use super::Arch;
use crate::registers::{Register, RegisterMask};

/// How to recover the caller's registers at one instruction.
#[derive(Clone)]
pub struct Row<A: Arch> {
    /// The canonical frame address, to which most other rules refer.
    pub cfa: CfaRule,
    /// A register that the CFI does not mention has the same value.
    pub registers: A::PerRegister<RegisterRule>,
    /// The registers that it does mention.
    pub described: RegisterMask,
    /// The register whose rule gives the return address.
    pub return_address: Register,
    /// Whether the caller was interrupted, and made no call.
    pub is_signal_frame: bool,
    /// The bytes of arguments that a call here has pushed, and that a landing pad expects popped.
    pub args_size: u32,
    /// The first address of which the row holds.
    pub start: u64,
}

impl<A: Arch> Default for Row<A> {
    #[inline]
    fn default() -> Self {
        Self {
            cfa: CfaRule::Undefined,
            registers: A::per_register(RegisterRule::SameValue),
            described: RegisterMask::NONE,
            return_address: A::IP,
            is_signal_frame: false,
            args_size: 0,
            start: 0,
        }
    }
}

impl<A: Arch> Row<A> {
    /// The rule for one register.
    pub fn rule(&self, register: Register) -> RegisterRule {
        self.registers[register.index()]
    }

    pub(crate) fn set(&mut self, register: Register, rule: RegisterRule) {
        self.registers[register.index()] = rule;
        self.described = self.described.with(register);
    }
}

/// How to calculate the canonical frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CfaRule {
    /// The CFI does not say, or bases it on a register that is not tracked.
    Undefined,
    /// `base + offset`
    Offset {
        /// A register of this frame.
        base: Register,
        /// In bytes.
        offset: i64,
    },
    /// `expression()`
    Expression(Span),
}

/// How to recover one of the caller's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterRule {
    /// This frame has not changed it.
    SameValue,
    /// It is lost. For the return address, this marks the outermost frame.
    Undefined,
    /// `*(cfa + offset)`
    Offset(i32),
    /// `cfa + offset`
    ValOffset(i32),
    /// It is in another register of this frame.
    Register(Register),
    /// `*expression(cfa)`
    Expression(Span),
    /// `expression(cfa)`
    ValExpression(Span),
}

/// Where an expression lies in its section. Packed, so that a rule fits one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(2))]
pub struct Span {
    pub(crate) offset: u32,
    pub(crate) len: u16,
}

impl Span {
    /// Its offsets in the section.
    pub fn range(self) -> Range<usize> {
        self.offset as usize..self.offset as usize + usize::from(self.len)
    }
}

const _: () = assert!(size_of::<RegisterRule>() == 8);
