//! Stacks that lead through musl, which has no unwind tables.
//!
//! Each build of the command looks at a C program. The other functions are compiled everywhere, for the
//! linters, and are tests only under `tests/musl`.
#![cfg(target_arch = "x86_64")]
#![cfg_attr(not(target_env = "musl"), allow(dead_code))]

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use support::chain::{self, QSORT, SIGNAL, SIGNAL_ON_ALTERNATE_STACK};
use support::fixture::{self, Scratch};
use support::process::{self, succeed};
use support::walk;
use unwind_cursor::{TraceEnd, UnwindCursor, getcontext};

const UNWIND: &str = env!("CARGO_BIN_EXE_unwind");
const SLEEPERS: [&str; 4] = ["in_nanosleep", "in_read", "in_pthread_cond_wait", "in_pthread_join"];

/// `libc_user` as a static PIE with Debian's musl, at a fixed address with it, and as a static PIE
/// with the musl of Rust's target. `tests/musl-linker` makes them.
fn forms() -> [PathBuf; 3] {
    let program = Path::new(UNWIND).with_file_name("examples/libc_user");
    ["", "static", "bundled"].map(|form| program.with_extension(form))
}

/// The frames of one thread, from a report or from the command.
#[derive(Debug)]
struct Stack<'a>(Vec<&'a str>);

impl<'a> Stack<'a> {
    /// Checks that no walk stops early.
    #[track_caller]
    fn all_in(text: &'a str) -> Vec<Self> {
        assert!(!text.contains("stops here"), "{text}");
        let threads = text.split("Thread ").skip(1);
        threads
            .map(|text| Self(text.lines().filter(|line| line.starts_with('#')).collect()))
            .collect()
    }

    /// Without offsets or the crate's name. It is empty for a frame that has none.
    fn names(&self) -> Vec<&'a str> {
        let name =
            |line: &'a str| line.split(' ').nth(2).unwrap().split(['+', '[']).next().unwrap();
        self.0.iter().map(|line| name(line).trim_start_matches("libc_user::")).collect()
    }

    /// That of the frame which has so many `outer` ones.
    fn name_inside(&self, outer: usize) -> Option<&'a str> {
        self.names().into_iter().nth_back(outer)
    }

    /// Each frame's address in its file.
    fn places(&self) -> Vec<&'a str> {
        let place = |line: &'a str| line.rsplit_once('+').unwrap().1.split(']').next().unwrap();
        self.0.iter().map(|line| place(line)).collect()
    }

    /// Checks that these frames follow each other, with none between.
    #[track_caller]
    fn assert_has(&self, run: &[&str]) {
        assert!(self.names().windows(run.len()).any(|names| names == run), "{run:?}: {self:#?}");
    }

    #[track_caller]
    fn assert_reaches_main(&self) {
        // Outside it are `libc_start_main_stage2` and `_start`.
        assert_eq!(self.name_inside(2), Some("main"), "{self:#?}");
    }
}

/// A process whose threads all sleep. It is killed when this is dropped.
struct Asleep(Child);

impl Asleep {
    fn start(program: &Path) -> Self {
        let mut command = Command::new(program);
        command.arg("sleep").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Self(command.spawn().unwrap());
        let output = BufReader::new(process.0.stdout.take().unwrap());
        assert_eq!(output.lines().next().unwrap().unwrap(), "ready");
        process.wait_for_sleep();
        process
    }

    fn wait_for_sleep(&self) {
        let all_sleep = || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
            let mut files = threads.map(|thread| thread.unwrap().path().join("stat"));
            files.all(|file| std::fs::read_to_string(file).unwrap().contains(") S "))
        };
        let mut tries = (0..30_000).inspect(|_| std::thread::sleep(Duration::from_millis(2)));
        assert!(tries.any(|_| all_sleep()), "its threads never all sleep");
    }

    fn stacks(&self) -> String {
        succeed(Command::new(UNWIND).args(["stack", "--no-lines", &self.0.id().to_string()]))
    }

    fn abort(mut self) -> String {
        let mut report = String::new();
        self.0.stdin.take();
        self.0.stderr.take().unwrap().read_to_string(&mut report).unwrap();
        report
    }
}

impl Drop for Asleep {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Checks the main thread, and that under each sleeper's start function lie only `outer` frames.
#[track_caller]
fn assert_whole(text: &str, outer: usize) {
    let stacks = Stack::all_in(text);
    assert_eq!(stacks.len(), 1 + SLEEPERS.len(), "{text}");
    stacks[0].assert_reaches_main();
    for sleeper in SLEEPERS {
        let is_its = |stack: &&Stack| stack.name_inside(outer) == Some(sleeper);
        assert_eq!(stacks.iter().filter(is_its).count(), 1, "{sleeper}\n{text}");
    }
}

#[test]
#[ignore = "needs ptrace and musl-gcc: tests/run"]
fn real_kernel_the_command_walks_a_dynamic_c_program_and_its_stripped_copy() {
    let program = fixture::build("sleepers.c", "musl-gcc -O2", &[]);
    let stripped = Scratch::unused();
    succeed(Command::new("strip").arg(&program).arg("-o").arg(&stripped.0));
    let texts = [&program, &stripped.0].map(|program| Asleep::start(program).stacks());
    // Under a start function are musl's `start` and `__clone`.
    assert_whole(&texts[0], 2);
    let [named, nameless] = texts.each_ref().map(|text| {
        let mut places: Vec<_> = Stack::all_in(text).iter().map(Stack::places).collect();
        places.sort();
        places
    });
    assert_eq!(named, nameless);
}

/// Checks that there is one report, and the signal that ends the process.
#[track_caller]
fn report(program: &Path, way: &str, signal: i32) -> String {
    let output = Command::new(program).arg(way).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.signal(), Some(signal), "{text}");
    assert_eq!(text.matches("*** end of report ***").count(), 1, "{text}");
    text
}

#[track_caller]
fn check_abort(way: &str, message: &str, runs: &[&[&str]]) {
    for program in forms() {
        let text = report(&program, way, libc::SIGABRT);
        assert!(text.contains(message), "{text}");
        let stack = &Stack::all_in(&text)[0];
        runs.iter().for_each(|run| stack.assert_has(run));
        stack.assert_reaches_main();
    }
}

#[cfg_attr(target_env = "musl", test)]
fn the_report_of_an_abort_reaches_main() {
    check_abort("abort", "the program aborted", &[&["raise", "abort", "act", "main"]]);
}

#[cfg_attr(target_env = "musl", test)]
fn the_report_of_a_failed_assert_reaches_main() {
    let run = ["raise", "abort", "__assert_fail", "act", "main"];
    check_abort("assert", "Assertion failed: 1 < 0", &[&run]);
}

#[cfg_attr(target_env = "musl", test)]
fn the_report_of_a_panic_reaches_main() {
    let runs: [&[_]; 2] = [&["raise", "abort"], &["panic_in_callback", "act", "main"]];
    check_abort("panic", ": out of cheese\n", &runs);
}

#[cfg_attr(target_env = "musl", test)]
fn the_overflow_of_a_c_thread_is_reported() {
    for program in forms() {
        let text = report(&program, "overflow", libc::SIGSEGV);
        assert!(text.contains("(stack overflow)"), "{text}");
        let own = text.split("\n\n").find(|part| part.starts_with("Thread ")).unwrap();
        assert_eq!(Stack::all_in(own)[0].name_inside(3), Some("overflow"), "{text}");
    }
}

#[cfg_attr(target_env = "musl", test)]
fn real_kernel_sleeping_threads_reach_their_start_in_the_command_and_in_a_report() {
    for program in forms() {
        let process = Asleep::start(&program);
        // The third is the function that gives a thread its alternate stack.
        assert_whole(&process.stacks(), 3);
        process.wait_for_sleep();
        assert_whole(&process.abort(), 3);
    }
}

#[track_caller]
fn check_profile(program: &Path) {
    let folded = succeed(Command::new(program).arg("profile"));
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let stacks: Vec<(&str, f64)> =
        stacks.map(|(stack, weight)| (stack, weight.parse().unwrap())).collect();
    let share = |counts: &dyn Fn(&str) -> bool| {
        let weights = stacks.iter().filter(|(stack, _)| counts(stack)).map(|(_, weight)| weight);
        100.0 * weights.sum::<f64>() / stacks.iter().map(|(_, weight)| weight).sum::<f64>()
    };
    let rooted = share(&|stack| {
        stack.split(';').nth(2) == Some("main")
            && stack.contains(";libc_user::main;libc_user::act;libc_user::profile")
    });
    println!("figure: {rooted:.2}% of the samples of {} reach their root", program.display());
    assert!(rooted >= 99.0, "{folded}");
    for function in ["qsort_r;", "snprintf;", "strtod;", "malloc"] {
        assert!(share(&|stack| stack.contains(function)) > 1.0, "{function}\n{folded}");
    }
}

#[cfg_attr(target_env = "musl", test)]
fn a_profile_inside_debians_musl_reaches_its_root() {
    check_profile(&forms()[0]);
}

#[cfg_attr(target_env = "musl", test)]
fn a_profile_inside_rusts_own_musl_reaches_its_root() {
    check_profile(&forms()[2]);
}

#[cfg_attr(target_env = "musl", test)]
fn walks_through_callbacks_and_signals_match_the_shadow_stack() {
    let rust = chain::rust_links();
    let links = [QSORT, rust[1], SIGNAL, rust[2], SIGNAL_ON_ALTERNATE_STACK, QSORT];
    let check = |shadow: &[chain::Relay]| {
        for _cold_and_warm in 0..2 {
            let mut cursor = UnwindCursor::new(&getcontext());
            for relay in shadow.iter().rev() {
                while (cursor.ip(), cursor.sp()) != relay.own {
                    assert_eq!(cursor.step(), Ok(true), "at {}", walk::place(cursor.ip()));
                }
                for (register, value) in relay.planted() {
                    assert_eq!(cursor.get_reg(register), Ok(value), "{register}");
                }
            }
        }
        assert_eq!(walk::agreed(&getcontext()).end, TraceEnd::Complete);
    };
    // A panic cannot unwind through musl, and would end the other tests too.
    process::isolated(|| _ = chain::run(&links, check));
}

/// That takes the bounds of the thread's stack, from musl's record of it.
#[cfg_attr(target_env = "musl", test)]
fn real_kernel_a_warm_trace_on_a_thread_makes_no_system_call() {
    let status_after = |traces: usize| {
        process::forked(|| {
            chain::run(&[QSORT, SIGNAL], |_| {
                for number in 0..=traces {
                    if number == traces {
                        process::forbid_all();
                    }
                    assert_eq!(unwind_cursor::trace(&mut [0; 128]).end, TraceEnd::Complete);
                }
                // SAFETY: This is a forked child.
                unsafe { libc::_exit(0) }
            });
            false
        })
    };
    process::isolated(|| {
        assert_eq!(status_after(0) & 0x7f, libc::SIGSYS, "the filter catches a cold trace");
        assert_eq!(status_after(2), 0);
    });
}

#[cfg_attr(target_env = "musl", test)]
fn preloaded_names_need_no_descriptor() {
    process::isolated(|| {
        unwind_cursor::preload_names();
        // SAFETY: The kernel only reads the limit, and this process is the test's own.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        let name = unwind_cursor::proc_name(libc::qsort as *const () as u64, &mut [0; 16])
            .map(|name| name.to_string());
        assert_eq!(name.as_deref(), Ok("qsort"));
    });
}
