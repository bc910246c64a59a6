//! Work that is done in threads which live for 3 ms.

use std::time::Duration;

use unwind_cursor::profile::{Clock, Profile, Profiler};

use crate::acts;
use crate::child::{self, End};

/// Returns what the threads' own clocks say that they spent in [`acts::work`].
fn work_in_threads(count: usize) -> Duration {
    let one = |_| std::thread::spawn(|| acts::work(Duration::from_millis(3))).join().unwrap();
    (0..count).map(one).sum()
}

/// The weight of the stacks that have this in them.
fn weight(profile: &Profile, part: &str) -> Duration {
    let mut text = Vec::new();
    profile.write_folded(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    let weights = |part: &str| -> u64 {
        let lines = text.lines().filter(|line| line.contains(part));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    };
    Duration::from_nanos(profile.total()).mul_f64(weights(part) as f64 / weights("").max(1) as f64)
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_attribute_nine_tenths_of_the_work() {
    // On a busy machine a thread can end before the profiler's own has had a turn. That only ever
    // lowers the share, so the best of many short attempts counts.
    const ATTEMPTS: usize = 60;
    let host = |()| {
        let mut shares = Vec::new();
        let is_reached = (0..ATTEMPTS).any(|_| {
            let profiler = Profiler::start(1000).unwrap();
            let spent = work_in_threads(50);
            let share = weight(&profiler.stop(), "acts::work").div_duration_f64(spent);
            shares.push(share);
            (0.9..1.2).contains(&share)
        });
        assert!(is_reached, "{shares:.2?}");
    };
    for (_, outcome) in child::run(&[()], host) {
        outcome.assert_end(End::Exit(0));
    }
}

#[test]
fn without_perf_events_what_is_not_sampled_is_counted_as_such() {
    let process_time = || acts::time_on(libc::CLOCK_PROCESS_CPUTIME_ID);
    let host = |clock| {
        let before = process_time();
        let profiler = Profiler::builder(100).clock(clock).perf_events(false).start().unwrap();
        let spent = work_in_threads(100);
        let profile = profiler.stop();
        let (statistics, all) = (profile.statistics().unwrap(), process_time() - before);
        let (counted, context) =
            (statistics.sampled + statistics.unsampled, format!("{statistics}, of {spent:?}"));
        // Most threads end within a period, but none of their time may go missing.
        let missed = spent.saturating_sub(weight(&profile, "acts::work"));
        assert!(counted >= spent.mul_f64(0.9), "{context}");
        if clock == Clock::Cpu {
            assert!(statistics.unsampled >= missed / 2, "{context}");
            assert!(counted <= all.mul_f64(1.1), "{context}, and {all:?} in all");
        }
        assert!(statistics.unsampled > Duration::ZERO, "{context}");
    };
    for (_, outcome) in child::run(&[Clock::Cpu, Clock::Wall], host) {
        outcome.assert_end(End::Exit(0));
    }
}
