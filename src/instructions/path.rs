//! What the instructions along one way do to the frame, in terms of the registers at its start.
//! Where the way reaches a return, that tells the frame's shape at the start.

use super::shape::{PerSaved, Shape, pushed_by_call, saveable};
use crate::arch::{Arch, Effect, Transfer};
use crate::registers::Register;

/// A value, in one word: `sp + offset` or `fp + offset` as they were at the start, or a constant below.
#[derive(Clone, Copy, PartialEq)]
struct Place(i32);

impl Place {
    const SP: Self = Self(0);
    const FP: Self = Self(1);
    const UNKNOWN: Self = Self(i32::MIN);
    /// Where a register's value comes from while it has not been loaded.
    const ITSELF: Self = Self(i32::MIN + 1);
    /// Above any real frame, and far from overflow.
    const MAX_OFFSET: u32 = 1 << 28;

    fn offset(self) -> Option<i32> {
        (self.0 > Self::ITSELF.0).then_some(self.0 >> 1)
    }

    fn is_from_fp(self) -> bool {
        self.0 & 1 == 1
    }

    fn plus(self, bytes: i32) -> Self {
        match self.offset().and_then(|offset| offset.checked_add(bytes)) {
            Some(sum) if sum.unsigned_abs() < Self::MAX_OFFSET => Self(sum << 1 | self.0 & 1),
            _ => Self::UNKNOWN,
        }
    }

    /// How far it is above `other`, if both are measured from the same register.
    fn above(self, other: Self) -> Option<i32> {
        Some(self.offset()? - other.offset()?).filter(|_| self.is_from_fp() == other.is_from_fp())
    }
}

/// One saveable register.
#[derive(Clone, Copy)]
struct Tracked {
    /// The slot from which it was last loaded. A function that changes it must load it again.
    origin: Place,
    /// The first slot to which the way has stored it, and its origin then.
    copy: (Place, Place),
}

const UNTOUCHED: Tracked =
    Tracked { origin: Place::ITSELF, copy: (Place::UNKNOWN, Place::UNKNOWN) };

pub(super) struct Path<A> {
    sp: Place,
    fp: Place,
    /// The highest that sp has been.
    peak: Place,
    registers: PerSaved<A, Tracked>,
    /// Whether the way has come through no call. It may then have begun inside a prologue.
    is_before_calls: bool,
}

impl<A: Arch> Path<A> {
    pub const fn new() -> Self {
        let registers = PerSaved::new(UNTOUCHED);
        Self { sp: Place::SP, fp: Place::FP, peak: Place::SP, registers, is_before_calls: true }
    }

    pub fn restart(&mut self) {
        (self.sp, self.fp, self.peak) = (Place::SP, Place::FP, Place::SP);
        self.registers.values_mut().fill(UNTOUCHED);
        self.is_before_calls = true;
    }

    /// How far sp has risen since the start, if that is known.
    pub fn rise(&self) -> Option<i32> {
        self.sp.above(Place::SP)
    }

    pub fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Set { to, from, offset } if to == A::SP => {
                self.set_sp(self.value(from).plus(offset));
            }
            Effect::Set { from, offset, .. } => self.fp = self.value(from).plus(offset),
            Effect::LoseSp => self.sp = Place::UNKNOWN,
            Effect::Transfer(transfer) => self.transfer(&transfer),
        }
    }

    pub fn pass_call(&mut self) {
        self.is_before_calls = false;
        if let Some(link) = A::LINK {
            self.registers.get_mut(link).origin = Place::UNKNOWN;
        }
    }

    fn value(&self, pointer: Register) -> Place {
        if pointer == A::SP { self.sp } else { self.fp }
    }

    fn set_sp(&mut self, sp: Place) {
        self.sp = sp;
        if sp.above(self.peak).is_none_or(|rise| rise > 0) {
            self.peak = sp;
        }
        for Tracked { copy, .. } in self.registers.values_mut() {
            if sp.above(copy.0).is_some_and(|rise| rise > 0) {
                *copy = UNTOUCHED.copy;
            }
        }
    }

    fn transfer(&mut self, transfer: &Transfer) {
        let base = self.value(transfer.base);
        for (register, offset) in transfer.slots() {
            if transfer.is_load {
                self.load(register, base.plus(offset));
                continue;
            }
            // Unless this way has set the frame pointer, that may point at anything.
            let tracked = self.registers.get_mut(register);
            if tracked.copy.0 == Place::UNKNOWN && (transfer.base == A::SP || !base.is_from_fp()) {
                tracked.copy = (base.plus(offset), tracked.origin);
            }
        }
        if let Some(offset) = transfer.new_sp {
            self.set_sp(base.plus(offset));
        }
    }

    fn load(&mut self, register: Register, slot: Place) {
        let Tracked { origin, copy } = self.registers.get_mut(register);
        *origin = match slot.above(copy.0) {
            Some(0) => copy.1,
            // The prologue may have stored it by sp, where the epilogue loads it by fp.
            None if copy.0 != Place::UNKNOWN && self.is_before_calls => Place::UNKNOWN,
            _ => slot,
        };
        if register == A::FP {
            self.fp = Place::UNKNOWN;
        }
    }

    /// The shape at the start, given the shape here.
    #[inline(never)]
    pub fn shape_by(&mut self, here: &Shape<A>) -> Option<Shape<A>> {
        let from = |base: Place, distance: Option<i32>| {
            Some(base.plus(distance?)).filter(|&cfa| cfa != Place::UNKNOWN)
        };
        let (by_sp, by_fp) = (from(self.sp, here.above_sp), from(self.fp, here.above_fp));
        let cfa = by_sp.or(by_fp)?;
        for register in saveable::<A>().iter::<A>() {
            match here.depths.get(register) {
                _ if here.unknown.contains(register) => self.load(register, Place::UNKNOWN),
                0 => {}
                depth => self.load(register, cfa.plus(-depth)),
            }
        }
        let mut shape = self.shape_under(cfa)?;
        shape.above_fp = shape.above_fp.or(by_fp.and_then(|cfa| cfa.above(Place::FP)));
        Some(shape)
    }

    /// The shape at the start, if the function can return here.
    #[inline(never)]
    pub fn shape_by_return(&self) -> Option<Shape<A>> {
        // The way has pushed the address to which it returns.
        if self.sp != self.peak {
            return None;
        }
        self.shape_under(self.sp.plus(pushed_by_call::<A>()))
    }

    fn shape_under(&self, cfa: Place) -> Option<Shape<A>> {
        let size = cfa.offset().filter(|&size| size >= pushed_by_call::<A>() && size % 8 == 0)?;
        let mut shape = Shape::new(cfa.above(Place::SP), cfa.above(Place::FP));
        for register in saveable::<A>().iter::<A>() {
            let origin = self.registers.get(register).origin;
            match cfa.above(origin) {
                _ if origin == Place::ITSELF => {}
                Some(depth)
                    if depth > pushed_by_call::<A>() && (depth <= size || cfa.is_from_fp()) =>
                {
                    *shape.depths.get_mut(register) = depth;
                }
                _ if Some(register) == A::LINK => return None,
                _ => shape.unknown = shape.unknown.with(register),
            }
        }
        let has_record = shape.depths.get(A::FP) == size;
        (has_record || !cfa.is_from_fp()).then_some(shape)
    }
}
