//! Actions, masks and timers, for the profiler and the crash handler. All of it is signal-safe.
#![allow(dead_code, reason = "each of the two features uses only some")]

pub(crate) mod entry;
pub(crate) mod stacks;

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use crate::arch::machine;
pub(crate) use crate::sys::thread_id;

/// The signals that an instruction can raise. Blocking one only makes it fatal.
pub(crate) const FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// The profiler's two threads, or zeros. They take no signal but their own faults. The second has a
/// table of descriptors of its own.
pub(crate) static OUR_THREADS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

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

    /// It runs on the alternate stack if there is one, which Go requires of every handler.
    pub fn handler(handler: Handler, mask: Mask) -> Self {
        let (sa_sigaction, sa_flags) =
            (handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART);
        let mut action = libc::sigaction { sa_sigaction, sa_flags, ..Self::default().0 };
        mask.store(&mut action.sa_mask);
        Self(action)
    }

    /// `None` if there is no such signal, or the C library keeps it for itself.
    pub fn of(signal: c_int) -> Option<Self> {
        let mut action = Self::default();
        // SAFETY: It writes only to `action`.
        (unsafe { libc::sigaction(signal, null(), &mut action.0) } == 0).then_some(action)
    }

    /// Returns the action that it replaces.
    pub fn set(&self, signal: c_int) -> Self {
        let mut old = Self::default();
        // SAFETY: A handler in it has the signature that its flags say, or was the program's own.
        unsafe { libc::sigaction(signal, &self.0, &mut old.0) };
        old
    }

    /// Takes the place of `ours`, unless the program has installed another handler since.
    pub fn replace(&self, ours: Handler, signal: c_int) {
        if Self::of(signal).is_some_and(|action| action.is(ours)) {
            self.set(signal);
        }
    }

    /// That of its handler, or `SIG_DFL` or `SIG_IGN`.
    pub fn address(&self) -> usize {
        self.0.sa_sigaction
    }

    pub fn is(&self, handler: Handler) -> bool {
        self.address() == handler as usize
    }

    pub fn has_handler(&self) -> bool {
        !matches!(self.address(), libc::SIG_DFL | libc::SIG_IGN)
    }

    pub fn has_flag(&self, flag: c_int) -> bool {
        self.0.sa_flags & flag != 0
    }

    /// What the kernel adds to the mask while its handler runs for `signal`.
    pub fn blocks(&self, signal: c_int) -> Mask {
        let own = if self.has_flag(libc::SA_NODEFER) { Mask(0) } else { Mask::of(&[signal]) };
        Mask::from_set(&self.0.sa_mask).or(own)
    }
}

/// A set of signals, as the kernel has it.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Mask(pub u64);

impl Mask {
    pub const fn of(mut signals: &[c_int]) -> Self {
        let mut bits = 0;
        while let [first, rest @ ..] = signals {
            (bits, signals) = (bits | 1 << (*first - 1), rest);
        }
        Self(bits)
    }

    /// Also leaves out the C library's own, without which `setuid` would hang.
    pub fn all_but(signals: &[c_int]) -> Self {
        let reserved = (1 << (libc::SIGRTMIN() - 1)) - (1 << 31);
        Self(!(Self::of(signals).0 | reserved))
    }

    pub fn from_set(set: &libc::sigset_t) -> Self {
        // SAFETY: A set begins with this word.
        Self(unsafe { std::ptr::from_ref(set).cast::<u64>().read() })
    }

    /// Writes only the word that the kernel has. In a `ucontext_t`, other things follow that.
    pub fn store(self, set: &mut libc::sigset_t) {
        // SAFETY: A set begins with this word.
        unsafe { std::ptr::from_mut(set).cast::<u64>().write(self.0) };
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The signals that wait for this thread to unblock them.
    pub fn pending() -> Self {
        let mut pending = Self(0);
        // SAFETY: The kernel writes one word.
        unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, size_of::<Self>()) };
        pending
    }

    pub fn without(self, signal: c_int) -> Self {
        Self(self.0 & !Self::of(&[signal]).0)
    }

    pub fn contains(self, signal: c_int) -> bool {
        self.0 & Self::of(&[signal]).0 != 0
    }

    /// Makes it this thread's, and returns the old one.
    #[inline(always)]
    pub fn set(self) -> Self {
        self.apply(libc::SIG_SETMASK)
    }

    /// Adds it to this thread's, and returns the old one.
    #[inline(always)]
    pub fn block(self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    #[inline(always)]
    fn apply(mut self, how: c_int) -> Self {
        let word = &raw mut self.0 as u64;
        // SAFETY: The kernel reads the word, and then writes it.
        unsafe { machine::syscall(libc::SYS_rt_sigprocmask, [how as u64, word, word, 8, 0, 0]) };
        self
    }

    /// Runs `body` with it as this thread's.
    pub fn during<T>(self, body: impl FnOnce() -> T) -> T {
        let old = self.set();
        let result = body();
        old.set();
        result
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

/// False if the thread has ended.
pub(crate) fn send(thread: u32, signal: c_int) -> bool {
    // SAFETY: No memory is involved.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, signal) == 0 }
}

/// Has `descriptor` raise this signal for its I/O, or with `None` only says which it does.
pub(crate) fn io_signal(descriptor: c_int, signal: Option<c_int>) -> io::Result<i64> {
    const F_SETSIG: c_int = 10;
    const F_GETSIG: c_int = 11;
    let command = if signal.is_some() { F_SETSIG } else { F_GETSIG };
    // SAFETY: No memory is involved.
    check(unsafe { libc::fcntl(descriptor, command, signal.unwrap_or(0)) })
}

pub(crate) fn keeping_errno<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: errno is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let result = body();
        *libc::__errno_location() = errno;
        result
    }
}

pub(crate) fn check(status: impl Into<i64>) -> io::Result<i64> {
    let status = status.into();
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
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
