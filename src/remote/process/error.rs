//! Why a process cannot be read or stopped.

use std::{fmt, io};

/// Why a process cannot be read or stopped. Each has the ID that it is about, and displays with
/// its cure. Not signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessError {
    /// There is no such process, or it has ended.
    NoSuchProcess(u32),
    /// This process may not trace it.
    NotPermitted(u32),
    /// It is being traced by the second.
    AlreadyTraced(u32, u32),
    /// It is a 32-bit process.
    Unsupported(u32),
    /// This thread is not among those that were stopped, or has another architecture.
    NotStopped(u32),
    /// A system call failed with this `errno`.
    System(u32, i32),
}

impl ProcessError {
    pub(super) fn from_io(id: u32, error: &io::Error) -> Self {
        match error.raw_os_error().unwrap_or(libc::EIO) {
            libc::ENOENT | libc::ESRCH => Self::NoSuchProcess(id),
            libc::EACCES | libc::EPERM => Self::NotPermitted(id),
            errno => Self::System(id, errno),
        }
    }
}

impl fmt::Display for ProcessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoSuchProcess(id) => write!(
                f,
                "no such process: {id} has ended, or is a kernel thread; check the ID with ps"
            ),
            Self::NotPermitted(id) => write!(
                f,
                "no permission to trace process {id}: run as root or with CAP_SYS_PTRACE, or as its \
                 owner with kernel.yama.ptrace_scope=0"
            ),
            Self::AlreadyTraced(id, tracer) => {
                write!(f, "process {id} is already traced by {tracer}: detach that debugger first")
            }
            Self::Unsupported(id) => write!(
                f,
                "process {id} has an unsupported architecture: only 64-bit processes can be read"
            ),
            Self::NotStopped(id) => write!(f, "thread {id} is not stopped, or has other registers"),
            Self::System(id, errno) => {
                write!(f, "cannot trace process {id}: {}", io::Error::from_raw_os_error(errno))
            }
        }
    }
}

impl std::error::Error for ProcessError {}
