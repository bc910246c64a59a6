//! What only this process's own stacks allow: reading a `ucontext_t`, and changing a live frame.

use super::UnwindCursor;
use crate::arch::{Arch, Context, Native, machine};
use crate::error::Error;
use crate::registers::{Location, Register, RegisterMask};
use crate::space::{Space, ThisProcess};

impl Context {
    /// The interrupted frame, from the third argument of an `SA_SIGINFO` handler.
    ///
    /// It has every register and an exact instruction pointer. It also remembers where `ucontext`
    /// is, for [`write_reg`](UnwindCursor::write_reg) and [`resume`](UnwindCursor::resume).
    #[must_use]
    pub fn from_signal(ucontext: &libc::ucontext_t) -> Self {
        let start = std::ptr::from_ref(ucontext) as u64;
        let mut context = Self { ucontext: start, ..Self::copy_of(ucontext) };
        if let Some((register, value)) =
            Native::derived_from_ucontext(start, |at| word_of(ucontext, at))
        {
            _ = context.set_reg(register, value);
        }
        context
    }

    /// The caller of `libc::getcontext` or `libc::swapcontext`, from what that call stored.
    ///
    /// It has the callee-saved registers, and a return address as its instruction pointer.
    #[must_use]
    pub fn from_getcontext(ucontext: &libc::ucontext_t) -> Self {
        let mut context = Self::copy_of(ucontext);
        let code = ThisProcess::for_stack_at(context.sp()).read_code(context.pc().address);
        let holder = code.map_or(Native::IP, machine::getcontext_return_register);
        context.values[Native::IP.index()] = context.values[holder.index()];
        context.known = context.known.among(machine::GETCONTEXT_SAVES);
        context
    }

    #[inline]
    fn copy_of(ucontext: &libc::ucontext_t) -> Self {
        let start = std::ptr::from_ref(ucontext) as u64;
        let read = |address: u64| word_of(ucontext, address);
        let mut context =
            Self { values: Native::per_register(0), known: RegisterMask::NONE, ucontext: 0 };
        for (&register, slot) in Native::REGISTERS.iter().zip(Native::ucontext_slots(start, read)) {
            if let Some(value) = read(slot) {
                context.values[register.index()] = value;
                context.known = context.known.with(register);
            }
        }
        context
    }
}

#[inline]
fn word_of(ucontext: &libc::ucontext_t, address: u64) -> Option<u64> {
    let offset = address.wrapping_sub(std::ptr::from_ref(ucontext) as u64);
    // SAFETY: The address lies inside `ucontext`.
    (offset <= size_of::<libc::ucontext_t>() as u64 - 8).then(|| unsafe { machine::load(address) })
}

impl UnwindCursor {
    /// Changes a register in the slot where it is saved, so that this frame has the new value once
    /// its callees have returned. Signal-safe.
    ///
    /// A register that nothing has saved is [`Error::NotWritable`], and so is a signed return
    /// address. [`set_reg`](Self::set_reg) with [`resume`](Self::resume) works for those.
    ///
    /// # Safety
    ///
    /// The frames from the cursor's context out to this one must be live, on this thread, and
    /// truly described by their CFI. The frame's code must be able to bear the new value.
    pub unsafe fn write_reg(&mut self, register: Register, value: u64) -> Result<(), Error> {
        let Location::Memory(slot) = self.reg_location(register)? else {
            return Err(Error::NotWritable(register));
        };
        let old = self.space.read(slot)?;
        if register == Native::IP && old & self.space.address_mask() != old {
            return Err(Error::NotWritable(register));
        }
        // SAFETY: The slot is on a live stack, and the caller answers for the effect.
        unsafe { machine::store(slot, value) };
        self.note_change(register, value);
        self.frame.set_slot(register, slot, &self.space)
    }

    /// Abandons the callees of this frame, and goes on in it with the cursor's registers.
    /// It returns only if a register that the frame needs is unknown. Signal-safe.
    ///
    /// To a frame that is in a call, the call seems to return. Give it a result with
    /// [`set_reg`](Self::set_reg). If a signal frame lies in between, the handler ends as if it had
    /// returned: the signal mask and floating-point state are those of the interrupted code.
    /// At a landing pad, the call's arguments are popped: see [`resume_sp`](Self::resume_sp).
    ///
    /// # Safety
    ///
    /// As for [`write_reg`](Self::write_reg). Moreover, the abandoned frames run no destructors,
    /// so they must be fit for a `longjmp`, and the call that seems to return must be one that
    /// can. A hardware shadow stack must not be in use, nor an abandoned frame be in SME's streaming
    /// mode.
    pub unsafe fn resume(&self) -> Result<std::convert::Infallible, Error> {
        let mut values = Native::per_register(0);
        let mut known = RegisterMask::NONE;
        let required = Native::CALLEE_SAVED.with(Native::SP);
        // Read everything first: the slots may lie in the `ucontext_t` that is written below.
        for &register in Native::REGISTERS {
            match self.get_reg(register) {
                Ok(value) => (values[register.index()], known) = (value, known.with(register)),
                Err(error) if required.contains(register) => return Err(error),
                Err(_) => {}
            }
        }
        values[Native::SP.index()] = self.resume_sp()?;
        let ucontext = self.frame.ucontext;
        if ucontext == 0 {
            // SAFETY: The caller vouches that the frame is live.
            unsafe { machine::jump(&values) }
        }
        let slots = Native::ucontext_slots(ucontext, |address| self.space.read(address).ok());
        for register in known.iter::<Native>().filter(|register| slots[register.index()] != 0) {
            // SAFETY: The frames up to this one are live, so the signal frame among them is too.
            unsafe { machine::store(slots[register.index()], values[register.index()]) };
        }
        // SAFETY: Likewise.
        unsafe { machine::return_from_signal(ucontext, !self.ip_is_exact()) }
    }
}
