//! From a signal to a report, and on to what the signal would have done.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::error::InstallError;
use super::report::{Limits, Occasion, Request};
use super::session::{self, Turn};
use super::settings::Settings;
use super::{death, descriptors, memory, message, recovery, threads};
use crate::signals::entry::{self, Delivery, Next};
use crate::signals::{self, Action, Mask};

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// What a delivery's state holds while an earlier handler has the signal: one of these, under the
/// address of the handler that was installed then.
const NOT_REPORTED: u64 = 1;
const REPORTED: u64 = 2;
const STAGE_BITS: u32 = 2;

pub(super) fn install(settings: Settings) -> Result<(), InstallError> {
    memory::workspace()?;
    memory::install_alternate_stack()?;
    SETTINGS.set(settings).map_err(|_| InstallError::AlreadyInstalled)?;
    descriptors::prepare();
    message::prepare();
    let settings = SETTINGS.wait();
    settings.destination.claim();
    for signal in settings.fatal.iter().map(|&(signal, _)| signal).chain(settings.dump) {
        action().set(signal);
    }
    Ok(())
}

pub(super) fn limits() -> Limits {
    SETTINGS.get().map_or(Limits::DEFAULT, |settings| settings.limits)
}

fn action() -> Action {
    Action::handler(handle, Mask::all_but(&[]))
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, ucontext: *mut c_void) {
    // SAFETY: The kernel passed them, and the workspace comes with the spare stacks.
    unsafe { entry::enter(signal, info, ucontext, on_signal, false) }
}

fn on_signal(delivery: &mut Delivery) -> Next {
    let Some(settings) = SETTINGS.get() else { return Next::Return };
    let (signal, is_own_doing) = (delivery.signal, death::is_own_doing(delivery.info()));
    if delivery.state != 0 {
        after_earlier_handler(settings, delivery);
        return Next::Return;
    }
    if is_own_doing && let Some(escape) = session::escape_if_reporting("crashed") {
        return escape;
    }
    let earlier = settings.earlier_action(signal);
    let is_shared = death::is_crash(signal) && earlier.has_handler();
    let is_sequel = death::is_crash(signal) && recovery::is_sequel(delivery, earlier.has_handler());
    if is_shared && !is_sequel && recovery::is_likely(delivery, settings.earlier_handlers_go_first)
    {
        return call_earlier_handler(settings, delivery, NOT_REPORTED);
    }
    if !is_sequel && !report(settings, delivery) && !is_own_doing {
        death::postpone(delivery);
    } else if is_shared && recovery::can_be_called(&earlier, delivery) {
        if !is_sequel {
            recovery::note_report(delivery);
        }
        return call_earlier_handler(settings, delivery, REPORTED);
    } else if settings.dump != Some(signal) {
        death::step_aside(settings, handle, delivery);
    }
    Next::Return
}

/// False if this thread is in the middle of another report.
fn report(settings: &Settings, delivery: &Delivery) -> bool {
    let (info, ucontext, is_fatal) =
        (delivery.info(), delivery.ucontext(), settings.dump != Some(delivery.signal));
    let Some(turn) = Turn::wait(Some(ucontext), is_fatal) else { return false };
    if is_fatal {
        // Another thread's crash has just been reported, and should be the one to end the process.
        threads::linger();
    }
    if signals::OUR_THREADS[1].load(Relaxed) == signals::thread_id() {
        descriptors::import_programs(settings.destination.file());
    }
    if !(is_fatal && death::is_dying()) {
        turn.report(&Request {
            occasion: Occasion::Signal { info, ucontext, is_fatal },
            sink: settings.destination.sink(),
            has_all_threads: settings.has_all_threads || !is_fatal,
            limits: settings.limits,
            helper: settings.helper.as_ref(),
        });
    }
    true
}

/// Ours stays installed meanwhile, so that a crash after a recovery is reported too.
fn call_earlier_handler(settings: &Settings, delivery: &mut Delivery, stage: u64) -> Next {
    let signal = delivery.signal;
    let earlier = settings.use_earlier_action(signal);
    let installed = Action::of(signal).map_or(0, |action| action.address() as u64);
    delivery.state = installed << STAGE_BITS | stage;
    if !earlier.has_handler() {
        // Another thread has had its one use. The fault will come again.
        return Next::Return;
    }
    // Signals that have come during a report would have been too late without it.
    let late = if stage == REPORTED { Mask::pending() } else { Mask(0) };
    delivery.pass_to(&earlier, late)
}

/// A handler that does not want a signal says so by changing the signal's action.
fn after_earlier_handler(settings: &Settings, delivery: &mut Delivery) {
    let (signal, is_reported) = (delivery.signal, delivery.state & REPORTED != 0);
    let (before, now) =
        ((delivery.state >> STAGE_BITS) as usize, Action::of(signal).unwrap_or(Action::default()));
    let has_rearmed_itself = settings
        .fatal
        .iter()
        .any(|(other, earlier)| *other == signal && earlier.address() == now.address());
    if has_rearmed_itself && before == action().address() {
        settings.rearm_earlier_action(signal, action());
    }
    if now.address() != before && !has_rearmed_itself {
        if !is_reported {
            report(settings, delivery);
        }
        if !now.has_handler() {
            death::uninstall(settings, handle);
            if death::is_from_instruction(delivery.info()) && signal != libc::SIGTRAP {
                death::block_pending_on_return(delivery);
            }
        }
    } else if is_reported
        && death::is_from_instruction(delivery.info())
        && settings.earlier_action(signal).has_handler()
    {
        recovery::note_recovery();
    }
}
