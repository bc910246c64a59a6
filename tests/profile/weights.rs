//! Profiles of work whose shares are known.

use std::hint::black_box;
use std::io::Read;
use std::time::Duration;

use support::fixture::{self, Library, Mapping, Scratch};
use support::{chain, process, signal};
use unwind_cursor::profile::{Clock, Profile, Profiler, ProfilerBuilder};

use crate::{cpu_time, isolated, repeat_for, share, spinners};

spinners!(half three_tenths one_fifth);

/// One thread is there before the start, one comes later, and one is made as C code makes them.
fn check_shares(settings: ProfilerBuilder) -> Profile {
    // Translating code takes the emulator some time, which nothing samples.
    let total = if process::emulator().is_some() { 8000 } else { 3000 };
    let (start_line, stack) = (std::sync::Barrier::new(2), Mapping::new(1 << 20));
    let (profiler, start) = std::thread::scope(|scope| {
        scope.spawn(|| (start_line.wait(), half(total / 2)));
        let started = (settings.start().unwrap(), cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID));
        start_line.wait();
        scope.spawn(|| three_tenths(total * 3 / 10));
        signal::on_thread(stack.start..stack.end, || one_fifth(total / 5));
        started
    });
    let used = (cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID) - start).as_secs_f64();
    let profile = profiler.stop();
    let statistics = profile.statistics().unwrap();
    let shares = ["::half", "::three_tenths", "::one_fifth"].map(|name| share(&profile, name));
    println!("figure: {shares:.1?} of {used:.3} s; {statistics}");
    assert!(
        shares.iter().zip([50.0, 30.0, 20.0]).all(|(found, truth)| (found - truth).abs() <= 2.0)
    );
    for total in [statistics.sampled.as_secs_f64(), profile.total() as f64 / 1e9] {
        assert!((total / used - 1.0).abs() < 0.05);
    }
    assert!(statistics.cut_short * 1000 <= statistics.samples && statistics.dropped == 0);
    profile
}

#[test]
fn known_shares_are_reported_by_timers_alone() {
    isolated(|| _ = check_shares(Profiler::builder(1000).perf_events(false)));
}

#[test]
fn known_shares_are_reported() {
    isolated(|| _ = check_shares(Profiler::builder(1000)));
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_sample_user_time_faster_than_any_tick() {
    isolated(|| {
        let profiler = Profiler::start(2000).unwrap();
        // It seldom reads the clock, since only the tick samples time in the kernel.
        repeat_for(300, || (0..1_000_000).for_each(|number| _ = black_box(number)));
        let rate = profiler.stop().statistics().unwrap().rate();
        // No kernel's tick gives more than 1,000. How near it comes is for the benchmark to say.
        assert!((1100.0..2400.0).contains(&rate), "{rate}");
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_time_in_system_calls_is_their_callers_without_privileges_too() {
    #[inline(never)]
    fn in_kernel(zeros: &std::fs::File) {
        repeat_for(3, || (&*zeros).read_exact(&mut [0; 1 << 16]).unwrap());
    }
    isolated(|| {
        let zeros = std::fs::File::open("/dev/zero").unwrap();
        // SAFETY: This process is the test's own.
        unsafe { (libc::setuid(65534), libc::prctl(libc::PR_SET_DUMPABLE, 1)) };
        let profiler = Profiler::start(1000).unwrap();
        (0..400).for_each(|round| _ = (in_kernel(&zeros), half(1 + round % 5)));
        let profile = profiler.stop();
        println!(
            "figure: {:.1}% in the kernel; {}",
            share(&profile, "in_kernel"),
            profile.statistics().unwrap()
        );
        assert!((share(&profile, "in_kernel") - 50.0).abs() < 10.0);
    });
}

#[test]
fn time_with_the_signal_blocked_is_shown_as_not_sampled() {
    isolated(|| {
        let profiler = Profiler::start(1000).unwrap();
        half(800);
        std::thread::spawn(|| (signal::block(libc::SIGPROF), three_tenths(800))).join().unwrap();
        let profile = profiler.stop();
        assert!((share(&profile, "(not sampled)") - 50.0).abs() < 8.0, "{profile:?}");
    });
}

#[test]
fn wall_time_counts_waiting_and_only_the_chosen_threads() {
    #[inline(never)]
    fn wait() {
        std::thread::sleep(Duration::from_millis(2000));
        black_box(());
    }
    isolated(|| {
        // SAFETY: No memory is involved.
        let own = unsafe { libc::gettid() } as u32;
        let settings =
            Profiler::builder(200).clock(Clock::Wall).signal(libc::SIGRTMIN()).threads([own]);
        let profiler = settings.start().unwrap();
        let other = std::thread::spawn(|| half(300));
        wait();
        let profile = profiler.stop();
        other.join().unwrap();
        assert!(share(&profile, "::wait") > 90.0 && share(&profile, "::half") == 0.0);
        assert!(profile.total() > 1_870_000_000, "{profile:?}");
    });
}

#[test]
fn samples_past_the_depth_or_the_capacity_are_counted_and_shown() {
    isolated(|| {
        let profiler = Profiler::builder(1000).depth(3).start().unwrap();
        half(500);
        let profile = profiler.profile();
        assert!(
            share(&profile, "(cut short);") > 90.0 && profile.statistics().unwrap().cut_short > 0,
            "{:?}",
            crate::folded(&profile)
        );
        half(500);
        assert!(profiler.stop().total() > profile.total() + 450_000_000);

        let profiler = Profiler::builder(1000).capacity(1).start().unwrap();
        half(500);
        three_tenths(500);
        let profile = profiler.stop();
        assert!(share(&profile, "(dropped)") > 40.0 && profile.statistics().unwrap().dropped > 0);
    });
}

#[test]
fn libraries_that_were_unloaded_and_deleted_keep_their_names() {
    isolated(|| {
        let twins = [("first", 32), ("other", 80)].map(|(name, size)| {
            let flags = format!("gcc -Wl,-Ttext-segment=0x7b0000000 -DSIZE={size} -DNAME={name}");
            (fixture::build_library("twin.c", &flags), Scratch::unused())
        });
        let profiler = Profiler::start(1000).unwrap();
        for ((built, copy), milliseconds) in twins.into_iter().zip([1200, 400]) {
            std::fs::copy(built, &copy.0).unwrap();
            let library = Library::open(&copy.0);
            chain::run(&[chain::link(&library, "twin")], |_| half(milliseconds));
        }
        let profile = profiler.stop();
        let shares = [";first;", ";other;"].map(|name| share(&profile, name));
        assert!((shares[0] - 75.0).abs() < 8.0 && (shares[1] - 25.0).abs() < 8.0, "{shares:?}");
    });
}
