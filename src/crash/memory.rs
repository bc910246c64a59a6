//! The stacks on which a crash is handled, and the memory for its report.

use std::cell::RefCell;
use std::ffi::c_void;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// As large as any page.
const GUARD: usize = 64 << 10;
const ALTERNATE_STACK: usize = 128 << 10;
/// Twice what demangling and the lists of threads and modules can take.
const REPORT_STACK: usize = 4 << 20;
const TEXT: usize = 16 << 20;

/// Memory that is touched only as it is used, above a guard.
struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        // SAFETY: A new mapping disturbs nothing, and the guard is part of it.
        unsafe {
            let guard = libc::mmap(
                null_mut(),
                GUARD + len,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            );
            if guard == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::mprotect(guard, GUARD, libc::PROT_NONE);
            Ok(Self { start: guard as usize + GUARD, len })
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours.
        unsafe { libc::munmap((self.start - GUARD) as *mut c_void, GUARD + self.len) };
    }
}

/// The report's stack, a spare alternate stack, and the report's text, in that order.
#[derive(Clone, Copy)]
pub(super) struct Workspace(usize);

/// It is mapped at the first call, and stays. Signal-safe.
pub(super) fn workspace() -> io::Result<Workspace> {
    static START: AtomicUsize = AtomicUsize::new(0);
    if START.load(Relaxed) == 0 {
        let mapping = Mapping::new(REPORT_STACK + ALTERNATE_STACK + TEXT)?;
        if START.compare_exchange(0, mapping.start, Relaxed, Relaxed).is_ok() {
            std::mem::forget(mapping);
        }
    }
    Ok(Workspace(START.load(Relaxed)))
}

impl Workspace {
    pub fn stack_top(self) -> usize {
        self.0 + REPORT_STACK
    }

    pub fn spare_stack(self) -> libc::stack_t {
        alternate(self.stack_top())
    }

    /// # Safety
    ///
    /// Nothing else may use the text while the result lives.
    pub unsafe fn text<'a>(self) -> &'a mut [u8] {
        // SAFETY: It is mapped for good, and the caller vouches for the rest.
        unsafe {
            std::slice::from_raw_parts_mut((self.stack_top() + ALTERNATE_STACK) as *mut u8, TEXT)
        }
    }
}

fn alternate(start: usize) -> libc::stack_t {
    libc::stack_t { ss_sp: start as *mut c_void, ss_flags: 0, ss_size: ALTERNATE_STACK }
}

fn current_alternate() -> libc::stack_t {
    let mut current = alternate(0);
    // SAFETY: It writes only to `current`.
    unsafe { libc::sigaltstack(null(), &mut current) };
    current
}

/// `stack` must be the workspace's spare one.
pub(super) fn with_alternate_stack(stack: libc::stack_t, body: impl FnOnce()) {
    let old = current_alternate();
    // SAFETY: Both stacks are this thread's to use.
    unsafe {
        libc::sigaltstack(&stack, null_mut());
        body();
        libc::sigaltstack(&old, null_mut());
    }
}

struct ThreadStack(Mapping);

impl Drop for ThreadStack {
    fn drop(&mut self) {
        let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..alternate(0) };
        if current_alternate().ss_sp as usize == self.0.start {
            // SAFETY: No memory is involved.
            unsafe { libc::sigaltstack(&none, null_mut()) };
        }
    }
}

/// Gives this thread a stack for signal handlers, unless it has one, so that an overflow of its
/// own can be reported. It is freed when the thread ends.
///
/// Threads that a Rust program starts have one, and those that C code starts do not.
/// Not signal-safe.
pub fn install_alternate_stack() -> io::Result<()> {
    thread_local! {
        static STACK: RefCell<Option<ThreadStack>> = const { RefCell::new(None) };
    }
    if current_alternate().ss_flags & libc::SS_DISABLE == 0 {
        return Ok(());
    }
    let stack = ThreadStack(Mapping::new(ALTERNATE_STACK)?);
    let description = alternate(stack.0.start);
    STACK.try_with(|own| own.replace(Some(stack))).map_err(io::Error::other)?;
    // SAFETY: The stack stays until the thread ends, and is taken out of use before it goes.
    crate::signals::check(unsafe { libc::sigaltstack(&description, null_mut()) }).map(drop)
}
