//! What is known about one frame: above all, its registers.

use crate::arch::{Arch, Save};
use crate::context::Context;
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::registers::{Location, Register, RegisterMask};
use crate::space::AddressSpace;

/// One frame of a walk.
///
/// A saved register is not loaded until it is asked for: a step only notes its slot. The
/// instruction and stack pointers, which every step needs, are always loaded.
#[derive(Clone)]
pub(crate) struct State<A: Arch> {
    /// The address at which each register is saved, or zero if it is not.
    slots: A::PerRegister<u64>,
    /// The value of each register that is `known` and has no slot.
    values: A::PerRegister<u64>,
    known: RegisterMask,
    /// For each such register, the register of the context that still holds it.
    origins: A::PerRegister<Origin>,
    /// The registers that mean something in this frame. A call ends the life of most, but their
    /// values stay, because hand-written code may know that its callee spares one and say so in CFI.
    pub live: RegisterMask,
    pub found_by: FoundBy,
    pub is_exact: bool,
    /// Whether this frame, or one before it, was found by a guess.
    pub is_guessed: bool,
    /// The `ucontext_t` of the last signal frame that lies before this frame, or zero.
    pub ucontext: u64,
}

/// One more than the index of a register, or one of these. A byte, and zero at first, so that a new
/// cursor is quick to fill.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin(u8);

impl Origin {
    const ITSELF: Self = Self(0);
    const COMPUTED: Self = Self(u8::MAX);
}

impl<A: Arch> State<A> {
    #[inline]
    pub fn new(context: &Context<A>) -> Self {
        let is_exact = context.pc().is_exact;
        Self {
            slots: A::per_register(0),
            values: context.values,
            known: context.known,
            origins: A::per_register(Origin::ITSELF),
            live: RegisterMask::ALL,
            found_by: FoundBy::Context,
            is_exact,
            is_guessed: false,
            ucontext: context.ucontext,
        }
    }

    #[inline(always)]
    pub fn pc(&self) -> Pc {
        Pc { address: self.values[A::IP.index()], is_exact: self.is_exact }
    }

    /// The stack pointer, or a lower bound for it if it is not `live`.
    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.values[A::SP.index()]
    }

    #[inline(always)]
    pub fn slot(&self, register: Register) -> Option<u64> {
        Some(self.slots[register.index()]).filter(|&slot| slot != 0)
    }

    /// A register's value as CFI may use it, live or not.
    #[inline(always)]
    pub fn value(&self, register: Register, space: &impl AddressSpace) -> Result<u64, Error> {
        let unknown = Error::UnknownRegister(register);
        if register == A::IP || register == A::SP {
            let is_live = self.live.contains(register);
            return if is_live { Ok(self.values[register.index()]) } else { Err(unknown) };
        }
        match self.slot(register) {
            Some(slot) => space.read(slot),
            None if self.known.contains(register) => Ok(self.values[register.index()]),
            None => space.thread_register(register).ok_or(unknown),
        }
    }

    /// Like [`Self::value`] for a preserved register, but with the caller's way to `read`.
    #[inline(always)]
    pub fn saved_value(
        &self,
        register: Register,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        match self.slot(register) {
            Some(slot) => read(slot),
            None => self.known.contains(register).then(|| self.values[register.index()]),
        }
    }

    /// A register's value as the frame itself would see it.
    #[inline(always)]
    pub fn live_value(&self, register: Register, space: &impl AddressSpace) -> Result<u64, Error> {
        match self.live.contains(register) {
            true => self.value(register, space),
            false => Err(Error::UnknownRegister(register)),
        }
    }

    pub fn location(
        &self,
        register: Register,
        space: &impl AddressSpace,
    ) -> Result<Location, Error> {
        let was_interrupted_or_first = self.is_exact || self.found_by == FoundBy::Context;
        // A cached step leaves the stack pointer's slot and origin as they were.
        let is_computed = register == A::SP && !was_interrupted_or_first;
        if let Some(slot) =
            self.slot(register).filter(|_| self.live.contains(register) && !is_computed)
        {
            return Ok(Location::Memory(slot));
        }
        self.live_value(register, space)?;
        let holder = match self.origins[register.index()] {
            _ if is_computed || !self.known.contains(register) => return Ok(Location::Computed),
            Origin::COMPUTED => return Ok(Location::Computed),
            Origin::ITSELF => register,
            Origin(number) => A::REGISTERS[usize::from(number) - 1],
        };
        if self.ucontext == 0 {
            return Ok(Location::Register(holder));
        }
        // The walk began in a signal handler, so the kernel has saved what no callee has.
        let slots = A::ucontext_slots(self.ucontext, |address| space.read(address).ok());
        Ok(match slots[holder.index()] {
            0 => Location::Computed,
            slot => Location::Memory(slot),
        })
    }

    /// Moves to a caller, whose instruction pointer was saved at `ip_slot`, or not at all if zero.
    #[inline(always)]
    pub fn return_to(&mut self, ip: u64, ip_slot: u64, sp: u64, found_by: FoundBy) {
        self.values[A::IP.index()] = ip;
        self.slots[A::IP.index()] = ip_slot;
        self.values[A::SP.index()] = sp;
        self.live = A::PRESERVED;
        self.found_by = found_by;
        self.is_exact = false;
    }

    /// Notes where the frame with this `cfa` has saved a preserved register, if it has.
    #[inline(always)]
    pub fn note_save(&mut self, register: Register, cfa: u64, save: Save) {
        self.slots[register.index()] = save.slot_or(cfa, self.slots[register.index()]);
    }

    /// Notes that a register is saved at `slot`.
    pub fn set_slot(
        &mut self,
        register: Register,
        slot: u64,
        space: &impl AddressSpace,
    ) -> Result<(), Error> {
        if register == A::IP {
            self.set_value(register, space.read(slot)? & space.address_mask());
        } else if register == A::SP {
            self.set_value(register, space.read(slot)?);
        } else {
            self.known = self.known.without(register);
            self.live = self.live.with(register);
        }
        self.slots[register.index()] = slot;
        Ok(())
    }

    pub fn set_value(&mut self, register: Register, value: u64) {
        self.slots[register.index()] = 0;
        self.values[register.index()] = value;
        self.origins[register.index()] = Origin::COMPUTED;
        self.known = self.known.with(register);
        self.live = self.live.with(register);
    }

    /// Gives `register` what `source` is in the frame `callee`, and its location too.
    pub fn copy(
        &mut self,
        register: Register,
        callee: &Self,
        source: Register,
        space: &impl AddressSpace,
    ) -> Result<(), Error> {
        let is_always_loaded = source == A::IP || source == A::SP;
        if let Some(slot) = callee.slot(source).filter(|_| !is_always_loaded) {
            return self.set_slot(register, slot, space);
        }
        let mask = if register == A::IP { space.address_mask() } else { u64::MAX };
        self.set_value(register, callee.value(source, space)? & mask);
        self.origins[register.index()] = match callee.origins[source.index()] {
            _ if is_always_loaded => Origin::COMPUTED,
            Origin::ITSELF => Origin(source.index() as u8 + 1),
            origin => origin,
        };
        Ok(())
    }

    pub fn forget(&mut self, register: Register) {
        self.slots[register.index()] = 0;
        self.known = self.known.without(register);
    }

    /// Forgets every register that a step could carry over, but `kept`.
    pub fn forget_all_but(&mut self, kept: Register) {
        for &register in A::REGISTERS {
            if register != kept && register != A::IP && register != A::SP {
                self.forget(register);
            }
        }
    }
}
