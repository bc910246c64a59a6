//! The stacks on which a crash is handled, and the memory for its report.

use std::cell::RefCell;
use std::ffi::c_void;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::signals::stacks::{self, GuardedMemory, NO_ALTERNATE};

const ALTERNATE_STACK: usize = 128 << 10;
/// Twice what demangling and the lists of threads and modules can take.
const REPORT_STACK: usize = 4 << 20;
const TEXT: usize = 16 << 20;

/// The report's stack, a spare alternate stack, and the report's text, in that order.
#[derive(Clone, Copy)]
pub(super) struct Workspace(usize);

/// It is mapped at the first call, with the handlers' spare stacks, and stays. Signal-safe.
pub(super) fn workspace() -> io::Result<Workspace> {
    static START: AtomicUsize = AtomicUsize::new(0);
    stacks::map_spares()?;
    let map = || GuardedMemory::new(REPORT_STACK + ALTERNATE_STACK + TEXT);
    let workspace = Workspace(GuardedMemory::once(&START, map)?);
    stacks::REPORTS_ALTERNATE.store(workspace.stack_top(), Relaxed);
    Ok(workspace)
}

impl Workspace {
    pub fn stack_top(self) -> usize {
        self.0 + REPORT_STACK
    }

    pub fn alternate_stack(self) -> libc::stack_t {
        alternate_at(self.stack_top())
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

fn alternate_at(start: usize) -> libc::stack_t {
    libc::stack_t { ss_sp: start as *mut c_void, ss_flags: 0, ss_size: ALTERNATE_STACK }
}

struct ThreadStack(Option<GuardedMemory>);

impl Drop for ThreadStack {
    fn drop(&mut self) {
        let current = stacks::alternate().ss_sp as usize;
        let is_installed = self.0.as_ref().is_some_and(|memory| memory.start == current);
        // SAFETY: No stack is involved.
        if is_installed && unsafe { stacks::set_alternate(&NO_ALTERNATE) }.is_err() {
            // A handler that is running on it has called `exit`.
            std::mem::forget(self.0.take());
        }
    }
}

/// Gives this thread a stack for signal handlers, unless it has one, so that an overflow of its
/// own can be reported. It is freed when the thread ends.
///
/// Threads that a Rust program starts have one, and those that C code starts do not: see
/// [`alternate_stack_for_each_thread!`](crate::crash::alternate_stack_for_each_thread).
/// Not signal-safe.
pub fn install_alternate_stack() -> io::Result<()> {
    thread_local! {
        static STACK: RefCell<Option<ThreadStack>> = const { RefCell::new(None) };
    }
    if stacks::alternate().ss_flags & libc::SS_DISABLE == 0 {
        return Ok(());
    }
    let memory = GuardedMemory::new(ALTERNATE_STACK)?;
    let (description, stack) = (alternate_at(memory.start), ThreadStack(Some(memory)));
    STACK.try_with(|own| own.replace(Some(stack))).map_err(io::Error::other)?;
    // SAFETY: The stack stays until the thread ends, and is taken out of use before it goes.
    unsafe { stacks::set_alternate(&description) }
}
