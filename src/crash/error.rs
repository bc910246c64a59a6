//! Why installing may be refused.

use std::ffi::OsString;
use std::{fmt, io};

/// Why the crash handler could not be installed. Not signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallError {
    /// It has been installed before.
    AlreadyInstalled,
    /// This signal cannot be handled, or not in the way that was asked for.
    BadSignal(i32),
    /// This program, which was to be the symbolizer, cannot be found.
    NoSymbolizer(OsString),
    /// The system refused memory, with this `errno`.
    System(i32),
}

impl From<io::Error> for InstallError {
    fn from(error: io::Error) -> Self {
        Self::System(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl fmt::Display for InstallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AlreadyInstalled => f.write_str("the crash handler is already installed"),
            Self::BadSignal(signal) => write!(f, "signal {signal} cannot be used for this"),
            Self::NoSymbolizer(program) => write!(f, "cannot find the symbolizer {program:?}"),
            Self::System(errno) => {
                write!(
                    f,
                    "cannot map the handler's memory: {}",
                    io::Error::from_raw_os_error(*errno)
                )
            }
        }
    }
}

impl std::error::Error for InstallError {}
