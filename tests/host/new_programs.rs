//! `execve`, `posix_spawn` and `fork` under the profiler.

use std::time::Duration;

use unwind_cursor::crash;

use crate::acts::{self, Source};
use crate::child::{self, End};
use crate::successor::{self, NOTES, Program, UNHARMED};

/// Longer than a period of the profiler, and than any kernel's tick.
const WORK: Duration = Duration::from_millis(12);
const MASKS: [u64; 3] = [0, 1 << (libc::SIGPROF - 1) | 1 << (libc::SIGUSR2 - 1), u64::MAX];

/// Runs `body` once signals have had time to become pending under `mask`.
fn after_work(mask: u64, on_new_thread: bool, body: impl FnOnce() + Send) {
    let run = || {
        acts::set_mask(mask);
        acts::work(WORK);
        body();
    };
    if on_new_thread { std::thread::scope(|scope| scope.spawn(run).join().unwrap()) } else { run() }
}

/// Under the emulator each new program is slow to start, and every source is a timer.
fn sources() -> &'static [Source] {
    if support::process::emulator().is_some() { &[Source::Timers] } else { &Source::ALL }
}

fn start(source: Source, with_us: bool) -> Option<impl Sized> {
    with_us.then(|| {
        crash::install().unwrap();
        source.start()
    })
}

#[test]
fn a_program_that_replaces_the_host_is_unharmed() {
    let host = |(source, mask, on_new_thread), with_us| {
        let _profiler = start(source, with_us);
        after_work(mask, on_new_thread, || Program::successor(WORK).exec());
    };
    let ways = [(MASKS[0], true), (MASKS[1], false), (MASKS[2], false), (MASKS[2], true)];
    let with_each_way =
        |&source: &Source| ways.map(|(mask, on_new_thread)| (source, mask, on_new_thread));
    let cases: Vec<_> = sources().iter().flat_map(with_each_way).collect();
    for ((_, mask, _), outcome) in child::compare(&cases, host) {
        outcome.assert_end(UNHARMED);
        assert_eq!(outcome.file(NOTES).starts_with("blocks 0x0,"), mask == 0);
    }
}

#[test]
fn spawned_and_forked_children_are_unharmed() {
    let start_children = || {
        let program = Program::successor(WORK);
        assert_eq!(program.spawn(), UNHARMED);
        assert_eq!(successor::fork(|| program.exec()), UNHARMED);
        let go_on = || {
            let mask = acts::set_mask(0);
            acts::work(WORK);
            acts::note(NOTES, format!("a fork blocks {mask:#x}"));
        };
        assert_eq!(successor::fork(go_on), End::Exit(0));
        acts::note(NOTES, format!("the parent blocks {:#x}", acts::set_mask(0)));
    };
    let host = |source, with_us| {
        let _profiler = start(source, with_us);
        for (mask, on_new_thread) in MASKS.into_iter().zip([false, true, true]) {
            after_work(mask, on_new_thread, start_children);
        }
    };
    for (_, outcome) in child::compare(sources(), host) {
        outcome.assert_end(End::Exit(0));
        assert_eq!(outcome.file(NOTES).lines().count(), 4 * MASKS.len());
    }
}

/// A handler, unlike `SIG_IGN`, does not outlive `execve`.
#[test]
fn a_signal_that_the_host_ignores_stays_ignored_in_a_forked_program() {
    let host = |(), with_us| {
        for signal in [libc::SIGPROF, libc::SIGURG, libc::SIGWINCH] {
            // SAFETY: No memory is involved.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        let _profiler = start(Source::Best, with_us);
        assert_eq!(successor::fork(|| Program::successor(WORK).exec()), UNHARMED);
    };
    for (_, outcome) in child::compare(&[()], host) {
        outcome.assert_end(End::Exit(0));
    }
}
