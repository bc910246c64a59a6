//! Stacks of our own. A signal may arrive on a goroutine, a fiber or a minimal alternate stack.

use std::ffi::c_void;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// As large as any page.
const GUARD: usize = 64 << 10;
const SPARE_SIZE: usize = 256 << 10;

/// Memory that is touched only as it is used, above a guard.
pub(crate) struct GuardedMemory {
    pub start: usize,
    len: usize,
}

impl GuardedMemory {
    pub fn new(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        // SAFETY: A new mapping disturbs nothing.
        let guard = unsafe {
            libc::mmap(null_mut(), GUARD + len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        };
        if guard == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let memory = Self { start: guard as usize + GUARD, len };
        memory.guard_under(0);
        Ok(memory)
    }

    fn guard_under(&self, offset: usize) {
        // SAFETY: That is part of the mapping, and not yet in use.
        unsafe {
            libc::mprotect((self.start + offset - GUARD) as *mut c_void, GUARD, libc::PROT_NONE)
        };
    }

    /// Maps memory for good, unless `start` already has the address of some.
    pub fn once(start: &AtomicUsize, map: impl FnOnce() -> io::Result<Self>) -> io::Result<usize> {
        if start.load(Acquire) == 0 {
            let memory = map()?;
            if start.compare_exchange(0, memory.start, Release, Relaxed).is_ok() {
                std::mem::forget(memory);
            }
        }
        Ok(start.load(Acquire))
    }
}

impl Drop for GuardedMemory {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours.
        unsafe { libc::munmap((self.start - GUARD) as *mut c_void, GUARD + self.len) };
    }
}

static SPARES: AtomicUsize = AtomicUsize::new(0);
/// A bit for each spare stack that a handler is on.
static IN_USE: AtomicU32 = AtomicU32::new(0);

/// The start of the alternate stack of a thread that writes a report. Its handlers need no spare,
/// since threads that wait for the report may have them all.
pub(crate) static REPORTS_ALTERNATE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Call this before installing a handler that needs a [`Spare`].
pub(crate) fn map_spares() -> io::Result<()> {
    let map = || {
        let memory = GuardedMemory::new(u32::BITS as usize * (SPARE_SIZE + GUARD) - GUARD)?;
        (1..u32::BITS as usize)
            .for_each(|number| memory.guard_under(number * (SPARE_SIZE + GUARD)));
        Ok(memory)
    };
    GuardedMemory::once(&SPARES, map).map(drop)
}

/// One of the stacks that all our handlers share.
pub(super) struct Spare(u32);

impl Spare {
    #[inline(always)]
    pub fn take() -> Option<Self> {
        loop {
            let number = IN_USE.load(Relaxed).trailing_ones();
            if number == u32::BITS {
                return None;
            } else if IN_USE.fetch_or(1 << number, Acquire) >> number & 1 == 0 {
                return Some(Self(number));
            }
        }
    }

    #[inline(always)]
    pub fn top(&self) -> usize {
        SPARES.load(Relaxed) + self.0 as usize * (SPARE_SIZE + GUARD) + SPARE_SIZE
    }
}

impl Drop for Spare {
    #[inline(always)]
    fn drop(&mut self) {
        IN_USE.fetch_and(!(1 << self.0), Release);
    }
}

pub(crate) const NO_ALTERNATE: libc::stack_t =
    libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

/// This thread's alternate stack.
pub(crate) fn alternate() -> libc::stack_t {
    let mut current = NO_ALTERNATE;
    // SAFETY: It writes only to `current`.
    unsafe { libc::sigaltstack(null(), &mut current) };
    current
}

/// # Safety
///
/// Nothing else may use the `stack` for as long as it is this thread's.
pub(crate) unsafe fn set_alternate(stack: &libc::stack_t) -> io::Result<()> {
    // SAFETY: The caller vouches for it.
    super::check(unsafe { libc::sigaltstack(stack, null_mut()) }).map(drop)
}

/// For a thread that has left its alternate stack with frames still on it. The kernel takes such a
/// stack to be free, so a second signal would overwrite the first.
///
/// # Safety
///
/// As for [`set_alternate`], while `body` runs.
pub(crate) unsafe fn with_alternate<T>(stack: &libc::stack_t, body: impl FnOnce() -> T) -> T {
    let old = alternate();
    // SAFETY: The caller vouches for one stack, and the other was this thread's.
    unsafe {
        let _ = set_alternate(stack);
        let result = body();
        let _ = set_alternate(&old);
        result
    }
}
