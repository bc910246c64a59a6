//! The signal handler, and putting it in and out of service while signals are on their way.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Once};
use std::time::Duration;

use super::accounts::Accounts;
use super::settings::{SamplerBuilder, StartError};
use crate::signals::entry::{self, Delivery, Next};
use crate::signals::{Action, FAULTS, Mask, stacks};

/// The signals that a perf event may send. The kernel drops a timer's pending signal at `execve`,
/// but not an event's, so that must be one which the new program ignores by default.
const HARMLESS: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];

/// Held from before the handler is installed until after it is gone.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// Null once handlers may no longer use it.
static CURRENT: AtomicPtr<Service> = AtomicPtr::new(null_mut());
/// How many handlers may have loaded [`CURRENT`].
static VISITORS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Service {
    pub accounts: Accounts,
    /// That of the timers.
    signal: c_int,
    previous: Action,
    /// Those of [`HARMLESS`] that may be used, and whether each was being ignored by choice.
    for_events: Vec<(c_int, AtomicBool)>,
}

fn action() -> Action {
    // Another handler might jump out of ours, which would then be counted for ever.
    Action::handler(handle, Mask::all_but(&FAULTS))
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, ucontext: *mut c_void) {
    // SAFETY: The kernel passed them, and `Installed::new` has mapped the stacks.
    unsafe { entry::enter(signal, info, ucontext, on_signal, true) }
}

fn on_signal(delivery: &mut Delivery) -> Next {
    const POLL_IN: c_int = 1;
    VISITORS.fetch_add(1, SeqCst);
    // SAFETY: The service is not freed while a visitor that could have loaded it is counted.
    if let Some(service) = unsafe { CURRENT.load(SeqCst).as_ref() }
        && matches!(delivery.info().si_code, libc::SI_TIMER | libc::SI_SIGIO | POLL_IN)
        // Blocking the timers' signal turns off the events' samples too.
        && (delivery.signal == service.signal || !delivery.mask().contains(service.signal))
    {
        // SAFETY: This only reads an integer. A timer's value and an event's descriptor share their place.
        let account = unsafe { delivery.info().si_value() }.sival_ptr as u32 as usize;
        service.accounts.sample(account, delivery.ucontext());
    }
    VISITORS.fetch_sub(1, Release);
    Next::Return
}

/// A child has no timers, and none of the threads that were in the handler.
extern "C" fn reset_in_child() {
    // SAFETY: The child's copy of the service is never freed.
    if let Some(service) = unsafe { CURRENT.swap(null_mut(), SeqCst).as_ref() } {
        service.restore_actions();
    }
    VISITORS.store(0, Relaxed);
    IS_TAKEN.store(false, Release);
}

impl Service {
    /// A signal for perf events that has our handler, and had none of the program's. It is the
    /// `current` one unless the program has taken that since.
    pub fn signal_for_events(&self, current: Option<c_int>) -> Option<c_int> {
        if current.and_then(Action::of).is_some_and(|action| action.is(handle)) {
            return current;
        }
        for (signal, was_ignored) in &self.for_events {
            let found = Action::of(*signal)?;
            if found.is(handle) {
                return Some(*signal);
            } else if !found.has_handler() {
                was_ignored.store(found.address() == libc::SIG_IGN, Relaxed);
                let replaced = action().set(*signal);
                if !replaced.has_handler() {
                    return Some(*signal);
                }
                // The program has installed one at that very moment.
                replaced.set(*signal);
            }
        }
        None
    }

    fn restore_actions(&self) {
        let restore = |signal: c_int, previous: Action| {
            if Action::of(signal).is_some_and(|action| action.is(handle)) {
                // Ignoring a signal discards it wherever it is pending, which the old action might not survive.
                Action::ignore().set(signal);
                previous.set(signal);
            }
        };
        restore(self.signal, self.previous);
        for (signal, was_ignored) in &self.for_events {
            restore(
                *signal,
                if was_ignored.load(Relaxed) { Action::ignore() } else { Action::default() },
            );
        }
    }
}

/// Keeps the handler installed. Drop it only once every source of signals is gone.
pub(super) struct Installed(pub Arc<Service>);

impl Installed {
    pub fn new(settings: &SamplerBuilder, accounts: Accounts) -> Result<Self, StartError> {
        static AT_FORK: Once = Once::new();
        // SAFETY: The function is signal-safe, as one that runs in a child must be.
        AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(reset_in_child)) });
        stacks::map_spares()
            .map_err(|error| StartError::system("map the handler's stacks", &error))?;
        if IS_TAKEN.swap(true, Acquire) {
            return Err(StartError::AlreadyRunning);
        }
        let signal = settings.timer_signal();
        let previous = match Action::of(signal) {
            None => Err(StartError::BadSignal(signal)),
            Some(action) if action.has_handler() && !settings.may_replace_handler => {
                Err(StartError::SignalInUse(signal))
            }
            Some(action) => Ok(action),
        };
        let previous = previous.inspect_err(|_| IS_TAKEN.store(false, Release))?;
        // A program that blocks one is likely to take it with `sigwait`.
        let blocked = Mask(0).block();
        let may_use = |other: &c_int| {
            settings.signal.map_or(!blocked.contains(*other), |chosen| chosen == *other)
        };
        let for_events = HARMLESS
            .into_iter()
            .filter(may_use)
            .map(|other| (other, AtomicBool::new(false)))
            .collect();
        let service = Arc::new(Service { accounts, signal, previous, for_events });
        CURRENT.store(Arc::as_ptr(&service).cast_mut(), SeqCst);
        action().set(signal);
        Ok(Self(service))
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        self.0.restore_actions();
        CURRENT.store(null_mut(), SeqCst);
        while VISITORS.load(SeqCst) != 0 {
            std::thread::sleep(Duration::from_micros(20));
        }
        IS_TAKEN.store(false, Release);
    }
}
