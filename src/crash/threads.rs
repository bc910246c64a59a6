//! Stops the other threads, and has each say where its registers are.

use std::ffi::c_int;
use std::fmt::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use arrayvec::{ArrayString, ArrayVec};

use super::descriptors;
use crate::Context;
use crate::signals::{self, timespec};

/// By default it is ignored, so one that comes late does no harm.
pub(super) const SIGNAL: c_int = libc::SIGURG;
const MAX_THREADS: usize = 1 << 14;

/// Odd while threads are being held.
static ROUND: AtomicU32 = AtomicU32::new(0);
static SHOULD_LINGER: AtomicBool = AtomicBool::new(false);
/// Each is a [`ticket`], until its thread replaces that with the address of its `ucontext_t`.
static ANSWERS: [AtomicU64; MAX_THREADS] = [const { AtomicU64::new(0) }; MAX_THREADS];

/// Not an address, and of no use to a thread that is a round behind.
fn ticket(round: u32, thread: u32) -> u64 {
    1 << 63 | u64::from(round) << 32 | u64::from(thread)
}

/// If this thread is being asked for, answers, and waits until it is let go.
pub(super) fn answer(ucontext: &libc::ucontext_t) {
    let round = ROUND.load(Acquire);
    let (ticket, address) =
        (ticket(round, signals::thread_id()), std::ptr::from_ref(ucontext) as u64);
    let Some(place) = ANSWERS.iter().find(|place| place.load(Relaxed) == ticket) else { return };
    if place.compare_exchange(ticket, address, Release, Relaxed).is_ok() {
        while ROUND.load(Acquire) == round {
            let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: The kernel only reads the word.
            unsafe { libc::syscall(libc::SYS_futex, ROUND.as_ptr(), wait, round, 0usize) };
        }
        if SHOULD_LINGER.load(Relaxed) {
            linger();
        }
    }
}

/// Gives a crash the time to end the process, before this thread can end it in some other way.
pub(super) fn linger() {
    pause(Duration::from_millis(500));
}

pub(super) fn pause(time: Duration) {
    // SAFETY: The kernel only reads the time. Unlike the C library's, this call cancels no thread.
    unsafe { libc::syscall(libc::SYS_nanosleep, &timespec(time), 0usize) };
}

/// The threads that have been asked.
pub(super) struct Others {
    ids: ArrayVec<u32, MAX_THREADS>,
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
    let mut others = Others { ids: ArrayVec::new(), gap: None, round, asked_at: Instant::now() };
    let own = signals::thread_id();
    let note = |id: u32| {
        if id != own && others.ids.try_push(id).is_err() {
            others.gap = Some("there are too many to list");
        }
    };
    if is_wanted && crate::sys::threads::list(c"/proc/self/task", note).is_err() {
        others.gap = Some("/proc/self/task cannot be read");
    }
    ANSWERS
        .iter()
        .zip(&others.ids)
        .for_each(|(place, &id)| place.store(ticket(round, id), Relaxed));
    ROUND.store(round, Release);
    others.ids.iter().for_each(|&id| _ = send(id, SIGNAL));
    others
}

/// False if the thread has ended.
fn send(thread: u32, signal: c_int) -> bool {
    // SAFETY: No memory is involved.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, signal) == 0 }
}

impl Others {
    /// Each thread's reply, for which this waits until `limit` after they were asked.
    pub fn replies(&self, limit: Duration) -> impl Iterator<Item = (u32, Reply)> {
        let reply = move |id: u32, place: &AtomicU64| loop {
            let answer = place.load(Acquire);
            if ROUND.load(Relaxed) != self.round {
                return Reply::Silent;
            } else if answer != ticket(self.round, id) {
                // SAFETY: The thread stays in the handler that has this context until the round ends.
                return Reply::Registers(Context::from_signal(unsafe { &*(answer as *const _) }));
            } else if !send(id, 0) {
                return Reply::Ended;
            } else if self.asked_at.elapsed() > limit {
                return Reply::Silent;
            }
            pause(Duration::from_micros(200));
        };
        self.ids.iter().zip(&ANSWERS).map(move |(&id, place)| (id, reply(id, place)))
    }

    pub fn release(&self, should_linger: bool) {
        SHOULD_LINGER.store(should_linger, Relaxed);
        ROUND.store(self.round.wrapping_add(1), Release);
        let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: The kernel does not touch the word.
        unsafe { libc::syscall(libc::SYS_futex, ROUND.as_ptr(), wake, c_int::MAX) };
    }
}

/// Padded with zeros, and empty if it cannot be had.
pub(super) fn name_of(thread: u32) -> [u8; 16] {
    let (mut path, mut name) = (ArrayString::<48>::new(), [0; 16]);
    let _ = write!(path, "/proc/self/task/{thread}/comm\0");
    let path = std::ffi::CStr::from_bytes_until_nul(path.as_bytes()).unwrap_or_default();
    let len = descriptors::read_start(path, &mut name).unwrap_or(0);
    // It ends with a newline.
    name[len.saturating_sub(1)] = 0;
    name
}
