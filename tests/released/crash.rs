//! `unwind_cursor::crash`.

use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use unwind_cursor::Context;
use unwind_cursor::crash::{self, Builder, InstallError};

use crate::AutoTraits;

fn functions() {
    let _: fn() -> Builder = crash::builder;
    let _: fn() -> Result<(), InstallError> = crash::install;
    let _: fn() -> io::Result<()> = crash::install_alternate_stack;
    let _: fn(BorrowedFd<'_>) = crash::print_all_stacks;
    let _: fn(&Context, BorrowedFd<'_>) = crash::print_stack;
}

fn builder() {
    implements!(Builder: Debug + Send + Sync + Unpin);
    let _: fn(Builder, i32) -> Builder = Builder::also_on;
    let _: fn(Builder, i32) -> Builder = Builder::dump_on;
    let _: fn(Builder, bool) -> Builder = Builder::all_threads;
    let _: fn(Builder, Duration) -> Builder = Builder::thread_timeout;
    let _: fn(Builder, Duration) -> Builder = Builder::watchdog;
    let _: fn(Builder) -> Result<(), InstallError> = Builder::install;
}

fn install_error() {
    implements!(InstallError: Clone + Debug + Display + std::error::Error + From<io::Error> + Eq + AutoTraits);
    let _: InstallError = InstallError::AlreadyInstalled;
    let _: fn(i32) -> InstallError = InstallError::BadSignal;
    let _: fn(OsString) -> InstallError = InstallError::NoSymbolizer;
    let _: fn(i32) -> InstallError = InstallError::System;
}

fn generic_methods(
    out: impl Into<OwnedFd>,
    write: impl Fn(&[u8]) + Send + Sync + 'static,
    command: impl IntoIterator<Item = impl AsRef<OsStr>>,
    limit: Duration,
) -> Builder {
    let builder = crash::builder().descriptor(out).symbolizer(command, limit);
    // SAFETY: This is never run.
    unsafe { builder.callback(write) }
}
