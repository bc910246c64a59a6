//! What the instructions tell of a frame.

use std::marker::PhantomData;

use crate::arch::{Arch, RegisterRule};
use crate::registers::{Register, RegisterMask};

const MAX_SAVED: usize = 20;
pub(crate) const SHAPE_WORDS: usize = 2 + MAX_SAVED / 2;

/// One `T` for each register that a function may save: the callee-saved ones, and the link register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PerSaved<A, T>([T; MAX_SAVED], PhantomData<A>);

impl<A: Arch, T: Copy> PerSaved<A, T> {
    pub const fn new(value: T) -> Self {
        Self([value; MAX_SAVED], PhantomData)
    }

    #[inline]
    fn index(register: Register) -> usize {
        (saveable::<A>().bits() & ((1 << register.index()) - 1)).count_ones() as usize
    }

    #[inline]
    pub fn get(&self, register: Register) -> T {
        self.0[Self::index(register)]
    }

    #[inline]
    pub fn get_mut(&mut self, register: Register) -> &mut T {
        &mut self.0[Self::index(register)]
    }

    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.0[..saveable::<A>().bits().count_ones() as usize]
    }
}

#[inline(always)]
pub(super) fn saveable<A: Arch>() -> RegisterMask {
    A::LINK.map_or(A::CALLEE_SAVED, |link| A::CALLEE_SAVED.with(link))
}

/// How many bytes a call pushes.
#[inline(always)]
pub(super) fn pushed_by_call<A: Arch>() -> i32 {
    if A::LINK.is_some() { 0 } else { 8 }
}

/// A frame at one instruction: where its CFA is, and where its caller's registers are.
#[derive(Clone, Copy, Debug)]
pub struct Shape<A> {
    /// From the stack pointer up to the CFA, if that is fixed.
    pub above_sp: Option<i32>,
    /// From the frame pointer up to the CFA, if that points at this frame's record.
    pub above_fp: Option<i32>,
    /// From the CFA down to each register's slot, or zero.
    pub(super) depths: PerSaved<A, i32>,
    /// The registers that may have a slot, but no known one.
    pub(super) unknown: RegisterMask,
}

impl<A: Arch> Shape<A> {
    pub(super) fn new(above_sp: Option<i32>, above_fp: Option<i32>) -> Self {
        Self { above_sp, above_fp, depths: PerSaved::new(0), unknown: RegisterMask::NONE }
    }

    /// That of a function that has done nothing yet.
    pub(super) fn frameless() -> Self {
        Self::new(Some(pushed_by_call::<A>()), None)
    }

    /// The register from which to measure the CFA, and how far. A frame pointer also serves after
    /// an `alloca` that was not seen, and where a guess has lost the stack pointer.
    pub(crate) fn cfa(&self) -> (Register, i32) {
        self.above_fp.map_or((A::SP, self.above_sp.unwrap_or(0)), |size| (A::FP, size))
    }

    /// The rule for a callee-saved register, or for the return address as [`Arch::IP`].
    pub fn rule(&self, register: Register) -> RegisterRule {
        let register = match A::LINK {
            _ if register != A::IP => register,
            Some(link) => link,
            None => return RegisterRule::Offset(-pushed_by_call::<A>()),
        };
        match self.depths.get(register) {
            _ if self.unknown.contains(register) => RegisterRule::Undefined,
            0 => RegisterRule::SameValue,
            depth => RegisterRule::Offset(-depth),
        }
    }

    /// Where a frame with this `cfa` has saved such a register.
    pub(crate) fn slot(&self, register: Register, cfa: u64) -> Option<u64> {
        let RegisterRule::Offset(offset) = self.rule(register) else { return None };
        Some(cfa.wrapping_add_signed(offset.into()))
    }

    /// What a step needs of it.
    pub(crate) fn to_words(self) -> [u64; SHAPE_WORDS] {
        let (base, size) = self.cfa();
        let mut words = [0; SHAPE_WORDS];
        (words[0], words[1]) = ((size as u64) << 1 | u64::from(base == A::FP), self.unknown.bits());
        for (index, &depth) in self.depths.0.iter().enumerate() {
            words[2 + index / 2] |= u64::from(depth as u32) << (32 * (index % 2));
        }
        words
    }

    pub(crate) fn from_words(words: &[u64; SHAPE_WORDS]) -> Self {
        let (size, is_from_fp) = ((words[0] >> 1) as i32, words[0] & 1 == 1);
        let depth = |index: usize| (words[2 + index / 2] >> (32 * (index % 2))) as i32;
        Self {
            above_sp: (!is_from_fp).then_some(size),
            above_fp: is_from_fp.then_some(size),
            depths: PerSaved(std::array::from_fn(depth), PhantomData),
            unknown: RegisterMask::from_bits(words[1]),
        }
    }

    pub(super) fn has_saves(&self) -> bool {
        saveable::<A>().iter::<A>().any(|register| self.depths.get(register) != 0)
    }

    /// Whether this says all that `other` does, and measures the same.
    pub(super) fn confirms(&self, other: &Self) -> bool {
        let has_same_cfa = match self.above_sp {
            Some(_) => self.above_sp == other.above_sp,
            None => self.above_fp == other.above_fp,
        };
        let has_same_slot = |register: Register| {
            [0, self.depths.get(register)].contains(&other.depths.get(register))
        };
        has_same_cfa && saveable::<A>().iter::<A>().all(has_same_slot)
    }
}
