//! Whether the counts are true.

use std::process::Command;

use support::fixture::Scratch;

use super::{Folded, PERF, PTRACE, record, record_by, record_command, shares};
use crate::target::{Target, wait_until};
use crate::{command, feed};

/// The program's own clock has measured `milliseconds`.
#[track_caller]
fn assert_true(folded: &Folded, milliseconds: &str, rate: f64) {
    for (name, share) in [(";half;", 50.0), (";third;", 30.0), (";fifth;", 20.0)] {
        assert!((folded.percent(&[name]) - share).abs() < 2.0, "{name}\n{folded:?}");
    }
    let periods = milliseconds.trim().parse::<f64>().unwrap() * rate / 1000.0;
    assert!((folded.count(&[]) as f64 / periods - 1.0).abs() < 0.05, "{periods}\n{folded:?}");
    assert!(folded.percent(&["(cut short)"]) < 0.5, "{folded:?}");
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_give_the_shares_of_threads_and_children() {
    let (run, folded) = record_by(PERF, &Scratch::directory(), "SHARES family 1500");
    assert_true(&folded, &run.out, 997.0);
    assert!(folded.percent(&["main;fifth;spin;inlined_loop"]) > 15.0, "{folded:?}");
}

#[test]
#[ignore = "needs ptrace and seccomp: tests/run"]
fn real_kernel_ptrace_stands_in_for_perf_events_and_gives_the_same_shares() {
    let (directory, unwind) = (Scratch::directory(), command().get_program().to_owned());
    let words = record_command(&directory, "-o out.folded --rate 499 SHARES family 1500");
    let mut confined = Command::new(shares());
    confined.arg("without-perf").arg(unwind).args(words.get_args()).current_dir(&directory.0);
    let run = feed(&mut confined, b"");
    assert!(
        run.err.contains("sampling with ptrace") && run.err.contains("perf_event_paranoid"),
        "{}",
        run.err
    );
    assert_true(&Folded::read(&directory), &run.out, 499.0);
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_wall_time_has_the_waits_too() {
    // Other tests compete for the CPU, so the share that is spent on it can take longer.
    let (run, folded) = record(&Scratch::directory(), "--wall SHARES naps 1000");
    let periods = run.out.trim().parse::<f64>().unwrap() * 0.997;
    assert!((folded.count(&[]) as f64 / periods - 1.0).abs() < 0.05, "{periods}\n{folded:?}");
    for (name, periods) in [("main;half;nap;", 498), ("main;third;nap;", 299)] {
        assert!(folded.count(&[name]).abs_diff(periods) < 40, "{name}\n{folded:?}");
    }
    assert!(folded.count(&["main;fifth;spin"]) > 160, "{folded:?}");
}

fn attach(way: &str) {
    let (directory, target) =
        (Scratch::directory(), Target::start(Command::new(shares()).args(["endless", "1e6"])));
    let (_, folded) =
        record_by(way, &directory, &format!("-p {} --duration 0.6 --by-thread", target.id()));
    let main = format!("({});_start;", target.id());
    for parts in [&[&main, "main;half;"][..], &["worker (", ";third;"], &["main;fifth;"]] {
        assert!(folded.percent(parts) > 5.0, "{parts:?}\n{folded:?}");
    }
    wait_until("it runs as before", || target.states() == "RR");
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_join_a_running_process_and_its_children() {
    attach(PERF);
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_ptrace_joins_a_running_process_and_its_children() {
    attach(PTRACE);
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_that_find_no_room_are_counted() {
    // The program stops us, for longer than any ring lasts. It may end before a ring has room again.
    for script in [
        "kill -STOP $PPID; $0 fifth 2500; kill -CONT $PPID; $0 fifth 1000",
        "kill -STOP $PPID; $0 fifth 3500; kill -CONT $PPID",
    ] {
        let directory = Scratch::directory();
        let mut record = record_command(&directory, "-o out.folded sh -c");
        let run = feed(record.arg(script).arg(shares()), b"");
        let folded = Folded::read(&directory);
        let lost = folded.count(&["(lost)"]);
        assert!(lost > 200 && run.err.contains(" lost, "), "{}\n{folded:?}", run.err);
        assert!((folded.count(&["main;fifth"]) + lost).abs_diff(698) < 70, "{folded:?}");
    }
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_that_are_no_samples_weigh_nothing_when_lost() {
    let directory = Scratch::directory();
    let mut record = record_command(&directory, "-o out.folded --rate 4999 sh -c");
    let run =
        feed(record.arg("kill -STOP $PPID; $0 maps 100; kill -CONT $PPID").arg(shares()), b"");
    let (folded, periods) =
        (Folded::read(&directory), run.out.trim().parse::<f64>().unwrap() * 5.0);
    assert!(folded.count(&["(lost)"]) > 0, "{folded:?}");
    assert!((folded.count(&[]) as f64) < 1.5 * periods, "{periods}\n{folded:?}");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_ptrace_follows_an_exec_by_any_thread() {
    let (_, folded) = record(&Scratch::directory(), "--ptrace SHARES late-exec 1000");
    assert!(
        folded.count(&[]).abs_diff(698) < 70 && folded.count(&["main;fifth"]) > 150,
        "{folded:?}"
    );
}
