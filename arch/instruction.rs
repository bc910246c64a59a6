//! A decoded instruction: only what it does to the frame, and where it leads.

use crate::registers::Register;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// The address after it.
    pub end: u64,
    /// What it does to the frame. A call's own push is not part of that.
    pub effect: Effect,
    /// Where it leads.
    pub flow: Flow,
}

/// What an instruction does to the stack pointer, the frame pointer and the saved registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    None,
    /// `to = from + offset`, where each is the stack or the frame pointer.
    Set {
        /// The register that changes.
        to: Register,
        /// It may be the same.
        from: Register,
        /// In bytes.
        offset: i32,
    },
    /// The stack pointer gets a value that the code alone does not tell, as for `alloca`.
    LoseSp,
    /// A load or a store.
    Transfer(Transfer),
}

/// Loads or stores up to two words from `base + offset` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Or else it is a store.
    pub is_load: bool,
    /// `None` for a register that no function keeps for its caller.
    pub registers: [Option<Register>; 2],
    /// The stack or the frame pointer.
    pub base: Register,
    /// In bytes.
    pub offset: i32,
    /// Afterwards the stack pointer is this far from what `base` was.
    pub new_sp: Option<i32>,
}

impl Transfer {
    /// Each register, with the offset of its slot from `base`.
    pub fn slots(&self) -> impl Iterator<Item = (Register, i32)> {
        let offsets = [self.offset, self.offset.wrapping_add(8)];
        self.registers.into_iter().zip(offsets).filter_map(|(register, at)| Some((register?, at)))
    }
}

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one.
    Next,
    /// To a function, and to the next one if that returns.
    Call(Call),
    /// To this address.
    Jump(u64),
    /// To this address, or to the next one.
    Branch(u64),
    /// To the caller.
    Return,
    /// To another function, through a slot that the loader fills.
    Import,
    /// Through a register: to a case of a `switch`, or to another function.
    IndirectJump,
    /// Nowhere that can be followed.
    Trap,
}

/// A call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// To this address.
    Direct(u64),
    /// Through a register or memory.
    Indirect,
}
