//! From a signal to a report, and on to what the signal would have done.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::error::InstallError;
use super::report::{Limits, Occasion, Request};
use super::session::{self, Turn};
use super::settings::Settings;
use super::{descriptors, memory, threads};
use crate::Context;
use crate::cause::Cause;
use crate::signals::{self, Action, FAULTS, Timer};

static SETTINGS: OnceLock<Settings> = OnceLock::new();
/// The process whose crash has been reported. A child of it may still have its own.
static HAS_CRASHED: AtomicU32 = AtomicU32::new(0);

pub(super) fn install(settings: Settings) -> Result<(), InstallError> {
    memory::workspace()?;
    memory::install_alternate_stack()?;
    SETTINGS.set(settings).map_err(|_| InstallError::AlreadyInstalled)?;
    descriptors::reserve();
    let settings = SETTINGS.wait();
    let action =
        Action::handler(handle, libc::SA_ONSTACK | libc::SA_RESTART, signals::all_but(&[]));
    settings
        .fatal
        .iter()
        .map(|&(signal, _)| signal)
        .chain(settings.dump)
        .for_each(|signal| action.set(signal));
    Ok(())
}

pub(super) fn limits() -> Limits {
    SETTINGS.get().map_or(Limits::DEFAULT, |settings| settings.limits)
}

/// This may have only a few kilobytes of stack, so it does little before a turn provides more.
extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, ucontext: *mut c_void) {
    let Some(settings) = SETTINGS.get() else { return };
    // SAFETY: The kernel passed them.
    let (info, ucontext) = unsafe { (&*info, &mut *ucontext.cast()) };
    let is_fatal = settings.dump != Some(signal);
    signals::keeping_errno(|| {
        if is_own_doing(info) {
            session::abandon_if_reporting("crashed");
        }
        let Some(turn) = Turn::wait(Some(ucontext), is_fatal) else {
            return if is_own_doing(info) {
                step_aside(settings, info)
            } else {
                postpone(info, ucontext)
            };
        };
        if HAS_CRASHED.load(Relaxed) == std::process::id() && is_fatal {
            threads::linger();
        } else {
            turn.report(&Request {
                occasion: Occasion::Signal { info, ucontext, is_fatal },
                sink: settings.destination.sink(),
                has_all_threads: settings.has_all_threads || !is_fatal,
                limits: settings.limits,
                helper: settings.helper.as_ref(),
            });
        }
        if is_fatal {
            keep_signals_off_a_full_stack(info, ucontext);
            step_aside(settings, info);
        }
    });
}

fn is_from_instruction(info: &libc::siginfo_t) -> bool {
    info.si_code > 0 && FAULTS.contains(&info.si_signo)
}

/// As opposed to a signal from outside.
fn is_own_doing(info: &libc::siginfo_t) -> bool {
    // SAFETY: This only reads an integer from the union.
    let sender = unsafe { info.si_pid() } as u32;
    is_from_instruction(info) || (info.si_code == libc::SI_TKILL && sender == std::process::id())
}

/// Has a signal that came during this thread's report come again after it.
fn postpone(info: &libc::siginfo_t, ucontext: &mut libc::ucontext_t) {
    // SAFETY: It touches only that set.
    unsafe { libc::sigaddset(&mut ucontext.uc_sigmask, info.si_signo) };
    send_again(info);
}

/// Any that has come during the report, such as a profiler's, would find no room, and the kernel
/// would then kill the process in its own way.
#[inline(never)]
fn keep_signals_off_a_full_stack(info: &libc::siginfo_t, ucontext: &mut libc::ucontext_t) {
    if Cause::new(info, &Context::from_signal(ucontext)).is_overflow() {
        for signal in (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal)) {
            // SAFETY: It touches only that set.
            unsafe { libc::sigaddset(&mut ucontext.uc_sigmask, signal) };
        }
    }
}

/// Gives the signal its old action back, and has it happen again once the handler returns. The old
/// handler, or the core dump, then sees the very registers and `siginfo_t` that we did.
fn step_aside(settings: &Settings, info: &libc::siginfo_t) {
    /// Memory errors and tag faults that are found some time after the access.
    const LATE: [(c_int, c_int); 2] = [(libc::SIGBUS, libc::BUS_MCEERR_AO), (libc::SIGSEGV, 8)];
    let signal = info.si_signo;
    // A program may live on after a request such as SIGTERM, and crash later. But the handler of
    // a real crash often ends by aborting, which is no news.
    let is_crash = signal == libc::SIGABRT || FAULTS.contains(&signal);
    if is_crash {
        HAS_CRASHED.store(std::process::id(), Relaxed);
    }
    for &(other, previous) in
        settings.fatal.iter().filter(|&&(other, _)| is_crash || other == signal)
    {
        // The kernel does not let a program ignore a fault.
        let is_forced = other == signal && is_from_instruction(info) && !previous.has_handler();
        if other == signal || Action::of(other).is_some_and(|action| action.is(handle)) {
            if is_forced { Action::default() } else { previous }.set(other);
        }
    }
    let repeats_by_itself = is_from_instruction(info)
        && !matches!(signal, libc::SIGTRAP | libc::SIGSYS)
        && info.si_code != libc::SI_KERNEL
        && !LATE.contains(&(signal, info.si_code));
    if !repeats_by_itself {
        send_again(info);
    } else if Action::of(signal).is_some_and(|action| !action.has_handler()) {
        // Unless its cause has gone meanwhile, as when a truncated file has grown again.
        let backstop = Timer::new(libc::CLOCK_MONOTONIC, signals::thread_id(), signal, 0);
        let _ = backstop
            .map(ManuallyDrop::new)
            .and_then(|timer| timer.fire_every(Duration::from_millis(100)));
    }
}

fn send_again(info: &libc::siginfo_t) {
    let (process, thread) = (std::process::id(), signals::thread_id());
    // SAFETY: The kernel only reads `info`.
    unsafe {
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, info.si_signo, info) != 0 {
            libc::raise(info.si_signo);
        }
    }
}
