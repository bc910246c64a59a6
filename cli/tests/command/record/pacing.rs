//! How much of a thread's time our work may take.

#[path = "../../../src/record/pace.rs"]
mod pace;

use std::time::{Duration, Instant};

#[test]
fn work_that_is_slow_once_is_forgiven_and_work_that_stays_slow_is_not() {
    let mut pace = pace::Pace::default();
    let mut is_due_after_slow_work = || {
        pace.note(Instant::now() - Duration::from_secs(5), 100);
        std::thread::sleep(Duration::from_millis(110));
        pace.is_due()
    };
    assert!(is_due_after_slow_work());
    assert!(!is_due_after_slow_work());
}
