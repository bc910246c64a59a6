//! One report at a time, on a stack of its own, and never stuck.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use super::memory::{self, Workspace};
use super::output::{Output, Sink};
use super::report::{self, Occasion, Request};
use super::{descriptors, threads};
use crate::arch::machine;
use crate::signals::{self, Action, Timer};
use crate::{Context, ThisProcess, UnwindCursor, getcontext};

/// The process over the thread whose turn it is, or zero.
static OWNER: AtomicU64 = AtomicU64::new(0);
/// The process in which a crash waits for its turn. Other reports let it go first.
static HAS_CRASH_WAITING: AtomicU32 = AtomicU32::new(0);
/// Where the owner goes on if the report fails. Only the owner uses it.
static ESCAPE: AtomicPtr<Escape> = AtomicPtr::new(null_mut());
/// Whether the signal for threads has also come for some purpose of the program's.
static HAS_STRAY_SIGNAL: AtomicBool = AtomicBool::new(false);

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
    old_mask: libc::sigset_t,
    /// Even closing a file would act on a pending `pthread_cancel`.
    was_cancellable: bool,
}

impl Turn {
    /// `None` if this thread has the turn already. A handler passes the registers to show for its
    /// thread in others' reports, since it blocks the signal that would ask for them.
    pub fn wait(ucontext: Option<&libc::ucontext_t>, is_fatal: bool) -> Option<Self> {
        let (own, process) = (own_name(), std::process::id());
        loop {
            let old_mask = signals::set_mask(&signals::all_but(&[]));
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
            signals::set_mask(&old_mask);
            if owner == own {
                return None;
            } else if is_fatal {
                HAS_CRASH_WAITING.store(process, Relaxed);
            }
            ucontext.into_iter().for_each(threads::answer);
            threads::pause(Duration::from_millis(1));
        }
    }

    pub fn report(&self, request: &Request<'_>) {
        extern "C" fn enter(argument: usize) {
            // SAFETY: `report` passed this, and waits.
            let (request, workspace) = unsafe { *(argument as *const (&Request<'_>, Workspace)) };
            // The kernel takes an alternate stack that sp has left to be free, so a second signal
            // would overwrite the frame of the first.
            memory::with_alternate_stack(workspace.spare_stack(), || {
                ThisProcess::with_suspect_heap(|| supervise(request, workspace))
            });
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
        signals::set_mask(&self.old_mask);
    }
}

fn supervise(request: &Request<'_>, workspace: Workspace) {
    let previous = Action::of(threads::SIGNAL).unwrap_or(Action::default());
    Action::handler(on_thread_signal, libc::SA_ONSTACK | libc::SA_RESTART, signals::all_but(&[]))
        .set(threads::SIGNAL);
    let watchdog = Timer::new(libc::CLOCK_MONOTONIC, signals::thread_id(), threads::SIGNAL, 0).ok();
    let allow = |extra: Duration| {
        let limit = request.limits.when_stuck;
        let limit = if limit.is_zero() { limit } else { limit.saturating_add(extra) };
        watchdog.iter().for_each(|timer| _ = timer.fire_every(limit));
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
                    &mut output(Sink::STANDARD_ERROR),
                )
            });
        }
        others.release(request.is_fatal());
    });
    drop(watchdog);
    // Ignoring it discards it wherever it is still pending.
    Action::ignore().set(threads::SIGNAL);
    previous.set(threads::SIGNAL);
    if HAS_STRAY_SIGNAL.swap(false, Relaxed) {
        // SAFETY: No memory is involved.
        unsafe { libc::kill(libc::getpid(), threads::SIGNAL) };
    }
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
    signals::with_mask(&signals::all_but(&allowed), body);
    ESCAPE.store(null_mut(), SeqCst);
}

/// If this thread is in the middle of a report, gives that up and does not return. All signals must
/// be blocked, and stay so.
pub(super) fn abandon_if_reporting(failure: &'static str) {
    // SAFETY: Only the owner gets past the first condition, and the pointer is set only while
    // `attempt` runs on this thread. What that calls owns nothing but descriptors and counts that
    // may leak.
    unsafe {
        if OWNER.load(Relaxed) == own_name()
            && let Some(escape) = ESCAPE.swap(null_mut(), SeqCst).as_ref()
        {
            (*escape.failure).set(Some(failure));
            let _ = escape.cursor.resume();
        }
    }
}

extern "C" fn on_thread_signal(_: c_int, info: *mut libc::siginfo_t, ucontext: *mut c_void) {
    // SAFETY: The kernel passed them.
    let (code, ucontext) = unsafe { ((*info).si_code, &*ucontext.cast()) };
    signals::keeping_errno(|| {
        match code {
            libc::SI_TKILL => {}
            libc::SI_TIMER => abandon_if_reporting("got stuck"),
            _ => HAS_STRAY_SIGNAL.store(true, Relaxed),
        }
        threads::answer(ucontext);
    });
}
