//! Whether the program behaves as it would without us.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use support::fixture::Scratch;

use super::{Folded, PERF, PTRACE, record_command, shares};
use crate::target::{Target, wait_until};
use crate::{command, feed};

/// A recording of a program that counts signals until its input ends, in a group of their own.
struct Counting {
    directory: Scratch,
    recorder: Target,
    program: i32,
}

impl Counting {
    fn start(way: &str) -> Self {
        let directory = Scratch::directory();
        let mut record = record_command(&directory, &format!("{way} -o out.folded sh -c"));
        record.arg(format!("echo $$ > id; exec {} signals 100", shares().display()));
        let recorder = Target::start(record.process_group(0));
        let program =
            std::fs::read_to_string(directory.0.join("id")).unwrap().trim().parse().unwrap();
        Self { directory, recorder, program }
    }

    /// Waits until the signal has left both processes' queues.
    fn send(&self, to: i32, signal: i32) {
        // SAFETY: No memory is involved, and these are the test's own processes.
        assert_eq!(unsafe { libc::kill(to, signal) }, 0);
        for id in [self.recorder.id() as i32, self.program] {
            // A recorder that has stopped may have a SIGCHLD waiting.
            let pending = || u64::from_str_radix(&status(id, "ShdPnd"), 16).unwrap();
            wait_until("the signal is taken", || pending() & (1 << (signal - 1)) == 0);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }

    /// Returns the program's last words.
    fn end(&mut self) -> String {
        self.recorder.child.stdin = None;
        self.recorder.line()
    }
}

fn status(process: i32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap()[1..].trim().into()
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_each_signal_reaches_the_program_once() {
    for way in [PERF, PTRACE] {
        let mut run = Counting::start(way);
        let (recorder, program) = (run.recorder.id() as i32, run.program);
        // As by Ctrl-C, as by a service manager, and as by anyone.
        run.send(-recorder, libc::SIGINT);
        run.send(recorder, libc::SIGINT);
        run.send(program, libc::SIGRTMIN());
        // As by Ctrl-Z and `fg`.
        run.send(-recorder, libc::SIGTSTP);
        wait_until("both have stopped", || {
            status(recorder, "State").starts_with('T')
                && status(program, "State").starts_with(['T', 't'])
        });
        run.send(-recorder, libc::SIGCONT);
        assert_eq!(run.end(), "3 signals");
        assert_eq!(run.recorder.child.wait().unwrap().code(), Some(7));
        assert!(Folded::read(&run.directory).count(&["main;spin"]) > 100);
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_the_program_goes_on_if_we_are_killed_and_the_old_file_stays() {
    for way in [PERF, PTRACE] {
        let mut run = Counting::start(way);
        std::fs::write(run.directory.0.join("out.folded"), "old").unwrap();
        run.recorder.child.kill().unwrap();
        run.recorder.child.wait().unwrap();
        assert_eq!(run.end(), "0 signals");
        assert_eq!(run.directory.run("ls -A; cat out.folded"), "id\nout.folded\nold");
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_crash_is_passed_on_and_leaves_a_profile() {
    for way in [PERF, PTRACE] {
        let directory = Scratch::directory();
        let mut record = record_command(&directory, &format!("{way} -o out.folded sh -c"));
        let run =
            record.arg(format!("ulimit -c 0; exec {} crash 200", shares().display())).output();
        assert_eq!(run.unwrap().status.signal(), Some(libc::SIGSEGV));
        assert!(Folded::read(&directory).count(&["main;half"]) > 50);
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_the_program_has_the_streams_and_the_state_that_we_were_given() {
    let script = "cat; echo to-err >&2; ulimit -n; ls /proc/self/fd; exec grep -e SigBlk -e SigIgn /proc/self/status";
    let run = |before: &str| {
        let directory = Scratch::directory();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' HUP; ulimit -Sn 500; exec {before} sh -c '{script}'")]);
        feed(shell.current_dir(&directory.0), b"input\n")
    };
    let (plain, unwind) = (run("").out, command().get_program().to_owned());
    assert!(plain.starts_with("input\n500\n"), "{plain}");
    for way in [PERF, PTRACE, "--duration 0"] {
        let recorded = run(&format!("{} record {way}", unwind.display()));
        assert_eq!((recorded.out, recorded.err.contains("to-err\n")), (plain.clone(), true));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_stop_does_not_make_epoll_wait_fail() {
    for way in [PTRACE, "--wall"] {
        let (run, _) =
            super::record(&Scratch::directory(), &format!("{way} --rate 5000 SHARES polls 400"));
        assert_eq!(run.out, "0 failures\n");
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_ctrl_c_ends_the_recording_of_a_running_process() {
    let (directory, target) =
        (Scratch::directory(), Target::start(Command::new(shares()).args(["signals", "1"])));
    let mut recorder =
        record_command(&directory, &format!("-o out.folded --wall -p {}", target.id()))
            .spawn()
            .unwrap();
    wait_until("it is traced", || status(target.id() as i32, "TracerPid") != "0");
    std::thread::sleep(std::time::Duration::from_millis(300));
    // SAFETY: No memory is involved, and it is the test's own process.
    unsafe { libc::kill(recorder.id() as i32, libc::SIGINT) };
    assert!(recorder.wait().unwrap().success());
    assert!(Folded::read(&directory).count(&[";main;"]) > 0);
    assert_eq!(status(target.id() as i32, "TracerPid"), "0");
}

#[test]
#[ignore = "needs seccomp: tests/run"]
fn real_kernel_with_both_ways_forbidden_the_settings_are_named_and_nothing_runs() {
    let (directory, mut confined) = (Scratch::directory(), Command::new(shares()));
    confined.arg("without-perf").arg(shares()).arg("without-ptrace").arg(command().get_program());
    let run = feed(confined.args(["record", "touch", "ran"]).current_dir(&directory.0), b"");
    run.assert_failure(&["kernel.perf_event_paranoid", "kernel.yama.ptrace_scope"]);
    assert_eq!(directory.run("ls -A"), "");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_program_that_cannot_be_run_has_a_shells_status() {
    let directory = Scratch::directory();
    for (words, status, cause) in
        [("./missing", 127, "No such file"), ("--ptrace /dev/null", 126, "Permission denied")]
    {
        let run = feed(&mut record_command(&directory, words), b"");
        assert!(run.status == Some(status) && run.err.contains(cause), "{}", run.err);
    }
    feed(&mut record_command(&directory, "-p 2000000000"), b"")
        .assert_failure(&["no such process"]);
    assert_eq!(directory.run("ls -A"), "");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_ctrl_c_reaches_a_program_that_has_left_the_group() {
    let directory = Scratch::directory();
    let mut recorder =
        Target::start(record_command(&directory, "setsid SHARES endless 1e6").process_group(0));
    // SAFETY: No memory is involved, and it is the test's own group.
    unsafe { libc::kill(-(recorder.id() as i32), libc::SIGINT) };
    wait_until("it has ended", || recorder.child.try_wait().unwrap().is_some());
    assert_eq!(recorder.child.wait().unwrap().signal(), Some(libc::SIGINT));
    assert_eq!(directory.run("ls -A"), "profile.svg\n");
}
