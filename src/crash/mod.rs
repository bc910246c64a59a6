//! A dying process prints its own stacks.
//!
//! ```
//! unwind_cursor::crash::install()?;
//! # Ok::<(), unwind_cursor::crash::InstallError>(())
//! ```
//!
//! The handler neither allocates nor locks. Afterwards, the signal does what it would have done
//! without it. `docs/crashes.md` shows a report.

mod builder;
#[allow(unsafe_code)]
mod death;
#[allow(unsafe_code)]
mod descriptors;
mod error;
#[allow(unsafe_code)]
mod handler;
#[allow(unsafe_code)]
mod helper;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod message;
#[allow(unsafe_code)]
mod new_threads;
mod output;
#[allow(unsafe_code)]
mod recovery;
mod report;
#[allow(unsafe_code)]
mod session;
mod settings;
mod stack;
#[allow(unsafe_code)]
mod threads;

use std::os::fd::{AsRawFd, BorrowedFd};

pub use builder::Builder;
pub use error::InstallError;
pub use memory::install_alternate_stack;
#[cfg(feature = "symbolize")]
pub(crate) use message::note_panic;
#[doc(hidden)]
pub use new_threads::{__create_thread, __create_thread_with};

#[doc(inline)]
pub use crate::__alternate_stack_for_each_thread as alternate_stack_for_each_thread;

use crate::{Context, getcontext};
use output::Sink;
use report::{Occasion, Request};

/// Reports SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT and SIGTRAP to standard error. Not signal-safe.
pub fn install() -> Result<(), InstallError> {
    builder().install()
}

/// Like [`install`], with further settings. Not signal-safe.
pub fn builder() -> Builder {
    Builder::new()
}

/// Writes a report with the stack of each thread, and returns. It needs no [`install`].
/// Signal-safe.
#[inline(never)]
pub fn print_all_stacks(out: BorrowedFd<'_>) {
    print(&getcontext(), 1, true, out);
}

/// Writes a report with the one stack that begins at `context`, and returns. It needs no
/// [`install`]. Signal-safe.
pub fn print_stack(context: &Context, out: BorrowedFd<'_>) {
    print(context, 0, false, out);
}

fn print(context: &Context, skip: usize, has_all_threads: bool, out: BorrowedFd<'_>) {
    let (occasion, sink) = (Occasion::Call(context, skip), Sink::Descriptor(out.as_raw_fd()));
    let request =
        Request { occasion, sink, has_all_threads, limits: handler::limits(), helper: None };
    crate::signals::keeping_errno(|| {
        session::Turn::wait(None, false).map(|turn| turn.report(&request))
    });
}
