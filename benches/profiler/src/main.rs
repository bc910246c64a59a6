//! What sampling at 1 kHz costs a thread with a stack of 64 frames.
//!
//! The thread does nothing but read the clock, and adds up the gaps in which it did not run. That
//! resolves a tenth of a point on a machine where timing fixed work cannot.

use std::hint::black_box;
use std::time::{Duration, Instant};

use unwind_cursor::profile::{Profiler, Sampler};

const HZ: u32 = 1000;
const ROUNDS: usize = 21;
const ROUND: Duration = Duration::from_millis(250);

/// The percentage of time that was lost, the delivered rate, and microseconds in the handler.
type Figures = [f64; 3];

#[inline(never)]
fn lost_percentage() -> f64 {
    const GAP: Duration = Duration::from_nanos(500);
    let mut ips = [0; 64];
    if unwind_cursor::trace(&mut ips).len < ips.len() {
        return black_box(lost_percentage());
    }
    let start = Instant::now();
    let (mut last, mut lost) = (start, Duration::ZERO);
    while last - start < ROUND {
        let now = Instant::now();
        lost += Some(now - last).filter(|&gap| gap > GAP).unwrap_or_default();
        last = now;
    }
    100.0 * lost.as_secs_f64() / ROUND.as_secs_f64()
}

fn nothing() -> Figures {
    [lost_percentage(), 0.0, 0.0]
}

fn empty_handler() -> Figures {
    extern "C" fn empty(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
    // SAFETY: The function does nothing.
    let _timers = unsafe { Sampler::builder(HZ).start(|_| {}) }.expect("nothing else samples");
    support::signal::install(libc::SIGPROF, 0, empty);
    [lost_percentage(), 0.0, 0.0]
}

fn ours() -> Figures {
    let profiler = Profiler::start(HZ).expect("nothing else samples");
    let lost = lost_percentage();
    let statistics = profiler.stop().statistics().expect("a profiler has them");
    assert_eq!(statistics.cut_short + statistics.dropped, 0);
    [lost, statistics.rate(), 1e6 * statistics.in_handler.as_secs_f64() / statistics.samples as f64]
}

fn pprof_rs() -> Figures {
    let profiler = pprof::ProfilerGuard::new(HZ as i32).expect("nothing else samples");
    let lost = lost_percentage();
    let report = profiler.report().build_unresolved().expect("it is running");
    [lost, report.data.values().sum::<isize>() as f64 / ROUND.as_secs_f64(), 0.0]
}

fn main() {
    let names = ["no signals", "empty handler", "unwind-cursor", "pprof-rs"];
    let rounds = [(); ROUNDS].map(|()| [nothing, empty_handler, ours, pprof_rs].map(|run| run()));
    println!("| | time lost | samples a second | us in the handler |\n| --- | --: | --: | --: |");
    for (row, name) in names.iter().enumerate() {
        let [lost, rate, in_handler] = [0, 1, 2].map(|column| {
            let mut values = rounds.map(|round| round[row][column]);
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        });
        let cell = |value: f64, digits: usize| {
            if value > 0.0 { format!("{value:.digits$}") } else { "-".into() }
        };
        println!("| {name} | {lost:.2}% | {} | {} |", cell(rate, 0), cell(in_handler, 1));
    }
}
