//! Starting, stopping, forking, and living beside the rest of a program.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use support::{churn, process, signal};
use unwind_cursor::profile::{Clock, Profiler, Sampler, StartError};

use crate::{isolated, spin};

fn action_of(signal: i32) -> usize {
    // SAFETY: Zeros are a valid `sigaction`, and the call writes only to that.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

#[test]
fn each_refusal_names_its_cause_and_leaves_nothing_behind() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn own(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
        CALLS.fetch_add(1, Relaxed);
    }
    isolated(|| {
        let (builder, original) = (|| Profiler::builder(100), action_of(libc::SIGPROF));
        assert_eq!(Profiler::start(0).unwrap_err().to_string(), "the rate must be from 1 to 20000");
        assert_eq!(builder().depth(0).start().unwrap_err(), StartError::OutOfRange("depth", 8192));
        for signal in [libc::SIGKILL, libc::SIGSEGV, 0, 1000] {
            assert_eq!(
                builder().signal(signal).start().unwrap_err(),
                StartError::BadSignal(signal)
            );
        }
        assert_eq!(builder().threads([1]).start().unwrap_err(), StartError::NoSuchThread(1));
        let first = builder().start().unwrap();
        assert_eq!(
            builder().signal(libc::SIGUSR1).start().unwrap_err(),
            StartError::AlreadyRunning
        );
        drop(first);
        assert_eq!(action_of(libc::SIGPROF), original);

        signal::install(libc::SIGPROF, 0, own);
        assert_eq!(builder().start().unwrap_err(), StartError::SignalInUse(libc::SIGPROF));
        let profiler = builder().replace_handler(true).start().unwrap();
        spin(50);
        assert!(profiler.stop().total() > 0);
        signal::raise(libc::SIGPROF);
        assert_eq!(CALLS.load(Relaxed), 1);
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_signal_that_is_pending_at_the_stop_does_no_harm() {
    isolated(|| {
        let profiler = Profiler::start(1000).unwrap();
        signal::block(libc::SIGPROF);
        spin(30);
        drop(profiler);
        signal::unblock(libc::SIGPROF);
        assert_eq!(action_of(libc::SIGPROF), libc::SIG_DFL);
    });
}

#[test]
fn a_slow_function_leaves_the_thread_time_and_errno_and_is_not_called_after_the_stop() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    isolated(|| {
        let slow = |_: &unwind_cursor::profile::Sample<'_>| {
            spin(3);
            // SAFETY: This only fails.
            unsafe { libc::close(-1) };
            CALLS.fetch_add(1, Relaxed);
        };
        // SAFETY: The function is signal-safe.
        let sampler = unsafe { Sampler::builder(5000).start(slow) }.unwrap();
        std::fs::metadata("/no such file").unwrap_err();
        while CALLS.load(Relaxed) < 20 {}
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT));
        let samples = sampler.stop().samples;
        spin(20);
        assert_eq!(CALLS.load(Relaxed) as u64, samples);
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_forked_child_is_unharmed_and_does_no_harm() {
    isolated(|| {
        let mut profiler = Some(Profiler::start(1000).unwrap());
        let status = process::forked(|| {
            spin(30);
            let is_untouched = action_of(libc::SIGPROF) == libc::SIG_DFL;
            let own = Profiler::start(1000).unwrap();
            drop(profiler.take());
            spin(500);
            is_untouched && own.stop().statistics().unwrap().sampled > Duration::from_millis(400)
        });
        spin(500);
        assert_eq!(status, 0);
        assert!(
            profiler.unwrap().stop().statistics().unwrap().sampled > Duration::from_millis(400)
        );
    });
}

#[test]
fn a_panic_in_a_forked_child_counts_as_a_failure() {
    isolated(|| assert_eq!(libc::WEXITSTATUS(process::forked(|| panic!("on purpose"))), 1));
}

/// Runs `body` while other threads do what breaks profilers.
fn beside_churn(body: impl FnOnce()) {
    // SAFETY: The process is the test's own. One task sends this signal, before and after too.
    unsafe { libc::signal(libc::SIGPROF, libc::SIG_IGN) };
    let is_over = &std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        for task in churn::tasks() {
            scope.spawn(move || (0..).take_while(|_| !is_over.load(Relaxed)).for_each(task));
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn it_survives_panics_exceptions_dlopen_forks_threads_and_allocation() {
    isolated(|| {
        beside_churn(|| {
            let (profiler, start) = (Profiler::start(4000).unwrap(), Instant::now());
            while start.elapsed() < churn::duration() {
                std::thread::sleep(churn::duration() / 4);
            }
            let statistics = profiler.stop().statistics().unwrap();
            println!("figure: {statistics}");
            // A sample in an exception's hand-over is cut short, and here up to a twentieth are in one.
            assert!(statistics.samples > 50 && statistics.cut_short * 5 < statistics.samples);
        });
    });
}

/// qemu-user may deliver a signal by an action that has since been replaced, which can be fatal.
#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_thousand_starts_and_stops_leave_nothing_behind() {
    isolated(|| {
        let count = |path: &str| std::fs::read_dir(path).unwrap().count();
        let (descriptors, is_over) = (count("/proc/self/fd"), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| while is_over.load(Relaxed) == 0 {});
            for round in 0..process::scaled(1000).max(20) {
                let clock = [Clock::Cpu, Clock::Wall][round % 2];
                let profiler = Profiler::builder(10_000).clock(clock).capacity(100).start();
                spin(1);
                is_over.store(profiler.is_err().into(), Relaxed);
                profiler.unwrap();
            }
            is_over.store(1, Relaxed);
        });
        assert_eq!(count("/proc/self/fd"), descriptors);
        assert_eq!(std::fs::read_to_string("/proc/self/timers").unwrap_or_default(), "");
    });
}

#[test]
fn a_handler_on_a_small_alternate_stack_is_not_overrun() {
    extern "C" fn busy(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
        spin(300);
    }
    isolated(|| {
        let (guard, stack) = support::fixture::Mapping::new(32 << 10).halves();
        guard.protect(libc::PROT_NONE);
        let small = libc::stack_t { ss_sp: stack.start as _, ss_flags: 0, ss_size: 16 << 10 };
        let mut old = small;
        let profiler = Profiler::builder(1000).depth(8192).start().unwrap();
        signal::install(libc::SIGUSR1, libc::SA_ONSTACK, busy);
        // SAFETY: The stack stays mapped until the old one is back.
        unsafe {
            assert_eq!(libc::sigaltstack(&small, &mut old), 0);
            signal::raise(libc::SIGUSR1);
            libc::sigaltstack(&old, std::ptr::null_mut());
        }
        // The next sample stands for the handler's time too.
        spin(300);
        assert!(profiler.stop().statistics().unwrap().sampled > Duration::from_millis(475));
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_program_that_is_executed_while_profiling_lives() {
    use std::os::unix::process::CommandExt;
    let execute = || {
        let _profiler = Profiler::start(10_000).unwrap();
        // SAFETY: The child only keeps the descriptors open for a while.
        unsafe { (libc::fork() == 0).then(|| libc::_exit(libc::usleep(300_000))) };
        let busy = "n=0; while [ $n -lt 3000 ]; do n=$((n + 1)); done";
        let _ = std::process::Command::new("sh").args(["-c", busy]).exec();
        false
    };
    isolated(|| assert_eq!([(); 5].map(|()| process::forked(execute)), [0; 5]));
}

#[test]
fn each_sample_is_in_one_of_the_profiles_that_are_taken() {
    crate::spinners!(before after);
    isolated(|| {
        let mut profiler = Profiler::builder(1000).capacity(5000).start().unwrap();
        before(100);
        let mut whole = profiler.take();
        assert!(crate::share(&whole, "before") > 50.0);
        // Handlers run on another thread while the collectors change.
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| after(300));
            while !worker.is_finished() {
                let part = profiler.take();
                assert_eq!(
                    crate::folded(&part).iter().find(|line| line.0.contains("before")),
                    None
                );
                whole.merge(&part).unwrap();
            }
        });
        whole.merge(&profiler.stop()).unwrap();
        let statistics = whole.statistics().unwrap();
        assert_eq!(whole.stacks().map(|stack| stack.count()).sum::<u64>(), statistics.samples);
        assert!(crate::share(&whole, "after") > 0.0 && statistics.dropped == 0, "{statistics}");
    });
}
