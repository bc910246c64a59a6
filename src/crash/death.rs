//! After a report, the process ends as it would have without us.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::settings::Settings;
use crate::arch::machine;
use crate::cause::Cause;
use crate::signals::entry::Delivery;
use crate::signals::{self, Action, FAULTS, Handler, Mask, Timer};
use crate::{Context, ThisProcess};

/// The process that a crash is ending. A child of it may still have its own.
static DYING: AtomicU32 = AtomicU32::new(0);

pub(super) fn is_dying() -> bool {
    DYING.load(Relaxed) == std::process::id()
}

/// As opposed to a request such as SIGTERM, after which a program may live on.
pub(super) fn is_crash(signal: c_int) -> bool {
    signal == libc::SIGABRT || FAULTS.contains(&signal)
}

pub(super) fn is_from_instruction(info: &libc::siginfo_t) -> bool {
    info.si_code > 0 && FAULTS.contains(&info.si_signo)
}

/// As opposed to a signal from outside.
pub(super) fn is_own_doing(info: &libc::siginfo_t) -> bool {
    // SAFETY: This only reads an integer from the union.
    let sender = unsafe { info.si_pid() } as u32;
    is_from_instruction(info) || (info.si_code == libc::SI_TKILL && sender == std::process::id())
}

/// Has a signal that came during this thread's report come again after it.
pub(super) fn postpone(delivery: &mut Delivery) {
    block_on_return(delivery, Mask::of(&[delivery.signal]));
    send_again(delivery.info());
}

/// A signal that has come during the report would otherwise go first, and could end the process in
/// another way.
pub(super) fn block_pending_on_return(delivery: &mut Delivery) {
    block_on_return(delivery, Mask::pending().without(delivery.signal));
}

fn block_on_return(delivery: &mut Delivery, signals: Mask) {
    delivery.mask().or(signals).store(&mut delivery.ucontext_mut().uc_sigmask);
}

/// Gives every signal its earlier action back. A dying process often ends by aborting, which is no news.
pub(super) fn uninstall(settings: &Settings, ours: Handler) {
    DYING.store(std::process::id(), Relaxed);
    for &(signal, _) in &settings.fatal {
        settings.earlier_action(signal).replace(ours, signal);
    }
}

/// Gives the signal its earlier action back, and has it happen again once the handler returns. The
/// earlier handler, or the core dump, then sees the very registers and `siginfo_t` that we did.
pub(super) fn step_aside(settings: &Settings, ours: Handler, delivery: &mut Delivery) {
    /// Memory errors and tag faults that are found some time after the access.
    const LATE: [(c_int, c_int); 2] = [(libc::SIGBUS, libc::BUS_MCEERR_AO), (libc::SIGSEGV, 8)];
    let (signal, info) = (delivery.signal, *delivery.info());
    let (earlier, is_forced) = (settings.earlier_action(signal), is_from_instruction(&info));
    // The first process of a PID namespace ignores each signal for which it has no handler.
    let is_first_process = std::process::id() == 1;
    let is_ignored =
        earlier.address() == libc::SIG_IGN || (is_first_process && !earlier.has_handler());
    // A handler that came after ours has called it, and has its own plans for a signal like SIGTERM.
    let is_taken_over = !is_crash(signal) && Action::of(signal).is_some_and(|now| !now.is(ours));
    let is_abort = signal == libc::SIGABRT && is_own_doing(&info);
    if is_taken_over || (is_ignored && !is_forced && !is_abort) {
        return super::threads::stop_lingering();
    }
    if is_crash(signal) {
        uninstall(settings, ours);
    }
    // The kernel does not let a program ignore a fault.
    if is_forced && !earlier.has_handler() { Action::default() } else { earlier }.set(signal);
    let will_kill = is_crash(signal) && !earlier.has_handler() && (is_forced || !is_ignored);
    if Cause::new(&info, &Context::from_signal(delivery.ucontext())).is_overflow() {
        // No signal would find room, and the kernel would then kill the process in its own way.
        block_on_return(delivery, Mask::all_but(&FAULTS));
    } else if will_kill {
        block_pending_on_return(delivery);
    }

    let code_at = |address: u64| ThisProcess::read_word(address).ok();
    let repeats_by_itself = match signal {
        _ if !is_forced => false,
        libc::SIGTRAP | libc::SIGSYS => {
            is_first_process && machine::rewind_trap(delivery.ucontext_mut(), signal, code_at)
        }
        _ => info.si_code != libc::SI_KERNEL && !LATE.contains(&(signal, info.si_code)),
    };
    if !repeats_by_itself {
        send_again(&info);
    } else if !earlier.has_handler()
        && let Ok(timer) = Timer::new(libc::CLOCK_MONOTONIC, signals::thread_id(), signal, 0)
    {
        // In case its cause has gone meanwhile, as when a truncated file has grown again.
        let _ = ManuallyDrop::new(timer).fire_every(Duration::from_millis(100));
    }
}

fn send_again(info: &libc::siginfo_t) {
    let (process, thread) = (std::process::id(), signals::thread_id());
    // SAFETY: The kernel only reads `info`.
    if unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, info.si_signo, info) }
        != 0
    {
        signals::send(thread, info.si_signo);
    }
}
