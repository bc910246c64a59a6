//! The profiler and its parts.

mod formats;
mod lifecycle;
mod stacks;
mod table;
mod weights;

use std::hint::black_box;
use std::time::Duration;

use unwind_cursor::profile::Profile;

/// Runs `body` in a process of its own, since each can have only one profiler.
fn isolated(body: impl FnOnce()) {
    support::process::isolated(|| {
        // qemu holds signals in a queue of its own, from which a stop cannot discard them.
        if support::process::emulator().is_some() {
            // SAFETY: No memory is involved.
            unsafe { libc::signal(libc::SIGPROF, libc::SIG_IGN) };
        }
        body();
    });
}

fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: It writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Repeats `work` for this much of the thread's CPU time.
#[inline(always)]
fn repeat_for(milliseconds: u64, work: impl Fn()) {
    let end = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) + Duration::from_millis(milliseconds);
    while cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) < end {
        work();
    }
}

#[inline(never)]
fn spin(milliseconds: u64) {
    repeat_for(milliseconds, || (0..10_000).for_each(|number| _ = black_box(number)));
}

/// Defines functions that spin, and whose names show on the stack meanwhile.
macro_rules! spinners {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(milliseconds: u64) {
            $crate::spin(milliseconds);
            std::hint::black_box(stringify!($name));
        }
    )*};
}
use spinners;

/// Each stack, with its weight.
fn folded(profile: &Profile) -> Vec<(String, u64)> {
    let mut text = Vec::new();
    profile.write_folded(&mut text).unwrap();
    let parse = |line: &str| {
        line.rsplit_once(' ').map(|(stack, weight)| (stack.into(), weight.parse().unwrap()))
    };
    String::from_utf8(text).unwrap().lines().map(|line| parse(line).unwrap()).collect()
}

/// The percentage of the weight that is in stacks with this in them.
fn share(profile: &Profile, part: &str) -> f64 {
    let stacks = folded(profile);
    let sum = |part: &str| {
        stacks.iter().filter(|(stack, _)| stack.contains(part)).map(|line| line.1).sum::<u64>()
    };
    100.0 * sum(part) as f64 / sum("") as f64
}
