//! A thread's clocks, and the perf event that sends it a signal by one.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use crate::signals::{check, now};

/// What a source of signals measures, for one thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Wall,
    Cpu,
    User,
    Kernel,
}

/// The low bits of the ID of a thread's clock. The first two advance with the kernel's tick.
const TICKS: c_int = 4;
const USER_TICKS: c_int = 5;
const RUN_TIME: c_int = 6;

fn thread_clock(thread: u32, kind: c_int) -> libc::clockid_t {
    (!thread << 3) as c_int | kind
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Wall, Self::Cpu, Self::User, Self::Kernel];

    /// The clock by which a timer for this fires.
    pub fn clock(self, thread: u32) -> libc::clockid_t {
        match self {
            Self::Wall => libc::CLOCK_MONOTONIC,
            Self::Cpu => thread_clock(thread, RUN_TIME),
            Self::User => thread_clock(thread, USER_TICKS),
            Self::Kernel => thread_clock(thread, TICKS),
        }
    }

    /// In nanoseconds. `None` if the thread has ended. Zero stands for the caller. Signal-safe.
    pub fn read(self, thread: u32) -> Option<u64> {
        let read = |kind: c_int| now(thread_clock(thread, kind));
        match self {
            Self::Wall => now(libc::CLOCK_MONOTONIC),
            Self::Cpu => read(RUN_TIME),
            Self::User => Some(read(RUN_TIME)?.saturating_sub(Self::Kernel.read(thread)?)),
            Self::Kernel => Some(read(TICKS)?.saturating_sub(read(USER_TICKS)?)),
        }
    }
}

const EXCLUDE_KERNEL: u64 = 1 << 5;
/// From Linux 5.13.
const REMOVE_ON_EXEC: u64 = 1 << 36;

/// A software perf event on user time, which keeps to its period. Its signals carry its descriptor.
pub(super) struct PerfEvent(OwnedFd);

impl PerfEvent {
    /// Best first. One that fired in the kernel would need privileges, would break `poll` with
    /// EINTR, and would leave a fatal signal pending across `execve`.
    pub const FLAGS: &[u64] = &[EXCLUDE_KERNEL | REMOVE_ON_EXEC, EXCLUDE_KERNEL];

    /// It sends no signal yet.
    pub fn open(thread: u32, flags: u64, period: Duration) -> io::Result<Self> {
        const SOFTWARE: u64 = 1;
        const TASK_CLOCK: u64 = 1;
        const CLOSE_ON_EXEC: u64 = 1 << 3;
        // The first version of `perf_event_attr`, whose first word holds its type and size.
        let attributes =
            [SOFTWARE | 64 << 32, TASK_CLOCK, period.as_nanos() as u64, 0, 0, flags, 0, 0];
        // SAFETY: The kernel reads those 64 bytes, and returns a descriptor that nobody else owns.
        unsafe {
            let opened = libc::syscall(
                libc::SYS_perf_event_open,
                &attributes,
                thread,
                -1,
                -1,
                CLOSE_ON_EXEC,
            );
            Ok(Self(OwnedFd::from_raw_fd(check(opened)? as c_int)))
        }
    }

    pub fn descriptor(&self) -> usize {
        self.0.as_raw_fd() as usize
    }

    pub fn send_to(&self, thread: u32, signal: c_int) -> io::Result<()> {
        const F_SETSIG: c_int = 10;
        const F_SETOWN_EX: c_int = 15;
        const F_OWNER_TID: u32 = 0;
        // SAFETY: The descriptor is ours, and the array has the layout of `f_owner_ex`.
        unsafe {
            check(libc::fcntl(self.0.as_raw_fd(), F_SETOWN_EX, &[F_OWNER_TID, thread]))?;
            check(libc::fcntl(self.0.as_raw_fd(), F_SETSIG, signal))?;
            check(libc::fcntl(self.0.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }
}

impl Drop for PerfEvent {
    /// Closing is not enough: a forked child may hold the event open.
    fn drop(&mut self) {
        const DISABLE: libc::Ioctl = 0x2401;
        // SAFETY: The descriptor is ours, and no memory is involved.
        unsafe {
            libc::fcntl(self.0.as_raw_fd(), libc::F_SETFL, 0);
            libc::ioctl(self.0.as_raw_fd(), DISABLE, 0);
        }
    }
}
