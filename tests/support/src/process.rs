//! Running programs, under the emulator if the tests themselves are.

use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, Output};

use crate::fixture::Scratch;

const CHILD: &str = "UNWIND_CURSOR_TEST_CHILD";

/// The command line of the emulator that runs these tests, if one does.
pub fn emulator() -> Option<String> {
    let arch = std::env::consts::ARCH.to_uppercase();
    std::env::var(format!("CARGO_TARGET_{arch}_UNKNOWN_LINUX_GNU_RUNNER")).ok()
}

/// Whether these tests run in `tests/arm64-machine`, on a real kernel but a slow processor.
pub fn is_on_emulated_machine() -> bool {
    std::env::var_os("UNWIND_CURSOR_TEST_MACHINE").is_some()
}

/// A command for a program of the architecture under test.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let emulator = emulator().unwrap_or_default();
    let mut words = emulator.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().expect("there is the program"));
    // Some distributions set it for every user.
    command.args(words).env_remove("DEBUGINFOD_URLS");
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
            // A panic that got out would end the child's only thread, and so the child, with 0.
            let has_passed = catch_unwind(AssertUnwindSafe(body)).unwrap_or(false);
            libc::_exit(i32::from(!has_passed));
        }
        let mut status = 0;
        while libc::waitpid(child, &mut status, 0) != child {
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EINTR));
        }
        status
    }
}

/// Makes each of these system calls fail with EPERM on this thread from now on, as a sandbox does.
pub fn forbid(calls: &[libc::c_long]) {
    filter(calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, libc::SECCOMP_RET_ALLOW);
}

/// Makes any system call of this thread but `exit_group` kill the process.
pub fn forbid_all() {
    filter(&[libc::SYS_exit_group], libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS);
}

fn filter(calls: &[libc::c_long], if_listed: u32, otherwise: u32) {
    let instruction =
        |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = [instruction(libc::BPF_RET, otherwise, 0); 32];
    program[0] = instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
    for (pair, &call) in program[1..].chunks_mut(2).zip(calls) {
        pair[0] = instruction(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1);
        pair[1] = instruction(libc::BPF_RET, if_listed, 0);
    }
    let program =
        libc::sock_fprog { len: 2 * calls.len() as u16 + 2, filter: program.as_mut_ptr() };
    // SAFETY: The kernel copies the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

/// Runs the current test again in a copy of this program that cannot find `_dl_find_object`, as on
/// musl or a glibc before 2.35.
pub fn rerun_without_dl_find_object() {
    let copy = Scratch::edited_copy(&std::env::current_exe().unwrap(), |bytes| {
        let name = b"_dl_find_object\0";
        // The first is in the dynamic string table. The symbol is weak, so it stays unresolved.
        let at = bytes.windows(name.len()).position(|window| window == name).unwrap();
        bytes[at + 1] = b'X';
    });
    rerun(&copy.0, &[]);
}

/// Runs `body` in a process of its own, with `_dl_find_object` and again without.
#[track_caller]
pub fn with_either_loader(body: impl FnOnce()) {
    isolated(body);
    if !is_child() {
        rerun_without_dl_find_object();
    }
}

/// `full` in a release build on real hardware, and less where everything is many times slower.
pub fn scaled(full: usize) -> usize {
    let is_emulated = emulator().is_some() || is_on_emulated_machine();
    full / if cfg!(debug_assertions) { 20 } else { 1 } / if is_emulated { 10 } else { 1 }
}
