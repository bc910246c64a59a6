//! A thread's clocks.

use std::ffi::c_int;

use crate::signals::now;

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

/// Only this process's threads have a clock that it can read.
pub(super) fn is_alive(thread: u32) -> bool {
    (1..1 << 28).contains(&thread) && Measure::Cpu.read(thread).is_some()
}
