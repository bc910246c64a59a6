//! The crash handler's part of `unwind-cursor.h`.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{io, ptr};

use unwind_cursor::crash::{self, Builder, InstallError};

use crate::settings::{self, ErrorOut, Failure, Growable};

const NEVER: u32 = u32::MAX;
const SYMBOLIZER_TIMEOUT: Duration = Duration::from_secs(30);

/// `unwind_cursor_crash_settings`.
#[repr(C)]
struct Settings {
    size: usize,
    also_on: *const c_int,
    dump_on: c_int,
    descriptor: c_int,
    callback: Option<unsafe extern "C" fn(*const c_char, usize, *mut c_void)>,
    callback_data: *mut c_void,
    symbolizer: *const *const c_char,
    symbolizer_timeout_ms: u32,
    thread_timeout_ms: u32,
    watchdog_ms: u32,
    only_crashed_thread: c_int,
    earlier_handlers: c_int,
    reserved: c_int,
}

// SAFETY: It begins with its size, and is made of integers and nullable pointers with no gaps.
unsafe impl Growable for Settings {
    const FIRST_SIZE: usize = 72;
}

impl Settings {
    /// # Safety
    ///
    /// The pointers must be as the header asks.
    unsafe fn builder(&self) -> Result<Builder, Failure> {
        if self.reserved != 0 {
            return Err(Failure::invalid("`reserved` must be zero"));
        }
        // SAFETY: The caller vouches that the lists end.
        let (signals, command) = unsafe {
            (settings::list(self.also_on, 0), settings::list(self.symbolizer, ptr::null()))
        };
        let mut builder = signals.into_iter().fold(crash::builder(), Builder::also_on);
        builder = builder.all_threads(self.only_crashed_thread == 0);
        if self.dump_on != 0 {
            builder = builder.dump_on(self.dump_on);
        }
        builder = match self.earlier_handlers {
            0 => builder,
            1 => builder.earlier_handlers_first(true),
            2 => builder.earlier_handlers_first(false),
            other => {
                return Err(Failure::invalid(format_args!("`earlier_handlers` cannot be {other}")));
            }
        };
        if let Some(limit) = duration(self.thread_timeout_ms) {
            builder = builder.thread_timeout(limit);
        }
        if self.watchdog_ms == NEVER {
            builder = builder.watchdog(Duration::ZERO);
        } else if let Some(limit) = duration(self.watchdog_ms) {
            builder = builder.watchdog(limit);
        }
        if !self.symbolizer.is_null() {
            // SAFETY: The caller vouches that each is a string.
            let word = |word| OsStr::from_bytes(unsafe { CStr::from_ptr(word) }.to_bytes());
            let limit = duration(self.symbolizer_timeout_ms).unwrap_or(SYMBOLIZER_TIMEOUT);
            builder = builder.symbolizer(command.into_iter().map(word), limit);
        }
        match (self.callback, self.descriptor) {
            (None, 0) => Ok(builder),
            (None, descriptor) => writing_to(descriptor, builder),
            (Some(callback), 0) => {
                let data = self.callback_data.expose_provenance();
                // SAFETY: The caller vouches that its function is signal-safe on any thread.
                Ok(unsafe {
                    builder.callback(move |line| {
                        let data = ptr::with_exposed_provenance_mut(data);
                        callback(line.as_ptr().cast(), line.len(), data);
                    })
                })
            }
            _ => Err(Failure::invalid("`descriptor` and `callback` cannot both be set")),
        }
    }
}

fn duration(milliseconds: u32) -> Option<Duration> {
    (milliseconds != 0).then(|| Duration::from_millis(milliseconds.into()))
}

fn writing_to(descriptor: c_int, builder: Builder) -> Result<Builder, Failure> {
    // Not duplicated, so that the report follows a later redirection of standard error.
    if descriptor == libc::STDERR_FILENO {
        return Ok(builder);
    }
    let own = duplicate(descriptor)
        .map_err(|error| Failure::system(format_args!("use descriptor {descriptor}"), &error))?;
    Ok(builder.descriptor(own))
}

fn duplicate(descriptor: c_int) -> io::Result<OwnedFd> {
    if descriptor < 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: It is only duplicated, which fails if it is not open.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()
}

impl From<InstallError> for Failure {
    fn from(error: InstallError) -> Self {
        let errno = match error {
            InstallError::AlreadyInstalled => libc::EEXIST,
            InstallError::NoSymbolizer(_) => libc::ENOENT,
            InstallError::System(errno) => errno,
            _ => libc::EINVAL,
        };
        Self::new(errno, error)
    }
}

#[unsafe(no_mangle)]
extern "C" fn unwind_cursor_install_crash_handler(descriptor: c_int) -> c_int {
    let install = || Ok(writing_to(descriptor, crash::builder())?.install()?);
    // SAFETY: The pointer may be null.
    unsafe { settings::status(ptr::null_mut(), install) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_install_crash_handler_with(
    settings: *const Settings,
    error: *mut ErrorOut,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    unsafe { settings::status(error, || Ok(settings::read(settings)?.builder()?.install()?)) }
}

#[unsafe(no_mangle)]
extern "C" fn unwind_cursor_install_alternate_stack() -> c_int {
    match crash::install_alternate_stack() {
        Ok(()) => 0,
        Err(error) => settings::errno_of(&error),
    }
}

/// The target of the `pthread_create` in `threads.c`, which passes the one that it hides as `next`.
#[unsafe(export_name = "_UC_create_thread")]
unsafe extern "C" fn create_thread(
    next: *const c_void,
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: The arguments are passed on as they came.
    unsafe { crash::__create_thread_with(next, thread, attributes, start, argument) }
}

#[unsafe(no_mangle)]
extern "C" fn unwind_cursor_print_all_stacks(descriptor: c_int) {
    if descriptor >= 0 {
        // SAFETY: It is only written to, which fails if it is not open.
        crash::print_all_stacks(unsafe { BorrowedFd::borrow_raw(descriptor) });
    }
}
