//! The cursor. A step finds the rule for the frame's instruction pointer, and follows it.

#[allow(unsafe_code)]
mod control;
mod frames;
mod landing;

use std::fmt;

pub use frames::Frames;
use landing::CallSite;

use crate::arch::{Arch, Context, Native, Role, Rule};
use crate::cache::Part;
use crate::cfi::ProcInfo;
use crate::error::Error;
use crate::frame::{FoundBy, Frame};
use crate::registers::{Location, Register};
use crate::space::{Space, ThisProcess};
use crate::step::state::State;
use crate::step::{guess, inferred, interrupted, lookup, packed, row, signal, stub};

/// A position on a stack: one frame, with its registers.
///
/// Every method is signal-safe. A cursor owns nothing, so a clone is a bookmark. It stays on the
/// thread that made it, and is meant for one walk: see `docs/safety.md` for what it remembers.
///
/// ```
/// use unwind_cursor::{UnwindCursor, getcontext};
///
/// let mut cursor = UnwindCursor::new(&getcontext());
/// while cursor.step()? {
///     println!("{:#x}", cursor.ip());
/// }
/// # Ok::<(), unwind_cursor::Error>(())
/// ```
#[derive(Clone)]
pub struct UnwindCursor<S = ThisProcess, A: Arch = Native> {
    pub(crate) space: S,
    pub(crate) frame: State<A>,
    call_site: CallSite,
}

/// Moves `frame` to its caller, whatever that takes.
#[cold]
#[inline(never)]
pub(crate) fn step_by_rule<A: Arch>(
    frame: &mut State<A>,
    space: &impl Space,
) -> Result<bool, Error> {
    let outcome = match lookup::rule::<A>(space, frame.pc(), Part::Link) {
        Rule::OUTERMOST => return Ok(false),
        Rule::SIGNAL_RETURN => signal::step(frame, space),
        Rule::JUMPING => return Err(Error::JumpInProgress),
        Rule::NO_CFI => inferred::step_in_generated_code(frame, space),
        Rule::UNPACKED_INFERRED => inferred::step_by_shape(frame, space),
        rule => match rule.inferred() {
            Some(layout) => inferred::step(frame, layout, space)
                .unwrap_or_else(|| inferred::step_by_shape(frame, space)),
            None => packed::step(frame, rule, space).map_or_else(|| row::step(frame, space), Ok),
        },
    };
    outcome.or_else(|cause| guess::step(frame, space, cause)).map(|()| true)
}

impl UnwindCursor {
    /// A cursor at the frame that `context` describes, in this process.
    // Inlined, it would leave its temporaries in the caller's frame for the whole walk.
    #[inline(never)]
    #[must_use]
    pub fn new(context: &Context) -> Self {
        Self::in_space(ThisProcess::for_stack_at(context.sp()), context)
    }
}

impl<S: Space, A: Arch> UnwindCursor<S, A> {
    #[inline]
    pub(crate) fn in_space(space: S, context: &Context<A>) -> Self {
        Self { space, frame: State::new(context), call_site: CallSite::default() }
    }

    /// Moves to the caller. `Ok(false)` means that this frame is truly the outermost.
    ///
    /// The cursor moves only on `Ok(true)`.
    #[inline(always)]
    pub fn step(&mut self) -> Result<bool, Error> {
        // Nearly always, the rule is in the cache and says all.
        match packed::step_cached(&mut self.frame, &self.space) {
            Some(()) => Ok(true),
            None if S::IS_REMOTE && self.frame.is_exact => self.step_interrupted(),
            None => step_by_rule(&mut self.frame, &self.space),
        }
    }

    /// In another address space, the tables may not tell all of an interrupted frame's registers.
    #[inline(never)]
    fn step_interrupted(&mut self) -> Result<bool, Error> {
        let callee = self.frame;
        let has_caller = step_by_rule(&mut self.frame, &self.space)?;
        interrupted::restore_popped(&mut self.frame, &callee, &self.space);
        if has_caller && self.space.is_go_code(callee.pc().address) {
            interrupted::forget_unsaved(&mut self.frame, &callee);
        }
        Ok(has_caller)
    }

    #[inline(always)]
    fn rule(&self) -> Rule {
        lookup::rule::<A>(&self.space, self.frame.pc(), Part::Link)
    }

    /// The instruction pointer: a return address, unless [`ip_is_exact`](Self::ip_is_exact).
    /// It carries no pointer signature.
    #[inline]
    pub fn ip(&self) -> u64 {
        self.frame.pc().address
    }

    /// The stack pointer.
    ///
    /// After a guess on aarch64 this may be only a lower bound. [`get_reg`](Self::get_reg) then
    /// gives an error for it.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.frame.sp()
    }

    /// True if the frame was interrupted at [`ip`](Self::ip). Otherwise it is in the call that ends
    /// there.
    #[inline]
    pub fn ip_is_exact(&self) -> bool {
        self.frame.is_exact
    }

    /// The address at which to look up this frame's name, line or module.
    ///
    /// That is `ip() - 1` for a frame that is in a call, since a call can be the last instruction
    /// of its procedure. It is [`ip`](Self::ip) itself for an interrupted frame and a signal frame.
    pub fn lookup_address(&self) -> u64 {
        self.frame.pc().lookup_address(|| self.is_signal_frame())
    }

    /// How this frame was found.
    #[inline]
    pub fn found_by(&self) -> FoundBy {
        self.frame.found_by
    }

    /// True if this frame was found by a guess, or the walk came through one that was.
    #[inline]
    pub fn is_guessed(&self) -> bool {
        self.frame.is_guessed
    }

    /// True at the trampoline to which a signal handler returns. The next frame is the one that
    /// the signal interrupted.
    pub fn is_signal_frame(&self) -> bool {
        self.rule() == Rule::SIGNAL_RETURN
    }

    /// True if the frame's instructions look like a PLT entry or other code from the linker.
    pub fn is_in_stub(&self) -> bool {
        stub::recognise::<A>(&self.space, self.frame.pc())
            .is_some_and(|stub| stub.role == Role::Linkage)
    }

    /// The value of a register in this frame.
    ///
    /// An interrupted frame has every register. A frame that is in a call has the callee-saved
    /// ones, unless a guess or Go lost them. Any other is [`Error::UnknownRegister`].
    #[inline(always)]
    pub fn get_reg(&self, register: Register) -> Result<u64, Error> {
        let register = register.of::<A>()?;
        match self.frame.quick_value(register, &self.space) {
            Some(value) => Ok(value),
            None => self.frame.live_value(register, &self.space),
        }
    }

    /// Changes a register in this cursor's view, and so in later steps and in
    /// [`resume`](UnwindCursor::resume). The stack is not touched.
    pub fn set_reg(&mut self, register: Register, value: u64) -> Result<(), Error> {
        self.note_change(register.of::<A>()?, value);
        self.frame.set_value(register, value);
        Ok(())
    }

    /// Where this frame's value of a register is kept.
    pub fn reg_location(&self, register: Register) -> Result<Location, Error> {
        self.frame.location(register.of::<A>()?, &self.space)
    }

    /// The canonical frame address: the stack pointer at the call that made this frame. It stays
    /// the same for as long as the frame lives.
    pub fn cfa(&self) -> Result<u64, Error> {
        match self.rule() {
            rule if rule.is_packed() => packed::cfa(&self.frame, A::link(rule), &self.space),
            Rule::UNPACKED | Rule::OUTERMOST => row::cfa(&self.frame, &self.space),
            _ => {
                let mut caller = self.clone();
                caller.step()?;
                caller.get_reg(A::SP)
            }
        }
    }

    /// The range, LSDA and personality of this frame's procedure, from its CFI.
    pub fn proc_info(&self) -> Result<ProcInfo, Error> {
        let address = self.lookup_address();
        self.space
            .with_table(address, |table| table.proc_info(address, |at| self.space.read_data(at)))
    }

    /// This frame as a value.
    #[inline]
    pub fn frame(&self) -> Frame {
        Frame {
            ip: self.ip(),
            sp: self.sp(),
            ip_is_exact: self.ip_is_exact(),
            found_by: self.found_by(),
            is_guessed: self.is_guessed(),
            is_signal_frame: self.is_signal_frame(),
        }
    }

    /// An iterator over this frame and its callers.
    pub fn frames(self) -> Frames<S, A> {
        Frames::new(self)
    }
}

impl<S: Space, A: Arch> fmt::Debug for UnwindCursor<S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cursor = f.debug_struct("UnwindCursor");
        for &register in A::REGISTERS {
            if let Ok(value) = self.get_reg(register) {
                cursor.field(register.name(), &format_args!("{value:#x}"));
            }
        }
        cursor.field("found_by", &self.found_by()).finish_non_exhaustive()
    }
}
