//! The profiler's part of `unwind-cursor.h`.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use unwind_cursor::profile::{Clock, Profile, Profiler, ProfilerBuilder, StartError};

use crate::cancellation::postponed;
use crate::settings::{self, ErrorOut, Failure, Growable};

const USUAL_HZ: u32 = 100;

/// `unwind_cursor_profiler_settings`.
#[repr(C)]
struct Settings {
    size: usize,
    hz: u32,
    clock: c_int,
    signal: c_int,
    replace_handler: c_int,
    threads: *const libc::pid_t,
    depth: u32,
    capacity: u32,
    no_perf_events: c_int,
    reserved: c_int,
}

// SAFETY: It begins with its size, and is made of integers and a pointer with no gaps.
unsafe impl Growable for Settings {
    const FIRST_SIZE: usize = 48;
}

impl Settings {
    /// # Safety
    ///
    /// `threads` must be null, or end in a zero.
    unsafe fn builder(&self) -> Result<ProfilerBuilder, Failure> {
        if self.reserved != 0 {
            return Err(Failure::invalid("`reserved` must be zero"));
        }
        let clock = match self.clock {
            0 => Clock::Cpu,
            1 => Clock::Wall,
            other => return Err(Failure::invalid(format_args!("`clock` cannot be {other}"))),
        };
        let mut builder = Profiler::builder(if self.hz == 0 { USUAL_HZ } else { self.hz })
            .clock(clock)
            .replace_handler(self.replace_handler != 0)
            .perf_events(self.no_perf_events == 0);
        if self.signal != 0 {
            builder = builder.signal(self.signal);
        }
        if self.depth != 0 {
            builder = builder.depth(self.depth as usize);
        }
        if self.capacity != 0 {
            builder = builder.capacity(self.capacity as usize);
        }
        if !self.threads.is_null() {
            // SAFETY: The caller vouches that the list ends.
            let ids = unsafe { settings::list(self.threads, 0) };
            builder = builder.threads(ids.into_iter().map(i32::cast_unsigned));
        }
        Ok(builder)
    }
}

/// `unwind_cursor_profiler_statistics`.
#[repr(C)]
struct Statistics {
    size: usize,
    samples: u64,
    dropped: u64,
    cut_short: u64,
    sampled_ns: u64,
    unsampled_ns: u64,
    in_handler_ns: u64,
    elapsed_ns: u64,
}

// SAFETY: It begins with its size, and is made of 64-bit integers.
unsafe impl Growable for Statistics {
    const FIRST_SIZE: usize = 64;
}

impl Statistics {
    fn of(profile: &Profile) -> Self {
        let figures = profile.statistics().unwrap_or_default();
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        Self {
            size: size_of::<Self>(),
            samples: figures.samples,
            dropped: figures.dropped,
            cut_short: figures.cut_short,
            sampled_ns: nanoseconds(figures.sampled),
            unsampled_ns: nanoseconds(figures.unsampled),
            in_handler_ns: nanoseconds(figures.in_handler),
            elapsed_ns: nanoseconds(figures.elapsed),
        }
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        let errno = match error {
            StartError::AlreadyRunning => libc::EEXIST,
            StartError::SignalInUse(_) => libc::EBUSY,
            StartError::NoSuchThread(_) => libc::ESRCH,
            StartError::System(_, errno) => errno,
            _ => libc::EINVAL,
        };
        Self::new(errno, error)
    }
}

/// `unwind_cursor_profiler`.
struct Handle(Mutex<State>);

struct State {
    /// `None` once it has stopped.
    running: Option<Profiler>,
    /// The final one, once it has stopped.
    profile: Option<Profile>,
}

impl Handle {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn with_profile(
    handle: Option<&Handle>,
    visit: impl FnOnce(&Profile) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let state = handle.ok_or_else(|| Failure::invalid("`profiler` is null"))?.lock();
    let so_far = state.running.as_ref().map(Profiler::profile);
    so_far.as_ref().or(state.profile.as_ref()).map_or(Ok(()), visit)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_profiler_start(
    settings: *const Settings,
    handle: *mut *mut Handle,
    error: *mut ErrorOut,
) -> c_int {
    // SAFETY: The caller vouches for the pointers that are not null.
    unsafe {
        settings::status(error, || {
            if handle.is_null() {
                return Err(Failure::invalid("`profiler` is null"));
            }
            handle.write(std::ptr::null_mut());
            let running = Some(settings::read(settings)?.builder()?.start()?);
            let state = State { running, profile: None };
            handle.write(Box::into_raw(Box::new(Handle(Mutex::new(state)))));
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn unwind_cursor_profiler_stop(handle: Option<&Handle>) {
    let Some(handle) = handle else { return };
    postponed(|| {
        let mut state = handle.lock();
        if let Some(profiler) = state.running.take() {
            state.profile = Some(profiler.stop());
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_profiler_write(
    handle: Option<&Handle>,
    format: c_int,
    descriptor: c_int,
    error: *mut ErrorOut,
) -> c_int {
    let body = || {
        let write: fn(&Profile, &File) -> io::Result<()> = match format {
            0 => |profile, out| profile.write_folded(out),
            1 => |profile, out| profile.write_flame_graph(out),
            2 => |profile, out| profile.write_pprof(out),
            other => return Err(Failure::invalid(format_args!("`format` cannot be {other}"))),
        };
        let failure =
            |error| Failure::system(format_args!("write to descriptor {descriptor}"), &error);
        // Checked first, since naming the stacks opens files that could get a closed number.
        // SAFETY: This only asks.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0 {
            return Err(failure(io::Error::last_os_error()));
        }
        // SAFETY: It is open, and is never closed here.
        let out = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        with_profile(handle, |profile| write(profile, &out).map_err(failure))
    };
    // SAFETY: The caller vouches for the pointer.
    unsafe { settings::status(error, body) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_profiler_get_statistics(
    handle: Option<&Handle>,
    statistics: *mut Statistics,
    error: *mut ErrorOut,
) -> c_int {
    // SAFETY: The caller vouches for the pointers that are not null.
    unsafe {
        settings::status(error, || {
            if statistics.is_null() {
                return Err(Failure::invalid("`statistics` is null"));
            }
            with_profile(handle, |profile| settings::write(statistics, &Statistics::of(profile)))
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn unwind_cursor_profiler_free(handle: Option<Box<Handle>>) {
    postponed(|| drop(handle));
}
