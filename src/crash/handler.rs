//! From a signal to a report, and on to what the signal would have done.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::report::{Limits, Occasion, Request};
use super::session::{self, Turn};
use super::settings::{InstallError, Settings};
use super::{descriptors, memory, threads};
use crate::signals::{self, Action};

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
    let (info, ucontext) = unsafe { (&*info, &*ucontext.cast()) };
    let is_fatal = settings.dump != Some(signal);
    signals::keeping_errno(|| {
        if is_fatal {
            session::abandon_if_reporting("crashed");
        }
        let turn = Turn::wait(Some(ucontext));
        if HAS_CRASHED.load(Relaxed) == std::process::id() && is_fatal {
            threads::linger();
        } else if let Some(turn) = &turn {
            turn.report(&Request {
                occasion: Occasion::Signal { info, ucontext, is_fatal },
                sink: settings.destination.sink(),
                has_all_threads: settings.has_all_threads || !is_fatal,
                limits: settings.limits,
                helper: settings.helper.as_ref(),
            });
        }
        if is_fatal {
            HAS_CRASHED.store(std::process::id(), Relaxed);
            step_aside(settings, signal, info);
        }
    });
}

/// Gives every signal its old action back, and has this one happen again once the handler returns.
/// The old handler, or the core dump, then sees the very registers and `siginfo_t` that we did.
fn step_aside(settings: &Settings, signal: c_int, info: &libc::siginfo_t) {
    let is_from_instruction = info.si_code > 0 && signals::FAULTS.contains(&signal);
    for (other, previous) in &settings.fatal {
        // The kernel does not let a program ignore such a signal.
        let is_forced = *other == signal && is_from_instruction && !previous.has_handler();
        if is_forced { Action::default().set(*other) } else { previous.set(*other) }
    }
    /// Memory errors and tag faults that are found some time after the access.
    const LATE: [(c_int, c_int); 2] = [(libc::SIGBUS, libc::BUS_MCEERR_AO), (libc::SIGSEGV, 8)];
    let repeats_by_itself = is_from_instruction
        && !matches!(signal, libc::SIGTRAP | libc::SIGSYS)
        && info.si_code != libc::SI_KERNEL
        && !LATE.contains(&(signal, info.si_code));
    if !repeats_by_itself {
        let (process, thread) = (std::process::id(), signals::thread_id());
        // SAFETY: The kernel only reads `info`.
        unsafe {
            if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, info) != 0 {
                libc::raise(signal);
            }
        }
    }
}
