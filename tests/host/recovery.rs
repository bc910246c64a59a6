//! A handler that was installed before ours, and recovers from the faults that it expects.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use support::fixture::Mapping;
use support::signal;
use unwind_cursor::crash;

use crate::acts::{self, Crash};
use crate::child::{self, ERRORS, End};

const FAULTS: usize = 3;
const GIVEN_UP: i32 = 70;

/// What the handler does at a fault that it does not expect.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Otherwise {
    RestoresDefault,
    Aborts,
    Exits,
}

/// The page that the handler makes writable, as a collector's write barrier does.
static PAGE: AtomicU64 = AtomicU64::new(0);
static OTHERWISE: std::sync::OnceLock<Otherwise> = std::sync::OnceLock::new();

extern "C" fn collector(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: The kernel passed `info`, and the page is the host's own.
    unsafe {
        let address = (*info).si_addr();
        if address as u64 == PAGE.load(Relaxed) {
            libc::mprotect(address, 1, libc::PROT_READ | libc::PROT_WRITE);
            return;
        }
        match OTHERWISE.wait() {
            Otherwise::RestoresDefault => _ = libc::signal(signal, libc::SIG_DFL),
            Otherwise::Aborts => libc::abort(),
            Otherwise::Exits => libc::_exit(GIVEN_UP),
        }
    }
}

/// Recovers from some faults, and then really crashes.
fn host((otherwise, goes_first): (Otherwise, Option<bool>), with_us: bool) {
    let page = Mapping::new(4096);
    PAGE.store(page.start, Relaxed);
    OTHERWISE.set(otherwise).unwrap();
    signal::install(libc::SIGSEGV, libc::SA_ONSTACK, collector);
    match goes_first {
        _ if !with_us => {}
        None => crash::install().unwrap(),
        Some(goes_first) => crash::builder().earlier_handlers_first(goes_first).install().unwrap(),
    }
    for _ in 0..FAULTS {
        page.protect(libc::PROT_READ);
        // SAFETY: Nothing else uses the page.
        unsafe { acts::store(page.start) };
        acts::note("faults", format!("recovered, and blocks {:#x}", acts::set_mask(0)));
    }
    Crash::NullPointer.happen();
}

/// `reports` says how many there should be, for what the handler does at the real crash.
fn check(goes_first: Option<bool>, reports: impl Fn(Otherwise) -> usize) {
    let ends = [
        (Otherwise::RestoresDefault, End::Signal(libc::SIGSEGV)),
        (Otherwise::Aborts, End::Signal(libc::SIGABRT)),
        (Otherwise::Exits, End::Exit(GIVEN_UP)),
    ];
    let outcomes = child::compare(&ends.map(|(otherwise, _)| (otherwise, goes_first)), host);
    for ((otherwise, end), (_, outcome)) in ends.into_iter().zip(outcomes) {
        outcome.assert_end(end);
        assert_eq!(outcome.file("faults").lines().count(), FAULTS);
        outcome.assert_reports(ERRORS, reports(otherwise));
        let last = outcome.file(ERRORS).rsplit("*** unwind-cursor report").next().unwrap();
        assert_eq!(last.contains("Crash::happen"), reports(otherwise) > 0, "{last}");
    }
}

#[test]
fn by_default_only_the_real_crash_is_reported() {
    check(None, |_| 1);
}

#[test]
fn an_earlier_handler_that_goes_first_hides_only_a_crash_at_which_it_exits() {
    check(Some(true), |otherwise| usize::from(otherwise != Otherwise::Exits));
}

#[test]
fn an_earlier_handler_that_goes_second_recovers_after_each_report() {
    check(Some(false), |_| FAULTS + 1);
}
