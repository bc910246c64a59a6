//! The crash handler: what each way of dying prints, and how the process then ends.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM, SIGTRAP};
use support::fixture::{self, Scratch};
use support::process;

use crate::{assert_in_order, unwind, victim};

const BEGIN: &str = "*** unwind-cursor report, version 1 ***\n";
const END: &str = "*** end of report ***\n";

struct Death {
    status: ExitStatus,
    out: String,
    err: String,
}

fn run(program: &Path, arguments: &str) -> Death {
    let mut command = process::command(program);
    command.args(arguments.split(' ')).stdin(Stdio::null());
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (id, (_running, ended)) = (child.id() as i32, mpsc::channel::<()>());
    // One that never dies should fail its test, and not hold up the rest.
    std::thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(120)) == Err(mpsc::RecvTimeoutError::Timeout) {
            // SAFETY: No memory is involved, and the child is still being waited for.
            unsafe { libc::kill(id, libc::SIGKILL) };
        }
    });
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Death { status: output.status, out, err }
}

fn bug(function: &str) -> String {
    let flags = "g++ -O1 -g -fno-omit-frame-pointer -fno-stack-protector -U_FORTIFY_SOURCE -Wno-use-after-free";
    format!("library={}:{function}", fixture::build_library("bugs.cpp", flags).display())
}

/// Checks that `text` has one whole report, with each of `parts` in order.
#[track_caller]
fn assert_report(text: &str, parts: &[&str]) {
    assert_eq!((text.matches(BEGIN).count(), text.matches(END).count()), (1, 1), "{text}");
    assert_in_order(text, &[&[BEGIN], parts, &["build-id ", END]].concat());
}

/// Checks the report on standard error, and the signal that ended the process.
#[track_caller]
fn check(arguments: &str, signal: i32, parts: &[&str]) -> String {
    let Death { status, err, .. } = run(&victim(), arguments);
    assert_report(&err, parts);
    assert_eq!(status.signal(), Some(signal), "{status}\n{err}");
    err
}

#[test]
fn a_report_has_the_cause_the_registers_and_every_thread_without_the_allocator() {
    let register = format!("{} 0x", unwind_cursor::native::IP);
    let report = check(
        "null-read thread",
        SIGSEGV,
        &[
            "SIGSEGV at 0x0000000000000010: address not mapped (use of a null pointer)\nProcess ",
            "Z\n\nThread ",
            &register,
            "\n#0 0x",
            "(interrupted)\n",
            " victim::die+0x",
            "/victim+0x",
            " _start+0x",
            "\"wor\\x0aker\"\n#0 0x",
            " victim::wait_for_ever+0x",
        ],
    );
    let notes = process::succeed(fixture::tool("readelf").arg("-n").arg(victim()));
    let build_id = notes.split("Build ID: ").nth(1).unwrap().trim_start().lines().next().unwrap();
    assert!(
        report.contains(&format!("build-id {build_id} [{}]\n", victim().display())),
        "{report}"
    );
    assert!(!report.contains("guessed") && !report.contains("stops here"), "{report}");
}

#[test]
fn each_signal_is_reported_and_still_ends_the_process() {
    let arithmetic =
        if cfg!(target_arch = "x86_64") { "division by zero" } else { "SIGFPE: sent by" };
    for (way, signal, cause) in [
        (bug("illegal_instruction"), SIGILL, "illegal instruction"),
        (bug("breakpoint"), SIGTRAP, "breakpoint"),
        (bug("divide_by_zero"), SIGFPE, arithmetic),
        (bug("read_past_file"), SIGBUS, "past the end of a mapped file"),
        ("abort".into(), SIGABRT, "SIGABRT: the program aborted"),
        (format!("raise={SIGTERM}"), SIGTERM, "SIGTERM: sent by process "),
    ] {
        check(&way, signal, &[cause, " victim::die+0x", " _start+0x"]);
    }
}

#[test]
fn a_call_through_a_bad_pointer_is_recognised_and_leads_to_its_caller() {
    for (way, cause) in
        [("null-call", "(call through a null pointer)"), ("wild-call", "holds no code)")]
    {
        let report = check(way, SIGSEGV, &[cause, "(interrupted)\n#1 0x", " _start+0x"]);
        let caller = report.lines().find(|line| line.starts_with("#1 ")).unwrap();
        assert!(caller.contains(" victim::die") && caller.ends_with("(guessed)"), "{report}");
    }
}

/// Rust's own handler then aborts, which must print no second report.
#[test]
fn an_overflow_is_recognised_and_its_recursion_folded() {
    for (way, signal, root) in [
        ("overflow", SIGABRT, " victim::main+0x"),
        ("thread-overflow", SIGABRT, "thread_start+0x"),
        ("c-thread-overflow", SIGSEGV, "on_thread::start+0x"),
    ] {
        let report = check(
            way,
            signal,
            &["(stack overflow)", " victim::recurse+0x", " repeat the last 1\n", root],
        );
        assert!(report.lines().count() < 100, "{report}");
    }
    check("irregular-recursion", SIGSEGV, &["\n#200 ", " are left out\n", " victim::main+0x"]);
}

#[test]
fn a_smashed_stack_gives_what_is_left_and_says_why_it_stops() {
    check(
        &format!("{} thread", bug("smash_stack")),
        SIGSEGV,
        &["\n#0 0x", "... the walk stops here: "],
    );
}

#[test]
fn a_locked_or_destroyed_heap_is_no_obstacle() {
    check(
        &format!("{} thread", bug("double_free")),
        SIGABRT,
        &[" double_free+0x", "wait_for_ever"],
    );
    let Death { status, err, .. } = run(&victim(), &bug("destroy_heap"));
    assert_report(&err, &[" destroy_heap+0x", " victim::main+0x"]);
    assert!(!err.contains("guessed"), "{err}");
    assert!(matches!(status.signal(), Some(SIGABRT | SIGSEGV)));
}

#[test]
fn crashes_in_a_handler_a_library_and_a_child_are_reported() {
    check(
        "in-handler",
        SIGSEGV,
        &["victim::read_from", "(signal frame)\n", "(interrupted)\n", "victim::main"],
    );
    check(
        &bug("in_template"),
        SIGSEGV,
        &[" shop::Shelf<long>::take(long const volatile*)+0x", "/bugs-"],
    );
    let Death { status, err, .. } = run(&victim(), "child");
    assert_report(&err, &["victim::read_from", "process::forked"]);
    assert_eq!(status.code(), Some(SIGSEGV));
}

#[test]
fn a_thread_that_is_about_to_be_cancelled_still_reports() {
    check("cancelled", SIGSEGV, &[" victim::die+0x"]);
}

#[test]
fn a_process_without_a_free_descriptor_still_has_names_and_threads() {
    check("no-descriptor thread", SIGSEGV, &[" victim::die+0x", " victim::wait_for_ever+0x"]);
}

#[test]
fn output_that_is_closed_broken_or_full_does_not_change_the_end() {
    for scene in ["closed-stderr", "broken-pipe"] {
        let death = run(&victim(), &format!("null-read {scene}"));
        assert_eq!(death.status.signal(), Some(SIGSEGV), "{scene}");
    }
    let report = check("null-read stuck-descriptor", SIGSEGV, &["victim::die"]);
    assert!(report.contains("the report got stuck while"), "{report}");
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "qemu itself gets stuck, as it writes of the death")]
fn real_kernel_nor_does_a_full_pipe_for_standard_error() {
    assert_eq!(run(&victim(), "null-read stuck-pipe").status.signal(), Some(SIGSEGV));
}

#[test]
fn a_report_goes_to_a_descriptor_or_a_callback() {
    for (scene, prefix) in [("stdout", ""), ("callback", "> ")] {
        let Death { out, err, .. } = run(&victim(), &format!("null-read {scene}"));
        assert_report(&out, &["victim::die"]);
        assert!(out.lines().all(|line| line.starts_with(prefix)) && !err.contains(BEGIN), "{out}");
    }
}

#[test]
fn a_callback_that_crashes_or_hangs_loses_neither_the_report_nor_the_signal() {
    for (scene, failure) in [("crashing-callback", "crashed"), ("stuck-callback", "got stuck")] {
        let report =
            check(&format!("abort thread {scene}"), SIGABRT, &["victim::die", "wait_for_ever"]);
        assert!(report.contains(&format!("the report {failure} while")), "{report}");
    }
}

#[test]
fn the_previous_handler_gets_the_signal_as_it_came() {
    let Death { status, err, .. } = run(&victim(), "null-read previous-handler");
    assert_report(&err, &[]);
    assert_eq!(status.code(), Some(16), "its exit status is the fault's address");
}

#[test]
fn threads_that_crash_together_give_one_report() {
    for _ in 0..5 {
        check("together", SIGSEGV, &["victim::read_from", "\nThread "]);
    }
}

#[test]
fn a_thread_that_does_not_answer_is_listed_and_threads_can_be_left_out() {
    check(
        "null-read deaf-thread thread",
        SIGSEGV,
        &["\"deaf\"\nIt did not answer in time.\n", "wait_for_ever"],
    );
    assert_eq!(check("null-read thread one-thread", SIGSEGV, &[]).matches("\nThread ").count(), 1);
}

#[test]
fn a_dump_by_signal_or_by_hand_lets_the_program_go_on() {
    for way in [format!("raise={}", libc::SIGUSR2), "by-hand".into()] {
        let Death { status, out, err } = run(&victim(), &format!("{way} thread"));
        assert_report(&err, &["victim::die", "victim::main", "victim::wait_for_ever"]);
        assert!(!err.contains("unwind_cursor::"), "{err}");
        assert_eq!((status.code(), &*out), (Some(0), "went on\n"));
    }
}

#[test]
fn a_stripped_librarys_report_gets_its_lines_where_only_the_debug_file_is() {
    let (directory, way) = (Scratch::directory(), bug("in_template"));
    let built = way.strip_prefix("library=").unwrap().split(':').next().unwrap();
    directory.run(&format!("mkdir store; $OBJCOPY --only-keep-debug {built} store/shop.so.debug; $OBJCOPY -S {built} shop.so"));
    let report =
        check(&format!("library={}/shop.so:in_template", directory.0.display()), SIGSEGV, &[]);
    directory.run("$CXX -shared -fPIC -g $FIXTURES/lines.cpp -o shop.so");

    let log: String = report.lines().map(|line| format!("12:00:01 app: {line}\r\n")).collect();
    let run = unwind(&directory.0, "symbolize --debug-dir store", log);
    let place = format!("bugs.cpp:{}:", fixture::line_of("bugs.cpp", "bad read"));
    assert_in_order(
        &run.out,
        &["12:00:01 app: #0 ", " in shop::Shelf<long>::take(", &place, "#1 ", "end of report"],
    );
    assert!(run.err.contains("shop.so: from another build"), "{}", run.err);
}

#[test]
fn a_symbolizer_adds_lines_after_the_plain_report_or_is_given_up() {
    let emulator = process::emulator().map(|words| words.replace(' ', "|") + "|");
    let command =
        format!("{}{}|symbolize", emulator.unwrap_or_default(), env!("CARGO_BIN_EXE_unwind"));
    let Death { status, err, .. } =
        run(&victim(), &format!("{} symbolizer={command}", bug("in_template")));
    let (plain, with_lines) = err.split_at(err.find(END).unwrap() + END.len());
    assert_report(plain, &[]);
    assert_report(
        with_lines,
        &[&format!("bugs.cpp:{}:", fixture::line_of("bugs.cpp", "bad read"))],
    );
    assert_eq!(status.signal(), Some(SIGSEGV));

    assert!(
        check("null-read slow-symbolizer", SIGSEGV, &[])
            .contains("the symbolizer failed: timed out")
    );
}

#[test]
fn a_profiler_changes_neither_the_report_nor_the_end() {
    let report = check("overflow profiler", SIGABRT, &["(stack overflow)"]);
    assert!(!report.contains("unwind-sampler"), "{report}");
    // qemu has a thread of its own.
    let silent = usize::from(process::emulator().is_some());
    assert_eq!(report.matches("did not answer").count(), silent, "{report}");
}

#[test]
fn a_long_walk_is_not_taken_for_a_stuck_one() {
    check(
        "deep-overflow stuck-soon one-thread",
        SIGABRT,
        &[" repeat the last 1\n", "thread_start"],
    );
}

#[test]
fn a_crash_is_reported_beside_endless_dumps_and_before_main_can_return() {
    check("beside-dumps", SIGSEGV, &["victim::read_from"]);
    let Death { status, out, .. } = run(&victim(), "main-returns slow-callback one-thread");
    assert_report(&out, &["victim::read_from"]);
    assert_eq!(status.signal(), Some(SIGSEGV));
}

#[test]
fn a_crash_after_a_signal_that_the_program_survived_is_reported_too() {
    let Death { status, err, .. } = run(&victim(), "term-then-crash graceful");
    assert_in_order(&err, &[BEGIN, "SIGTERM", END, BEGIN, "SIGSEGV", END]);
    assert_eq!(status.signal(), Some(SIGSEGV));
}

#[test]
fn a_dump_whose_callback_crashes_still_has_every_thread() {
    let Death { status, err, .. } =
        run(&victim(), &format!("raise={} thread crashing-callback", libc::SIGUSR2));
    assert_report(&err, &["victim::die", "wait_for_ever"]);
    assert!(status.success());
}

#[test]
fn a_fatal_signal_from_outside_waits_for_the_end_of_a_dump_and_is_reported() {
    for signal in [SIGABRT, SIGTERM] {
        let mut command = process::command(victim());
        let mut child = command
            .args([&format!("raise={}", libc::SIGUSR2), "slow-callback"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut out, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        out.read_line(&mut text).unwrap();
        // SAFETY: No memory is involved, and the child has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        out.read_to_string(&mut text).unwrap();
        assert_in_order(&text, &[BEGIN, "SIGUSR2", END, BEGIN, "sent by process", END]);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
    }
}
