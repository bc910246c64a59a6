//! How each of our handlers begins: by moving to a spare stack.
//!
//! Only [`enter`] runs on the stack on which the signal arrived. It also does what must be done
//! from there, or must not keep a spare stack from others: waiting, and calling another handler.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::stacks::{self, NO_ALTERNATE, Spare};
use super::{Action, FAULTS, Handler, Mask};
use crate::arch::machine;
use crate::sys;

/// A signal that is being handled.
pub(crate) struct Delivery {
    pub signal: c_int,
    info: *mut libc::siginfo_t,
    ucontext: *mut libc::ucontext_t,
    /// Zero at first. The handler keeps here what it needs to know when it runs again.
    pub state: u64,
    run: fn(&mut Delivery) -> Next,
    next: Next,
}

/// What follows a run of the handler.
#[derive(Clone, Copy)]
pub(crate) enum Next {
    Return,
    /// It runs again once the word has another value, or after a short while.
    Wait(&'static AtomicU32, u32),
    /// The signal handler at this address is called with this mask. Ours runs again if that returns.
    Call(usize, Mask),
    /// Likewise, but on the stack that the signal has interrupted, under this address.
    CallUnder(usize, Mask, usize),
}

impl Delivery {
    pub fn info(&self) -> &libc::siginfo_t {
        // SAFETY: The kernel passed it, and nothing changes it while `self` is borrowed.
        unsafe { &*self.info }
    }

    /// On x86-64 the C library's type is longer than the kernel's, and reaches over the `siginfo_t`.
    /// So both are borrowed from `self`, which keeps a mutable reference from having company.
    pub fn ucontext(&self) -> &libc::ucontext_t {
        // SAFETY: As for `info`. The floating-point state makes the signal frame long enough.
        unsafe { &*self.ucontext }
    }

    pub fn ucontext_mut(&mut self) -> &mut libc::ucontext_t {
        // SAFETY: Likewise.
        unsafe { &mut *self.ucontext }
    }

    /// That of the interrupted code.
    pub fn mask(&self) -> Mask {
        Mask::from_set(&self.ucontext().uc_sigmask)
    }

    /// How much of the alternate stack is left, if the signal arrived on that.
    pub fn room_on_alternate_stack(&self) -> Option<usize> {
        let stack = &self.ucontext().uc_stack;
        let room = self.ucontext.addr().wrapping_sub(stack.ss_sp.addr());
        (room < stack.ss_size).then_some(room)
    }

    #[inline(always)]
    fn is_on_reports_stack(&self) -> bool {
        self.ucontext().uc_stack.ss_sp.addr() == stacks::REPORTS_ALTERNATE.load(Relaxed)
    }

    /// Has the handler of `action` called as the kernel would have, with `also_blocked` too.
    pub fn pass_to(&self, action: &Action, also_blocked: Mask) -> Next {
        /// The red zone of x86-64.
        const KEPT_UNDER_SP: usize = 128;
        let mask = self.mask().or(action.blocks(self.signal)).or(also_blocked);
        let (stack, sp) = (&self.ucontext().uc_stack, machine::interrupted_sp(self.ucontext()));
        let has_changed_stack = self.room_on_alternate_stack().is_some()
            && sp.wrapping_sub(stack.ss_sp.addr()) > stack.ss_size;
        if has_changed_stack && !action.has_flag(libc::SA_ONSTACK) {
            let used = self.used_alternate_stack();
            // The floating-point state is aligned.
            let copy = (sp.wrapping_sub(KEPT_UNDER_SP + used.len() + 64) & !63) + used.start % 64;
            // The handler that called ours may have changed stacks, and a guard may lie in the way.
            let mut pages = (copy.saturating_sub(1024) & !4095..sp).step_by(4096);
            if used.contains(&self.ucontext.addr())
                && used.contains(&self.info.addr())
                && copy < sp
                && pages.all(|page| sys::is_readable_with_some_tag(page as u64))
            {
                return Next::CallUnder(action.address(), mask, copy);
            }
        }
        Next::Call(action.address(), mask)
    }

    /// The part that holds the signal's frame and that of [`enter`].
    fn used_alternate_stack(&self) -> Range<usize> {
        const FRAME_OF_ENTER: usize = 2048;
        let stack = &self.ucontext().uc_stack;
        let lowest = std::ptr::from_ref(self).addr().saturating_sub(FRAME_OF_ENTER);
        lowest.max(stack.ss_sp.addr())..stack.ss_sp.addr() + stack.ss_size
    }
}

/// Runs a handler on a spare stack, with errno kept and every signal blocked but faults. If none is
/// free, a signal that `may_be_lost` is.
///
/// # Safety
///
/// The first three arguments must be a signal handler's, and the spare stacks must be mapped.
#[inline(always)]
pub(crate) unsafe fn enter(
    signal: c_int,
    info: *mut libc::siginfo_t,
    ucontext: *mut c_void,
    run: fn(&mut Delivery) -> Next,
    may_be_lost: bool,
) {
    let mut delivery =
        Delivery { signal, info, ucontext: ucontext.cast(), state: 0, run, next: Next::Return };
    // The kernel has blocked most, unless a handler that was installed later is calling ours.
    let old_mask = BLOCKED.block();
    loop {
        if delivery.is_on_reports_stack() {
            run_on_spare(&raw mut delivery as usize);
        } else if let Some(spare) = Spare::take() {
            // SAFETY: That stack is ours until `spare` is dropped.
            unsafe {
                machine::call_on_stack(&raw mut delivery as usize, run_on_spare, spare.top())
            };
        } else if may_be_lost {
            break;
        } else {
            wait(&NEVER_CHANGES, 0);
            continue;
        }
        match delivery.next {
            Next::Return => break,
            Next::Wait(word, value) => wait(word, value),
            Next::Call(handler, mask) => {
                mask.set();
                // SAFETY: It is a signal handler. One that takes only the number ignores the rest.
                unsafe {
                    std::mem::transmute::<usize, Handler>(handler)(
                        delivery.signal,
                        delivery.info,
                        delivery.ucontext.cast(),
                    )
                };
                BLOCKED.block();
            }
            // SAFETY: Nothing uses the interrupted stack under that address.
            Next::CallUnder(_, _, copy) => unsafe {
                machine::call_on_stack(&raw mut delivery as usize, call_with_copy, copy & !15);
            },
        }
    }
    old_mask.set();
}

const BLOCKED: Mask = Mask(!Mask::of(&FAULTS).0);
static NEVER_CHANGES: AtomicU32 = AtomicU32::new(0);

/// The kernel takes the alternate stack to be free while the handler runs, and the handler may leave
/// by `longjmp`. So it gets a copy of what is there, which goes back if it returns.
extern "C" fn call_with_copy(delivery: usize) {
    // SAFETY: `enter` passed this. The reference is not used after this statement.
    let (&Delivery { signal, info, ucontext, next, .. }, used) = unsafe {
        let delivery = &*(delivery as *const Delivery);
        (delivery, delivery.used_alternate_stack())
    };
    let Next::CallUnder(handler, mask, copy) = next else { return };
    let distance = copy.wrapping_sub(used.start) as isize;
    let (info, ucontext) =
        (info.wrapping_byte_offset(distance), ucontext.wrapping_byte_offset(distance));
    // SAFETY: `pass_to` left room for the copy above this frame, and it is a signal handler.
    unsafe {
        std::ptr::copy_nonoverlapping(used.start as *const u8, copy as *mut u8, used.len());
        machine::note_moved_signal_frame(ucontext, distance);
        mask.set();
        machine::call_handler(signal, info, ucontext, handler);
        BLOCKED.block();
        machine::note_moved_signal_frame(ucontext, -distance);
        std::ptr::copy_nonoverlapping(copy as *const u8, used.start as *mut u8, used.len());
    }
}

extern "C" fn run_on_spare(delivery: usize) {
    // SAFETY: `enter` passed this, and waits.
    let delivery = unsafe { &mut *(delivery as *mut Delivery) };
    let (run, was_on_alternate) = (delivery.run, delivery.room_on_alternate_stack().is_some());
    delivery.next = super::keeping_errno(|| {
        if was_on_alternate {
            // SAFETY: No stack is involved.
            unsafe { stacks::with_alternate(&NO_ALTERNATE, || run(delivery)) }
        } else {
            run(delivery)
        }
    });
}

/// See [`Next::Wait`].
#[inline(always)]
pub(crate) fn wait(word: &AtomicU32, value: u32) {
    static LIMIT: [i64; 2] = [0, 50_000_000];
    let operation = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as u64;
    let arguments = [word.as_ptr() as u64, operation, value.into(), &raw const LIMIT as u64, 0, 0];
    // SAFETY: The kernel only reads the word and the limit, which has the layout of a `timespec`.
    unsafe { machine::syscall(libc::SYS_futex, arguments) };
}

/// Ends every [`wait`] for this word.
pub(crate) fn wake(word: &AtomicU32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as u64;
    // SAFETY: The kernel does not touch the word.
    unsafe {
        machine::syscall(
            libc::SYS_futex,
            [word.as_ptr() as u64, operation, i32::MAX as u64, 0, 0, 0],
        )
    };
}
