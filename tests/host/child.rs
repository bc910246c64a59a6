//! Runs hosts, each in a process and a directory of its own.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::fixture::Scratch;
use support::process;

/// The index of the case that this process is to run.
const CASE: &str = "UNWIND_CURSOR_TEST_CASE";
/// Only a host that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// The file that is a host's standard error.
pub const ERRORS: &str = "ours-errors";
/// The file that a host gives the crash handler.
pub const REPORT: &str = "ours-report";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Exit(i32),
    Signal(i32),
}

impl End {
    pub fn from_wait_status(status: i32) -> Self {
        if libc::WIFEXITED(status) {
            Self::Exit(libc::WEXITSTATUS(status))
        } else {
            Self::Signal(libc::WTERMSIG(status))
        }
    }
}

/// What a host has left behind.
pub struct Outcome {
    case: String,
    pub end: End,
    files: BTreeMap<String, String>,
}

impl Outcome {
    /// Empty if there is no such file.
    pub fn file(&self, name: &str) -> &str {
        self.files.get(name).map_or("", String::as_str)
    }

    #[track_caller]
    pub fn assert_end(&self, end: End) {
        assert_eq!(self.end, end, "{}:\n{}", self.case, self.file(ERRORS));
    }

    /// Checks that the file has so many reports, each of them whole.
    #[track_caller]
    pub fn assert_reports(&self, name: &str, count: usize) {
        let text = self.file(name);
        let found = ["*** unwind-cursor report", "*** end of report ***"]
            .map(|line| text.matches(line).count());
        assert_eq!(found, [count; 2], "{}: {:?}, {name}:\n{text}", self.case, self.end);
    }

    /// Checks that standard error has one report, with these parts in this order.
    #[track_caller]
    pub fn assert_report_has(&self, parts: &[&str]) {
        self.assert_reports(ERRORS, 1);
        let text = self.file(ERRORS);
        let mut rest = text.split_once("*** unwind-cursor report").unwrap().1;
        for part in parts {
            let found = rest.split_once(part);
            rest = found.unwrap_or_else(|| panic!("{}: no {part:?} in\n{text}", self.case)).1;
        }
    }

    /// Compares the end, and each file whose name does not begin with `ours-`.
    #[track_caller]
    pub fn assert_same_as(&self, alone: &Self) {
        for name in self.files.keys().chain(alone.files.keys()) {
            let [ours, theirs] = [self, alone].map(|outcome| outcome.file(name));
            if !name.starts_with("ours-") && ours != theirs {
                let same = ours.lines().zip(theirs.lines()).take_while(|(a, b)| a == b).count();
                let [ours, theirs] = [ours, theirs].map(|text| text.lines().nth(same));
                panic!(
                    "{}: {name}:{} has {ours:?} with us, and {theirs:?} without. Ends: {:?}, {:?}",
                    self.case,
                    same + 1,
                    self.end,
                    alone.end
                );
            }
        }
        self.assert_end(alone.end);
    }
}

/// Runs `host` for each case. A test can call this or its like only once, and does so first.
pub fn run<C: Copy + Debug>(cases: &[C], host: impl FnOnce(C)) -> Vec<(C, Outcome)> {
    run_under(&[], cases, host)
}

/// Like [`run`], with these words before the host's command line.
pub fn run_under<C: Copy + Debug>(
    launcher: &[&str],
    cases: &[C],
    host: impl FnOnce(C),
) -> Vec<(C, Outcome)> {
    if let Ok(index) = std::env::var(CASE) {
        // SAFETY: The kernel only reads the limits.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        host(cases[index.parse::<usize>().unwrap()]);
        // SAFETY: No memory is involved. The harness would write to descriptors that are now the host's.
        unsafe { libc::_exit(0) };
    }
    let run_one = |(index, &case): (usize, &C)| (case, start(launcher, index, format!("{case:?}")));
    cases.iter().enumerate().map(run_one).collect()
}

/// Runs each case without us and with us, checks that this makes no difference, and returns the
/// latter. The second argument of `host` says whether it is to use us.
pub fn compare<C: Copy + Debug>(cases: &[C], host: impl FnOnce(C, bool)) -> Vec<(C, Outcome)> {
    compare_under(&[], cases, host)
}

/// Like [`compare`], with these words before the host's command line.
pub fn compare_under<C: Copy + Debug>(
    launcher: &[&str],
    cases: &[C],
    host: impl FnOnce(C, bool),
) -> Vec<(C, Outcome)> {
    let pairs: Vec<_> = cases.iter().flat_map(|&case| [(case, false), (case, true)]).collect();
    let mut outcomes =
        run_under(launcher, &pairs, |(case, with_us)| host(case, with_us)).into_iter();
    let next_pair = |&case: &C| {
        let [(_, alone), (_, with_us)] = [(); 2].map(|()| outcomes.next().unwrap());
        with_us.assert_same_as(&alone);
        (case, with_us)
    };
    cases.iter().map(next_pair).collect()
}

/// The words that run this program, under the emulator if there is one.
pub fn own_program() -> Vec<String> {
    let emulator = process::emulator().unwrap_or_default();
    let program = std::env::current_exe().unwrap().display().to_string();
    emulator.split_whitespace().map(String::from).chain([program]).collect()
}

fn start(launcher: &[&str], index: usize, case: String) -> Outcome {
    let (directory, thread) = (Scratch::directory(), std::thread::current());
    let test = thread.name().expect("the harness names a thread after its test");
    let program = own_program();
    let mut words = launcher.iter().copied().chain(program.iter().map(String::as_str));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--exact", test, "--include-ignored", "--nocapture"]);
    command.arg("--test-threads=2").env(CASE, index.to_string()).env("RUST_BACKTRACE", "0");
    // qemu's forked child can hang on the lock of an old GLib's own allocator.
    command.env("G_SLICE", "always-malloc");
    command.current_dir(&directory.0).stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(File::create(directory.0.join(ERRORS)).unwrap());

    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let deadline = Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    let has_hung = child.try_wait().unwrap().is_none();
    child.kill().unwrap();
    let end = End::from_wait_status(child.wait().unwrap().into_raw());

    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry.unwrap();
        let text = String::from_utf8_lossy(&std::fs::read(entry.path()).unwrap()).into_owned();
        (entry.file_name().into_string().unwrap(), text)
    };
    let outcome = Outcome { case, end, files: directory.0.read_dir().unwrap().map(read).collect() };
    assert!(!has_hung, "{} has hung:\n{}", outcome.case, outcome.file(ERRORS));
    outcome
}
