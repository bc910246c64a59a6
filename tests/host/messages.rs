//! The report has what the program said as it died.

use std::hint::black_box;

use unwind_cursor::crash;

use crate::acts::Crash;
use crate::child::{self, ERRORS, End};

/// The rest of the one line of the report that begins so.
#[track_caller]
fn line_after<'a>(report: &'a str, start: &str) -> &'a str {
    let lines: Vec<_> = report.lines().filter_map(|line| line.strip_prefix(start)).collect();
    assert_eq!(lines.len(), 1, "{report}");
    lines[0]
}

#[test]
fn a_panic_that_aborts_has_its_place_and_message_on_one_line() {
    extern "C" fn cannot_unwind() {
        panic!("page {} is torn\n*** and more", black_box(17));
    }
    let host = |on_new_thread| {
        crash::install().unwrap();
        if on_new_thread {
            std::thread::spawn(|| cannot_unwind()).join().unwrap()
        } else {
            cannot_unwind()
        }
    };
    for (_, outcome) in child::run(&[false, true], host) {
        outcome.assert_end(End::Signal(libc::SIGABRT));
        outcome.assert_reports(ERRORS, 1);
        let line = line_after(outcome.file(ERRORS), "Panic: ");
        assert!(line.starts_with(file!()) && line.contains("page 17 is torn"), "{line}");
        assert!(line.ends_with("*** and more"), "{line}");
    }
}

#[test]
fn a_panic_that_was_caught_is_not_blamed_for_a_later_crash() {
    let host = |crash: Crash| {
        crash::install().unwrap();
        std::panic::catch_unwind(|| panic!("long ago")).unwrap_err();
        crash.happen();
    };
    for (_, outcome) in child::run(&[Crash::Abort, Crash::NullPointer], host) {
        outcome.assert_reports(ERRORS, 1);
        let errors = outcome.file(ERRORS);
        // The hook that was there before ours has still printed it.
        assert_eq!(errors.matches("long ago").count(), 1, "{errors}");
        assert!(!errors.contains("Panic:") && !errors.contains("Abort message:"), "{errors}");
    }
}

#[test]
fn glibcs_complaint_is_in_the_report() {
    let host = |()| {
        crash::install().unwrap();
        // SAFETY: The second call is the bug, at which glibc aborts.
        unsafe {
            let block = libc::malloc(48);
            libc::free(black_box(block));
            libc::free(black_box(block));
        }
    };
    for (_, outcome) in child::run(&[()], host) {
        outcome.assert_end(End::Signal(libc::SIGABRT));
        outcome.assert_reports(ERRORS, 1);
        let line = line_after(outcome.file(ERRORS), "Abort message: ");
        assert!(line.contains("double free"), "{line}");
    }
}
