//! The signal handler, and putting it in and out of service while signals are on their way.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once};
use std::time::Duration;

use super::settings::{SamplerBuilder, StartError};
use super::statistics::Totals;
use super::timers::Measure;
use super::{Callback, Sample};
use crate::Context;
use crate::signals::{self, Action};

/// Each source of signals has an account, whose number its signals carry. A perf event's is its
/// descriptor, and the timers' follow those.
pub(super) const FIRST_TIMER_ACCOUNT: usize = 1 << 15;
pub(super) const ACCOUNTS: usize = 1 << 17;

/// A thread over its measure; the reading up to which samples have been taken; and the wall time
/// before which no other may be.
type Account = [AtomicU64; 3];

pub(super) struct Shared {
    callback: Callback,
    accounts: Box<[Account]>,
    pub totals: Totals,
}

impl Shared {
    pub fn new(settings: &SamplerBuilder, callback: Callback) -> Self {
        Self {
            callback,
            accounts: bytemuck::zeroed_slice_box(ACCOUNTS),
            totals: Totals::new(settings),
        }
    }

    pub fn open_account(&self, number: usize, thread: u32, measure: Measure, spent: u64) {
        let [owner, accounted, _] = &self.accounts[number];
        accounted.store(spent, Relaxed);
        owner.store(u64::from(thread) << 32 | measure as u64, Release);
    }

    /// Weighing by the clock, not by the count of signals, makes up for any that are lost.
    fn sample(&self, number: usize, ucontext: &libc::ucontext_t) -> Option<()> {
        let [owner, accounted, resting_until] = self.accounts.get(number)?;
        let owner = Some(owner.load(Acquire)).filter(|&owner| owner != 0)?;
        let start = Measure::Wall.read(0).filter(|&now| now >= resting_until.load(Relaxed))?;
        let reading = Measure::ALL[owner as usize % Measure::ALL.len()].read(0)?;
        let weight = reading
            .checked_sub(accounted.fetch_max(reading, Relaxed))
            .filter(|&weight| weight > 0)?;

        let (context, thread_id) = (&Context::from_signal(ucontext), (owner >> 32) as u32);
        (self.callback)(&Sample { context, thread_id, weight: Duration::from_nanos(weight) });

        // However slow the callback, the thread keeps half of its time.
        let took = Measure::Wall.read(0)?.saturating_sub(start);
        resting_until.store(start + 2 * took, Relaxed);
        self.totals.samples.fetch_add(1, Relaxed);
        self.totals.sampled.fetch_add(weight, Relaxed);
        self.totals.in_handler.fetch_add(took, Relaxed);
        Some(())
    }
}

/// Held from before the handler is installed until after it is gone.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// Null once handlers may no longer use it.
static CURRENT: AtomicPtr<Service> = AtomicPtr::new(null_mut());
/// How many handlers may have loaded [`CURRENT`].
static VISITORS: AtomicUsize = AtomicUsize::new(0);

struct Service {
    shared: Arc<Shared>,
    signal: c_int,
    previous: Action,
}

extern "C" fn handle(_: c_int, info: *mut libc::siginfo_t, ucontext: *mut c_void) {
    const POLL_IN: c_int = 1;
    VISITORS.fetch_add(1, SeqCst);
    // SAFETY: The kernel passed both pointers. The service is not freed while a visitor that could
    // have loaded it is counted. A timer's value and an event's descriptor share their place.
    unsafe {
        if let Some(service) = CURRENT.load(SeqCst).as_ref()
            && matches!((*info).si_code, libc::SI_TIMER | libc::SI_SIGIO | POLL_IN)
            && !is_short_of_stack(&*ucontext.cast())
        {
            let account = (*info).si_value().sival_ptr as u32 as usize;
            signals::keeping_errno(|| service.shared.sample(account, &*ucontext.cast()));
        }
    }
    VISITORS.fetch_sub(1, Release);
}

/// Whether this has interrupted another handler on a small alternate stack, such as Rust's.
fn is_short_of_stack(ucontext: &libc::ucontext_t) -> bool {
    const NEEDED: usize = 96 << 10;
    let stack = &ucontext.uc_stack;
    let room = std::ptr::from_ref(ucontext).addr().wrapping_sub(stack.ss_sp.addr());
    room < stack.ss_size.min(NEEDED)
}

/// A child has no timers, and none of the threads that were in the handler.
extern "C" fn reset_in_child() {
    // SAFETY: The child's copy of the service is never freed.
    if let Some(service) = unsafe { CURRENT.swap(null_mut(), SeqCst).as_ref() } {
        service.previous.set(service.signal);
    }
    VISITORS.store(0, Relaxed);
    IS_TAKEN.store(false, Release);
}

/// Keeps the handler installed. Drop it only once every source of signals is gone.
pub(super) struct Installed(Arc<Service>);

impl Installed {
    pub fn new(settings: &SamplerBuilder, shared: Arc<Shared>) -> Result<Self, StartError> {
        static AT_FORK: Once = Once::new();
        // SAFETY: The function is signal-safe, as one that runs in a child must be.
        AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(reset_in_child)) });
        if IS_TAKEN.swap(true, Acquire) {
            return Err(StartError::AlreadyRunning);
        }
        let signal = settings.signal;
        let previous = Action::of(signal).ok_or(StartError::BadSignal(signal)).and_then(|action| {
            let is_free = !action.has_handler();
            (is_free || settings.may_replace_handler)
                .then_some(action)
                .ok_or(StartError::SignalInUse(signal))
        });
        let previous = previous.inspect_err(|_| IS_TAKEN.store(false, Release))?;
        let service = Arc::new(Service { shared, signal, previous });
        CURRENT.store(Arc::as_ptr(&service).cast_mut(), SeqCst);
        // Another handler might jump out of ours, which would then be counted for ever.
        Action::handler(handle, libc::SA_RESTART, signals::all_but(&signals::FAULTS)).set(signal);
        Ok(Self(service))
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // Ignoring a signal discards it wherever it is pending, which the old action might not survive.
        Action::ignore().set(self.0.signal);
        self.0.previous.set(self.0.signal);
        CURRENT.store(null_mut(), SeqCst);
        while VISITORS.load(SeqCst) != 0 {
            std::thread::sleep(Duration::from_micros(20));
        }
        IS_TAKEN.store(false, Release);
    }
}
