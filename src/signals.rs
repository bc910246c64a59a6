//! Actions, masks and timers, for the profiler and the crash handler. All of it is signal-safe.
#![allow(dead_code, reason = "each of the two features uses only some")]

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{null, null_mut};
use std::time::Duration;

pub(crate) use crate::sys::thread_id;

/// The signals that an instruction can raise. Blocking one only makes it fatal.
pub(crate) const FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What a signal does.
#[derive(Clone, Copy)]
pub(crate) struct Action(libc::sigaction);

impl Action {
    pub fn default() -> Self {
        // SAFETY: Zeros are the default action.
        Self(unsafe { std::mem::zeroed() })
    }

    pub fn ignore() -> Self {
        Self(libc::sigaction { sa_sigaction: libc::SIG_IGN, ..Self::default().0 })
    }

    pub fn handler(handler: Handler, flags: c_int, sa_mask: libc::sigset_t) -> Self {
        let (sa_sigaction, sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
        Self(libc::sigaction { sa_sigaction, sa_flags, sa_mask, ..Self::default().0 })
    }

    /// `None` if there is no such signal, or the C library keeps it for itself.
    pub fn of(signal: c_int) -> Option<Self> {
        let mut action = Self::default();
        // SAFETY: It writes only to `action`.
        (unsafe { libc::sigaction(signal, null(), &mut action.0) } == 0).then_some(action)
    }

    pub fn set(&self, signal: c_int) {
        // SAFETY: A handler in it has the signature that its flags say, or was the program's own.
        unsafe { libc::sigaction(signal, &self.0, null_mut()) };
    }

    pub fn is(&self, handler: Handler) -> bool {
        self.0.sa_sigaction == handler as usize
    }

    pub fn has_handler(&self) -> bool {
        !matches!(self.0.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
    }
}

/// Sets whether `pthread_cancel` can end this thread, and returns what was set before.
pub(crate) fn allow_cancellation(is_allowed: bool) -> bool {
    unsafe extern "C" {
        fn pthread_setcancelstate(is_disabled: c_int, was_disabled: *mut c_int) -> c_int;
    }
    let mut was_disabled = 0;
    // SAFETY: It writes only to that, and takes no lock.
    unsafe { pthread_setcancelstate((!is_allowed).into(), &mut was_disabled) };
    was_disabled == 0
}

pub(crate) fn all_but(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: Zeros are a valid set, and the calls touch only that.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        signals.iter().for_each(|&signal| _ = libc::sigdelset(&mut set, signal));
        set
    }
}

/// Returns the old one.
pub(crate) fn set_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut old = *mask;
    // SAFETY: It writes only to `old`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut old) };
    old
}

pub(crate) fn with_mask<T>(mask: &libc::sigset_t, body: impl FnOnce() -> T) -> T {
    let old = set_mask(mask);
    let result = body();
    set_mask(&old);
    result
}

pub(crate) fn keeping_errno<T>(body: impl FnOnce() -> T) {
    // SAFETY: errno is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        body();
        *libc::__errno_location() = errno;
    }
}

pub(crate) fn check(status: impl Into<i64>) -> io::Result<i64> {
    Some(status.into()).filter(|&status| status >= 0).ok_or_else(io::Error::last_os_error)
}

/// Of the calling thread, padded with zeros.
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: The kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub(crate) fn descriptor_limits() -> libc::rlimit {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: It writes only to `limits`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limits) };
    limits
}

/// In nanoseconds.
pub(crate) fn now(clock: libc::clockid_t) -> Option<u64> {
    let mut time = timespec(Duration::ZERO);
    // SAFETY: It writes only to `time`.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub(crate) fn timespec(time: Duration) -> libc::timespec {
    let tv_sec = time.as_secs().try_into().unwrap_or(i64::MAX);
    libc::timespec { tv_sec, tv_nsec: time.subsec_nanos().into() }
}

/// Sends one thread a signal. On CPU time it fires only at the kernel's tick, however short its
/// period. These are raw system calls, since older C libraries allocate for a timer.
pub(crate) struct Timer(c_int);

impl Timer {
    /// Its signals will carry `value`.
    pub fn new(
        clock: libc::clockid_t,
        thread: u32,
        signal: c_int,
        value: usize,
    ) -> io::Result<Self> {
        // SAFETY: Zeros are a valid `sigevent`, and the call gets only pointers to locals.
        unsafe {
            let (mut event, mut id): (libc::sigevent, c_int) = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = thread as c_int;
            event.sigev_value.sival_ptr = value as *mut c_void;
            check(libc::syscall(libc::SYS_timer_create, clock, &raw mut event, &raw mut id))?;
            Ok(Self(id))
        }
    }

    /// From now on. A period of zero stops it.
    pub fn fire_every(&self, period: Duration) -> io::Result<()> {
        let times = libc::itimerspec { it_interval: timespec(period), it_value: timespec(period) };
        // SAFETY: The timer is ours, and the kernel only reads `times`.
        check(unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, &times, 0usize) })
            .map(drop)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: The timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
