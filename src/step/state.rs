//! What is known about one frame: above all, its registers.

use super::progress::Progress;
use crate::arch::{Arch, Context, Rule, STOPPED};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::registers::{Location, Register, RegisterMask};
use crate::space::Space;

/// One frame of a walk.
///
/// A saved register is not loaded until it is asked for: a step only notes its slot. The
/// instruction and stack pointers, which every step needs, are always loaded.
#[derive(Clone, Copy)]
pub(crate) struct State<A: Arch> {
    /// For each register, its slot if it is `saved`, and else its value if it is `known`.
    words: A::PerRegister<u64>,
    saved: RegisterMask,
    known: RegisterMask,
    /// Where the two were loaded from, or zero.
    ip_slot: u64,
    sp_slot: u64,
    /// For each register that is not saved, the register of the context that still holds it.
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
    pub progress: Progress,
}

/// One more than the index of a register, or one of these. A byte, and zero at first, so that a new
/// cursor is quick to fill.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin(u8);

impl Origin {
    const ITSELF: Self = Self(0);
    const COMPUTED: Self = Self(u8::MAX);
}

/// A frame's instruction and stack pointers, as a step has found them.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub ip: u64,
    /// Where it was saved, or zero.
    pub ip_slot: u64,
    pub sp: u64,
}

impl<A: Arch> State<A> {
    #[inline(always)]
    pub fn new(context: &Context<A>) -> Self {
        Self {
            words: context.values,
            saved: RegisterMask::NONE,
            known: context.known,
            ip_slot: 0,
            sp_slot: 0,
            origins: A::per_register(Origin::ITSELF),
            live: RegisterMask::ALL,
            found_by: FoundBy::Context,
            is_exact: context.pc().is_exact,
            is_guessed: false,
            ucontext: context.ucontext & !STOPPED,
            progress: Progress::default(),
        }
    }

    #[inline(always)]
    pub fn pc(&self) -> Pc {
        Pc { address: self.words[A::IP.index()], is_exact: self.is_exact }
    }

    /// The stack pointer, or a lower bound for it if it is not `live`.
    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.words[A::SP.index()]
    }

    #[inline(always)]
    pub fn slot(&self, register: Register) -> Option<u64> {
        match register {
            _ if register == A::IP => Some(self.ip_slot).filter(|&slot| slot != 0),
            _ if register == A::SP => Some(self.sp_slot).filter(|&slot| slot != 0),
            _ => self.saved.contains(register).then(|| self.words[register.index()]),
        }
    }

    /// A register's value as CFI may use it, live or not.
    #[inline(always)]
    pub fn value(&self, register: Register, space: &impl Space) -> Result<u64, Error> {
        let (word, unknown) = (self.words[register.index()], Error::UnknownRegister(register));
        match register {
            _ if register == A::IP || register == A::SP => {
                self.live.contains(register).then_some(word).ok_or(unknown)
            }
            _ if self.saved.contains(register) => space.read(word),
            _ if self.known.contains(register) => Ok(word),
            _ => space.thread_register(register).ok_or(unknown),
        }
    }

    /// Like [`Self::value`] for the frame pointer, but with the caller's way to `read`.
    #[inline(always)]
    pub fn fp(&self, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let word = self.words[A::FP.index()];
        if self.saved.contains(A::FP) {
            read(word)
        } else {
            self.known.contains(A::FP).then_some(word)
        }
    }

    /// A register's value as the frame itself would see it.
    #[inline(never)]
    pub fn live_value(&self, register: Register, space: &impl Space) -> Result<u64, Error> {
        match self.live.contains(register) {
            true => self.value(register, space),
            false => Err(Error::UnknownRegister(register)),
        }
    }

    /// [`Self::live_value`], if that takes no call.
    #[inline(always)]
    pub fn quick_value(&self, register: Register, space: &impl Space) -> Option<u64> {
        let word = *self.words.as_ref().get(register.index())?;
        let in_memory = self.saved.without(A::IP).without(A::SP);
        if self.live.among(in_memory).contains(register) {
            space.read_if_known(word)
        } else {
            self.live.among(self.known).contains(register).then_some(word)
        }
    }

    pub fn location(&self, register: Register, space: &impl Space) -> Result<Location, Error> {
        let was_interrupted_or_first = self.is_exact || self.found_by == FoundBy::Context;
        // A cached step leaves the stack pointer's slot and origin as they were.
        let is_computed = register == A::SP && !was_interrupted_or_first;
        if let Some(slot) = self.slot(register)
            && self.live.contains(register)
            && !is_computed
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

    /// Call before moving to `caller`, which `is_exact` if it was interrupted.
    #[inline]
    pub fn check_progress(&mut self, caller: Caller, is_exact: bool) -> Result<(), Error> {
        if caller.ip == 0 && !is_exact {
            return Err(Error::NullReturnAddress);
        }
        if caller.ip_slot != 0 && (self.sp()..caller.sp).contains(&caller.ip_slot) {
            return Ok(());
        }
        self.progress.leap((self.pc().address, self.sp()), (caller.ip, caller.sp))
    }

    /// Moves to a caller, which is in a call.
    #[inline(always)]
    pub fn return_to(&mut self, caller: Caller, found_by: FoundBy) {
        (self.words[A::IP.index()], self.words[A::SP.index()]) = (caller.ip, caller.sp);
        self.ip_slot = caller.ip_slot;
        self.live = A::PRESERVED;
        (self.found_by, self.is_exact) = (found_by, false);
    }

    /// Like [`Self::return_to`], for a caller whose address was in the register `link`.
    pub fn return_by_link(&mut self, link: Register, caller: Caller, found_by: FoundBy) {
        self.origins[A::IP.index()] = self.origin_of_copy(link);
        self.return_to(caller, found_by);
    }

    /// Moves to a frame that was interrupted, and whose registers are in `slots`, or not if zero.
    #[inline(always)]
    pub fn return_from_signal(
        &mut self,
        interrupted: Caller,
        slots: &A::PerRegister<u64>,
        ucontext: u64,
    ) {
        let has_slot = |register: &&Register| slots[register.index()] != 0;
        self.saved = A::REGISTERS
            .iter()
            .filter(has_slot)
            .fold(RegisterMask::NONE, |all, &one| all.with(one));
        (self.words, self.known) = (*slots, RegisterMask::of(&[A::IP, A::SP]));
        self.return_to(interrupted, FoundBy::SignalFrame);
        (self.sp_slot, self.live) = (slots[A::SP.index()], RegisterMask::ALL);
        (self.is_exact, self.ucontext) = (true, ucontext);
    }

    /// Notes where the callee, with these two rules and this `cfa`, has saved registers.
    #[inline(always)]
    pub fn note_saves(&mut self, link: Rule, saves: Rule, cfa: u64) {
        let saved = A::saves(link, saves, |register, save| {
            self.words[register.index()] = save.slot_or(cfa, self.words[register.index()]);
        });
        self.saved = self.saved.or(saved);
    }

    /// Notes that a register is saved at `slot`.
    pub fn set_slot(
        &mut self,
        register: Register,
        slot: u64,
        space: &impl Space,
    ) -> Result<(), Error> {
        if register == A::IP {
            self.set_value(register, space.read(slot)? & space.address_mask());
            self.ip_slot = slot;
        } else if register == A::SP {
            self.set_value(register, space.read(slot)?);
            self.sp_slot = slot;
        } else {
            self.words[register.index()] = slot;
            (self.saved, self.live) = (self.saved.with(register), self.live.with(register));
        }
        Ok(())
    }

    pub fn set_value(&mut self, register: Register, value: u64) {
        if register == A::IP {
            self.ip_slot = 0;
        } else if register == A::SP {
            self.sp_slot = 0;
        }
        self.words[register.index()] = value;
        self.origins[register.index()] = Origin::COMPUTED;
        self.saved = self.saved.without(register);
        (self.known, self.live) = (self.known.with(register), self.live.with(register));
    }

    /// Gives `register` what `source` is in the frame `callee`, and its location too.
    pub fn copy(
        &mut self,
        register: Register,
        callee: &Self,
        source: Register,
        space: &impl Space,
    ) -> Result<(), Error> {
        let is_always_loaded = source == A::IP || source == A::SP;
        if !is_always_loaded && let Some(slot) = callee.slot(source) {
            return self.set_slot(register, slot, space);
        }
        let mask = if register == A::IP { space.address_mask() } else { u64::MAX };
        self.set_value(register, callee.value(source, space)? & mask);
        if !is_always_loaded {
            self.origins[register.index()] = callee.origin_of_copy(source);
        }
        Ok(())
    }

    fn origin_of_copy(&self, source: Register) -> Origin {
        match self.origins[source.index()] {
            Origin::ITSELF => Origin(source.index() as u8 + 1),
            origin => origin,
        }
    }

    pub fn forget(&mut self, register: Register) {
        (self.saved, self.known) = (self.saved.without(register), self.known.without(register));
    }

    /// Forgets every register that a step could carry over, but the frame pointer and the
    /// vector length.
    #[inline]
    pub fn forget_all_but_fp(&mut self) {
        let kept = A::PRESERVED.except(A::CALLEE_SAVED).with(A::FP);
        (self.saved, self.known) = (self.saved.among(kept), self.known.among(kept));
    }
}
