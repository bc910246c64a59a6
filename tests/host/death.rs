//! After a report, the process ends as it would have.

use std::sync::Barrier;
use std::time::Duration;

use support::process;
use unwind_cursor::crash;

use crate::acts::{self, Crash};
use crate::child::{self, ERRORS, End};

/// Runs a program as the first process of a PID namespace, whose `/proc` is still the outer one's.
const AS_PID_1: [&str; 6] =
    ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"];

fn crash_beside_a_thread(crash: Crash, with_us: bool) {
    #[inline(never)]
    fn bystander(started: &Barrier) {
        started.wait();
        loop {
            std::thread::park();
        }
    }
    static STARTED: Barrier = Barrier::new(2);
    acts::remove_rusts_handlers();
    if with_us {
        // On a busy machine, a thread can take longer than the usual second to answer. But the
        // emulator has one of its own, which never does.
        let patience = Duration::from_secs(if process::emulator().is_some() { 0 } else { 60 });
        crash::builder().thread_timeout(patience).watchdog(Duration::ZERO).install().unwrap();
    }
    std::thread::spawn(|| bystander(&STARTED));
    STARTED.wait();
    crash.happen();
    acts::note("fate", "went on");
}

#[test]
fn each_crash_ends_the_process_by_its_own_signal() {
    for (crash, outcome) in child::compare(&Crash::ALL, crash_beside_a_thread) {
        outcome.assert_end(End::Signal(crash.signal()));
        outcome.assert_report_has(&["Crash::happen"]);
        if process::emulator().is_none() {
            outcome.assert_report_has(&["Crash::happen", "bystander"]);
        }
    }
}

#[test]
fn a_trap_is_fatal_even_if_its_signal_is_ignored() {
    let host = |crash: Crash, with_us| {
        // SAFETY: No memory is involved.
        unsafe { libc::signal(crash.signal(), libc::SIG_IGN) };
        crash_beside_a_thread(crash, with_us);
    };
    for (crash, outcome) in child::compare(&[Crash::Trap, Crash::IllegalInstruction], host) {
        outcome.assert_end(End::Signal(crash.signal()));
        outcome.assert_reports(ERRORS, 1);
    }
}

#[test]
#[ignore = "needs user and PID namespaces: tests/run"]
fn real_kernel_namespaces_pid_1_dies_of_each_crash_with_every_thread_reported() {
    let host = |crash, with_us| {
        acts::note("process", std::process::id().to_string());
        crash_beside_a_thread(crash, with_us);
    };
    for (_, outcome) in child::compare_under(&AS_PID_1, &Crash::ALL, host) {
        assert_eq!(outcome.file("process"), "1\n", "{}", outcome.file(ERRORS));
        assert_eq!(outcome.file("fate"), "");
        assert_ne!(outcome.end, End::Exit(0));
        // `abort` cannot end this process by SIGABRT, and goes on to a fault.
        let report = outcome.file(ERRORS);
        assert!(
            ["Crash::happen", "bystander", "*** end of report ***"]
                .iter()
                .all(|part| report.contains(part)),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs user and PID namespaces: tests/run"]
fn real_kernel_namespaces_pid_1_survives_a_sent_signal_and_its_later_crash_is_reported() {
    let host = |signal, with_us| {
        acts::remove_rusts_handlers();
        if with_us {
            crash::builder().also_on(libc::SIGTERM).install().unwrap();
        }
        support::signal::raise(signal);
        acts::note("fate", "went on");
        Crash::IllegalInstruction.happen();
    };
    for (_, outcome) in child::compare_under(&AS_PID_1, &[libc::SIGTERM, libc::SIGSEGV], host) {
        assert_eq!(outcome.file("fate"), "went on\n", "{}", outcome.file(ERRORS));
        outcome.assert_reports(ERRORS, 2);
        assert!(outcome.file(ERRORS).contains("SIGILL"));
    }
}
