//! Running programs, under the emulator if the tests themselves are.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output};

const CHILD: &str = "UNWIND_CURSOR_TEST_CHILD";

/// The command line of the emulator that runs these tests, if one does.
pub fn emulator() -> Option<String> {
    let arch = std::env::consts::ARCH.to_uppercase();
    std::env::var(format!("CARGO_TARGET_{arch}_UNKNOWN_LINUX_GNU_RUNNER")).ok()
}

/// A command for a program of the architecture under test.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let Some(emulator) = emulator() else { return Command::new(program) };
    let mut words = emulator.split_whitespace();
    let mut command = Command::new(words.next().expect("the runner is not empty"));
    command.args(words).arg(program);
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot run {:?}: {error}. tests/run installs the tools.", command.get_program())
    });
    let Output { status, stdout, stderr } = &output;
    let (stdout, stderr) = (String::from_utf8_lossy(stdout), String::from_utf8_lossy(stderr));
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    stdout.into_owned()
}

/// Whether this process was started by [`rerun`].
pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Runs the current test again, alone, in `executable`, which is this program or a copy of it.
#[track_caller]
pub fn rerun(executable: &Path, environment: &[(&str, &str)]) {
    let thread = std::thread::current();
    let test = thread.name().expect("the harness names a thread after its test");
    let mut child = command(executable);
    child.args(["--exact", test, "--include-ignored", "--nocapture", "--test-threads=2"]);
    let output = succeed(child.env(CHILD, "1").envs(environment.iter().copied()));
    assert!(output.contains("ok. 1 passed"), "the child did not run {test}:\n{output}");
    output.lines().filter(|line| line.starts_with("figure:")).for_each(|line| println!("{line}"));
}

/// Runs `body` in a process of its own: one that has not walked yet, and whose signal handlers
/// and limits it may change.
#[track_caller]
pub fn isolated(body: impl FnOnce()) {
    if is_child() { body() } else { rerun(&std::env::current_exe().unwrap(), &[]) }
}

/// Runs `body` in a forked child, and returns its wait status. A child that hangs gets SIGALRM.
pub fn forked(body: impl FnOnce() -> bool) -> i32 {
    // SAFETY: The child runs only `body`, which callers keep to what is allowed there.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "fork: {}", std::io::Error::last_os_error());
        if child == 0 {
            libc::alarm(120);
            libc::_exit(i32::from(!body()));
        }
        let mut status = 0;
        while libc::waitpid(child, &mut status, 0) != child {
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EINTR));
        }
        status
    }
}

/// `full` in a release build on real hardware, and less where everything is many times slower.
pub fn scaled(full: usize) -> usize {
    full / if cfg!(debug_assertions) { 20 } else { 1 } / if emulator().is_some() { 10 } else { 1 }
}
