//! One report at a time, on a stack of its own, and never stuck.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use super::memory::{self, Workspace};
use super::output::{Output, Sink};
use super::report::{self, Occasion, Request};
use super::{descriptors, threads};
use crate::arch::machine;
use crate::signals::entry::{self, Delivery, Next};
use crate::signals::{self, Action, Mask, Timer, stacks};
use crate::{Context, ThisProcess, UnwindCursor, getcontext};

/// Whose turn it is, or zero. High half: the process ID. Low half: the thread ID.
static OWNER: AtomicU64 = AtomicU64::new(0);
/// The process in which a crash waits for its turn. Other reports let it go first.
static HAS_CRASH_WAITING: AtomicU32 = AtomicU32::new(0);
/// Where the owner goes on if the report fails. Only the owner uses it.
static ESCAPE: AtomicPtr<Escape> = AtomicPtr::new(null_mut());
/// The program's own handler for the signal that asks threads, or zero, and what that blocks.
static PROGRAMS_HANDLER: AtomicU64 = AtomicU64::new(0);
static PROGRAMS_MASK: AtomicU64 = AtomicU64::new(0);

struct Escape {
    /// At the caller of [`attempt`].
    cursor: UnwindCursor,
    failure: *const Cell<Option<&'static str>>,
}

fn own_name() -> u64 {
    u64::from(std::process::id()) << 32 | u64::from(signals::thread_id())
}

/// The right to report, and to use the workspace. All signals are blocked while it is held.
pub(super) struct Turn {
    old_mask: Mask,
    /// Even closing a file would act on a pending `pthread_cancel`.
    was_cancellable: bool,
}

impl Turn {
    /// `None` if this thread has the turn already. A handler passes the registers to show for its
    /// thread in others' reports, since it blocks the signal that would ask for them.
    pub fn wait(ucontext: Option<&libc::ucontext_t>, is_fatal: bool) -> Option<Self> {
        let (own, process) = (own_name(), std::process::id());
        loop {
            let old_mask = Mask(u64::MAX).set();
            let must_yield = !is_fatal && HAS_CRASH_WAITING.load(Relaxed) == process;
            // An owner in another process is a thread that `fork` has left behind.
            let take = |owner: u64| (owner >> 32 != own >> 32 && !must_yield).then_some(own);
            let Err(owner) = OWNER.fetch_update(Acquire, Relaxed, take) else {
                ESCAPE.store(null_mut(), Relaxed);
                HAS_CRASH_WAITING.store(0, Relaxed);
                return Some(Self {
                    old_mask,
                    was_cancellable: signals::allow_cancellation(false),
                });
            };
            old_mask.set();
            if owner == own {
                return None;
            } else if is_fatal {
                HAS_CRASH_WAITING.store(process, Relaxed);
            }
            if let Some(round) = ucontext.and_then(threads::answer) {
                while let Next::Wait(word, value) = threads::hold(round) {
                    entry::wait(word, value);
                }
            }
            threads::pause(Duration::from_millis(1));
        }
    }

    pub fn report(&self, request: &Request<'_>) {
        extern "C" fn enter(argument: usize) {
            // SAFETY: `report` passed this, and waits.
            let (request, workspace) = unsafe { *(argument as *const (&Request<'_>, Workspace)) };
            let body = || ThisProcess::with_suspect_heap(|| supervise(request, workspace));
            // SAFETY: The turn makes the workspace ours.
            unsafe { stacks::with_alternate(&workspace.alternate_stack(), body) };
        }
        let Ok(workspace) = memory::workspace() else { return };
        let argument = (request, workspace);
        // SAFETY: The turn makes the workspace ours. No signal comes until `enter` is ready for it.
        unsafe {
            machine::call_on_stack(&raw const argument as usize, enter, workspace.stack_top())
        };
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        OWNER.store(0, Release);
        signals::allow_cancellation(self.was_cancellable);
        self.old_mask.set();
    }
}

fn supervise(request: &Request<'_>, workspace: Workspace) {
    let programs_action = borrow_signal();
    let watchdog = Timer::new(libc::CLOCK_MONOTONIC, signals::thread_id(), threads::SIGNAL, 0).ok();
    let allow = |extra: Duration| {
        let limit = request.limits.when_stuck;
        let limit = if limit.is_zero() { limit } else { limit.saturating_add(extra) };
        if let Some(timer) = &watchdog {
            let _ = timer.fire_every(limit);
        }
    };
    let context = match request.occasion {
        Occasion::Signal { ucontext, .. } => Context::from_signal(ucontext),
        Occasion::Call(context, _) => *context,
    };
    let kept = Cell::new(0);
    // SAFETY: The turn makes the text ours, and an output that is abandoned is not used again.
    let output = |sink| Output::new(unsafe { workspace.text() }, sink, &kept, &allow);

    descriptors::with_one_free(|| {
        // Even if they are not shown, none may end the process in the middle of a crash report.
        let others = threads::stop(request.has_all_threads || request.is_fatal());
        let failure = guarded(&allow, || {
            report::write(request, &context, &others, &mut output(request.sink))
        });
        if let Some(failure) = failure {
            guarded(&allow, || {
                report::write_again(
                    request,
                    failure,
                    &context,
                    &others,
                    &mut output(Sink::StandardError),
                )
            });
        }
        others.release(request.is_fatal());
    });
    drop(watchdog);
    if Action::of(threads::SIGNAL).is_some_and(|action| action.is(handle_thread_signal)) {
        if !programs_action.has_handler() {
            // Ignoring it discards it wherever it is still pending.
            Action::ignore().set(threads::SIGNAL);
        }
        programs_action.set(threads::SIGNAL);
    }
}

/// Installs our handler for the signal that asks threads, and returns the action that it had.
fn borrow_signal() -> Action {
    let action = Action::of(threads::SIGNAL).unwrap_or(Action::default());
    // A child that was forked during a report has ours.
    if !action.is(handle_thread_signal) {
        PROGRAMS_MASK.store(action.blocks(threads::SIGNAL).0, Relaxed);
        PROGRAMS_HANDLER
            .store(if action.has_handler() { action.address() as u64 } else { 0 }, Release);
    }
    Action::handler(handle_thread_signal, Mask::all_but(&[])).set(threads::SIGNAL)
}

/// Runs `body` where a fault or the watchdog can end it, and says if one did.
fn guarded(allow: &dyn Fn(Duration), body: impl Fn()) -> Option<&'static str> {
    let failure = Cell::new(None);
    allow(Duration::ZERO);
    // Through a pointer that it cannot follow, the compiler assumes nothing about the call.
    std::hint::black_box(attempt as extern "C" fn(&&dyn Fn(), &Cell<Option<&'static str>>))(
        &(&body as _),
        &failure,
    );
    failure.get()
}

#[inline(never)]
#[allow(improper_ctypes_definitions, reason = "the ABI is only for its callee-saved registers")]
extern "C" fn attempt(body: &&dyn Fn(), failure: &Cell<Option<&'static str>>) {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let mut escape = Escape { cursor: UnwindCursor::new(&getcontext()), failure };
    if escape.cursor.step() == Ok(true) {
        ESCAPE.store(&raw mut escape, SeqCst);
    }
    let allowed = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, threads::SIGNAL];
    // An earlier handler may have raised its signal again, which must not end the process yet.
    Mask::all_but(&allowed).or(Mask::pending().without(threads::SIGNAL)).during(body);
    ESCAPE.store(null_mut(), SeqCst);
}

/// If this thread is in the middle of a report, the way for a handler to give that up.
pub(super) fn escape_if_reporting(failure: &'static str) -> Option<Next> {
    extern "C" fn jump(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: The pointer is set only while `attempt` runs on this thread. What that calls owns
        // nothing but descriptors, buffers and counts that may leak.
        unsafe {
            if let Some(escape) = ESCAPE.swap(null_mut(), SeqCst).as_ref() {
                let _ = escape.cursor.resume();
            }
        }
    }
    if OWNER.load(Relaxed) != own_name() {
        return None;
    }
    // SAFETY: Only the owner gets here, so the pointer is null or leads into its own `attempt`.
    unsafe { (*ESCAPE.load(SeqCst).as_ref()?.failure).set(Some(failure)) };
    Some(Next::Call(jump as signals::Handler as usize, Mask(u64::MAX)))
}

extern "C" fn handle_thread_signal(
    signal: c_int,
    info: *mut libc::siginfo_t,
    ucontext: *mut c_void,
) {
    // SAFETY: The kernel passed them, and the workspace comes with the spare stacks.
    unsafe { entry::enter(signal, info, ucontext, on_thread_signal, false) }
}

fn on_thread_signal(delivery: &mut Delivery) -> Next {
    /// Any other state but zero is the round in which the thread has answered, which is odd.
    const PASSED_ON: u64 = 2;
    match delivery.state {
        0 => {}
        PASSED_ON => return Next::Return,
        round => return threads::hold(round as u32),
    }
    if delivery.info().si_code == libc::SI_TIMER
        && let Some(escape) = escape_if_reporting("got stuck")
    {
        return escape;
    }
    if let Some(round) = threads::answer(delivery.ucontext()) {
        delivery.state = round.into();
        return threads::hold(round);
    }
    // It is the program's own, as when Go preempts a goroutine.
    delivery.state = PASSED_ON;
    match PROGRAMS_HANDLER.load(Acquire) {
        0 => Next::Return,
        handler => {
            Next::Call(handler as usize, delivery.mask().or(Mask(PROGRAMS_MASK.load(Relaxed))))
        }
    }
}
