//! The registers at which a walk begins.

use std::fmt;

use super::{Arch, Native};
use crate::error::Error;
use crate::pc::Pc;
use crate::registers::{Register, RegisterMask};

/// The registers of one frame, from which a walk can begin.
///
/// It is plain data. One that has outlived its frame, or was edited, gives wrong frames or errors,
/// and never undefined behaviour. All its methods are signal-safe.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Context<A: Arch = Native> {
    /// First, where the assembly expects it.
    pub(crate) values: A::PerRegister<u64>,
    pub(crate) known: RegisterMask,
    /// The address of the signal handler's `ucontext_t` from which the values came, or else
    /// [`STOPPED`] or zero.
    pub(crate) ucontext: u64,
}

/// Stands in for the `ucontext_t` of a frame that was interrupted by something else than a signal.
pub(crate) const STOPPED: u64 = 1;

impl<A: Arch> Context<A> {
    /// A frame that was stopped at the instruction `ip`. Add what other registers are known with
    /// [`set_reg`](Self::set_reg).
    #[must_use]
    pub fn at_instruction(ip: u64, sp: u64) -> Self {
        Self { ucontext: STOPPED, ..Self::in_call(ip, sp) }
    }

    /// Likewise, a frame that is in a call which will return to `ip`.
    #[must_use]
    pub fn in_call(ip: u64, sp: u64) -> Self {
        let mut values = A::per_register(0);
        (values[A::IP.index()], values[A::SP.index()]) = (ip, sp);
        Self { values, known: RegisterMask::of(&[A::IP, A::SP]), ucontext: 0 }
    }

    /// The value of a register, or an error if it was not captured.
    #[inline]
    pub fn get_reg(&self, register: Register) -> Result<u64, Error> {
        let register = register.of::<A>()?;
        match self.known.contains(register) {
            true => Ok(self.values[register.index()]),
            false => Err(Error::UnknownRegister(register)),
        }
    }

    /// Changes a register in this copy only.
    #[inline]
    pub fn set_reg(&mut self, register: Register, value: u64) -> Result<(), Error> {
        self.values[register.of::<A>()?.index()] = value;
        self.known = self.known.with(register);
        Ok(())
    }

    #[inline]
    pub(crate) fn pc(&self) -> Pc {
        Pc { address: self.values[A::IP.index()], is_exact: self.ucontext != 0 }
    }

    #[inline]
    pub(crate) fn sp(&self) -> u64 {
        self.values[A::SP.index()]
    }
}

impl<A: Arch> fmt::Debug for Context<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        for register in self.known.iter::<A>() {
            context.field(register.name(), &format_args!("{:#x}", self.values[register.index()]));
        }
        context.finish()
    }
}
