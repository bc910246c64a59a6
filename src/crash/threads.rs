//! Stops the other threads, and has each say where its registers are.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use crate::Context;
use crate::signals::entry::{self, Next};
use crate::signals::{self, timespec};
use crate::sys::threads::OwnThread;

/// By default it is ignored, so one that comes late does no harm.
pub(super) const SIGNAL: c_int = libc::SIGURG;
const MAX_THREADS: usize = 1 << 14;
/// The time that a crash has to end the process, before another thread can end it in some other way.
const LINGER: Duration = Duration::from_millis(500);

/// Odd while threads are being held.
static ROUND: AtomicU32 = AtomicU32::new(0);
/// On the monotonic clock, in nanoseconds.
static LINGER_UNTIL: AtomicU64 = AtomicU64::new(0);
/// Each is a [`ticket`], until its thread replaces that with the address of its `ucontext_t`.
static ANSWERS: [AtomicU64; MAX_THREADS] = [const { AtomicU64::new(0) }; MAX_THREADS];

/// Not an address, and of no use to a thread that is a round behind.
fn ticket(round: u32, thread: u32) -> u64 {
    1 << 63 | u64::from(round) << 32 | u64::from(thread)
}

/// If this thread is being asked for, answers, and returns the round. It must then [`hold`].
pub(super) fn answer(ucontext: &libc::ucontext_t) -> Option<u32> {
    let round = ROUND.load(Acquire);
    let (ticket, address) =
        (ticket(round, signals::thread_id()), std::ptr::from_ref(ucontext) as u64);
    let place = ANSWERS.iter().find(|place| place.load(Relaxed) == ticket)?;
    place.compare_exchange(ticket, address, Release, Relaxed).ok().and(Some(round))
}

/// What a thread that has answered in this `round` does next.
pub(super) fn hold(round: u32) -> Next {
    let now = ROUND.load(Acquire);
    if now == round || (now.is_multiple_of(2) && are_lingering()) {
        Next::Wait(&ROUND, now)
    } else {
        Next::Return
    }
}

fn now() -> u64 {
    signals::now(libc::CLOCK_MONOTONIC).unwrap_or(u64::MAX)
}

/// Whether a crash has just been reported.
pub(super) fn are_lingering() -> bool {
    now() < LINGER_UNTIL.load(Relaxed)
}

pub(super) fn linger() {
    while are_lingering() {
        entry::wait(&ROUND, ROUND.load(Relaxed));
    }
}

/// The process has survived.
pub(super) fn stop_lingering() {
    LINGER_UNTIL.store(0, Relaxed);
    entry::wake(&ROUND);
}

pub(super) fn pause(time: Duration) {
    // SAFETY: The kernel only reads the time. Unlike the C library's, this call cancels no thread.
    unsafe { libc::syscall(libc::SYS_nanosleep, &timespec(time), 0usize) };
}

/// The threads that have been asked.
pub(super) struct Others {
    threads: ArrayVec<OwnThread, MAX_THREADS>,
    /// Why there may be more.
    pub gap: Option<&'static str>,
    round: u32,
    asked_at: Instant,
}

#[allow(clippy::large_enum_variant, reason = "a box would allocate")]
pub(super) enum Reply {
    Registers(Context),
    Ended,
    Silent,
}

/// Only the thread whose turn it is may call this.
pub(super) fn stop(is_wanted: bool) -> Others {
    // After a fork, the round may be one that its owner will never end.
    let round = ROUND.load(Relaxed).wrapping_add(2) | 1;
    let mut others =
        Others { threads: ArrayVec::new(), gap: None, round, asked_at: Instant::now() };
    let own = signals::thread_id();
    let note = |thread: OwnThread| {
        let is_ours = signals::OUR_THREADS.iter().any(|id| id.load(Relaxed) == thread.id);
        if thread.id != own && !is_ours && others.threads.try_push(thread).is_err() {
            others.gap = Some("there are too many to list");
        }
    };
    if is_wanted && OwnThread::list(note).is_err() {
        others.gap = Some("/proc/self/task cannot be read");
    }
    for (place, thread) in ANSWERS.iter().zip(&others.threads) {
        place.store(ticket(round, thread.id), Relaxed);
    }
    ROUND.store(round, Release);
    for thread in &others.threads {
        signals::send(thread.id, SIGNAL);
    }
    others
}

impl Others {
    /// Each thread's reply, for which this waits until `limit` after they were asked.
    pub fn replies(&self, limit: Duration) -> impl Iterator<Item = (OwnThread, Reply)> {
        let reply = move |thread: OwnThread, place: &AtomicU64| loop {
            let answer = place.load(Acquire);
            if ROUND.load(Relaxed) != self.round {
                return Reply::Silent;
            } else if answer != ticket(self.round, thread.id) {
                // SAFETY: The thread stays in the handler that has this context until the round ends.
                return Reply::Registers(Context::from_signal(unsafe { &*(answer as *const _) }));
            } else if !signals::send(thread.id, 0)
                || (thread.id == std::process::id() && thread.is_zombie())
            {
                return Reply::Ended;
            } else if self.asked_at.elapsed() > limit {
                return Reply::Silent;
            }
            pause(Duration::from_micros(200));
        };
        self.threads
            .iter()
            .zip(&ANSWERS)
            .map(move |(&thread, place)| (thread, reply(thread, place)))
    }

    pub fn release(&self, should_linger: bool) {
        if should_linger {
            LINGER_UNTIL.store(now().saturating_add(LINGER.as_nanos() as u64), Relaxed);
        }
        ROUND.store(self.round.wrapping_add(1), Release);
        entry::wake(&ROUND);
    }
}
