//! Our handlers on stacks with next to no room, and the report of a stack that has run out.

use std::ffi::c_void;
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::time::Duration;

use support::fixture::Mapping;
use support::signal;
use unwind_cursor::crash;

use crate::acts::{self, Crash, FencedStack, HANDLER_ROOM, Source};
use crate::child::{self, ERRORS, End};
use crate::successor;

#[derive(Clone, Copy, Debug)]
enum Place {
    AlternateStack,
    /// On a thread without an alternate stack.
    Fiber,
}

const PLACES: [Place; 2] = [Place::AlternateStack, Place::Fiber];

/// The room that the kernel takes for a signal here. The least size that it names can be far
/// greater, for registers that this process does not use.
fn signal_frame_size() -> usize {
    let (stack, mut size) = (FencedStack::new(128 << 10), 0);
    stack.make_alternate();
    signal::catching(
        libc::SIGUSR1,
        libc::SA_ONSTACK,
        || signal::raise(libc::SIGUSR1),
        |ucontext| size = stack.range.end as usize - std::ptr::from_mut(ucontext).addr(),
    );
    acts::disable_alternate_stack();
    // On aarch64 the `siginfo_t` lies under the `ucontext_t`.
    size + size_of::<libc::siginfo_t>()
}

impl Place {
    /// A stack with room for little but a signal's frame. Forked children share it.
    fn small_stack(self) -> FencedStack {
        /// For the frames of the host's own that are on a fiber.
        const OWN_FRAMES: usize = if cfg!(debug_assertions) { 2048 } else { 768 };
        let size = signal_frame_size() + HANDLER_ROOM;
        FencedStack::shared(match self {
            Self::AlternateStack => size.max(libc::MINSIGSTKSZ),
            Self::Fiber => size + OWN_FRAMES,
        })
    }

    /// Runs `body` so that signals arrive on `stack`.
    fn run(self, stack: &FencedStack, body: impl FnOnce()) {
        match self {
            Self::AlternateStack => {
                stack.make_alternate();
                body();
                assert!(stack.is_alternate());
                acts::disable_alternate_stack();
            }
            Self::Fiber => {
                let (start, end) = (stack.range.start, stack.range.end);
                signal::on_fiber(&ManuallyDrop::new(Mapping { start, end }), |_| body());
                assert_eq!(acts::alternate_stack(), None);
            }
        }
    }
}

#[test]
fn samples_stay_within_a_small_stack() {
    let host = |(place, source): (Place, Source)| {
        let (stack, profiler) = (place.small_stack(), source.start());
        place.run(&stack, || _ = acts::work(Duration::from_millis(100)));
        stack.assert_whole_fences();
        profiler.stop().write_folded(std::fs::File::create("folded").unwrap()).unwrap();
    };
    let cases = PLACES.map(|place| [(place, Source::Best), (place, Source::WallTimers)]);
    for (_, outcome) in child::run(cases.as_flattened(), host) {
        outcome.assert_end(End::Exit(0));
        assert!(outcome.file("folded").contains("acts::work"), "{}", outcome.file("folded"));
    }
}

#[test]
fn a_report_stays_within_a_small_stack() {
    let host = |place: Place| {
        crash::builder().dump_on(libc::SIGUSR2).install().unwrap();
        let stack = place.small_stack();
        place.run(&stack, || signal::raise(libc::SIGUSR2));
        stack.assert_whole_fences();
    };
    for (_, outcome) in child::run(&PLACES, host) {
        outcome.assert_end(End::Exit(0));
        outcome.assert_report_has(&["SIGUSR2", "raise"]);
    }
}

#[test]
fn a_crash_stays_within_a_small_stack() {
    let host = |place: Place| {
        acts::remove_rusts_handlers();
        crash::install().unwrap();
        let stack = place.small_stack();
        let end = successor::fork(|| place.run(&stack, || Crash::NullPointer.happen()));
        assert_eq!(end, End::Signal(libc::SIGSEGV));
        stack.assert_whole_fences();
    };
    for (_, outcome) in child::run(&PLACES, host) {
        outcome.assert_end(End::Exit(0));
        outcome.assert_report_has(&["SIGSEGV", "Crash::happen"]);
    }
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 32]);
    if black_box(true) { recurse(depth + 1) + black_box(&frame)[1] } else { 0 }
}

#[test]
fn an_overflow_is_reported_on_a_thread_that_made_no_call_to_us() {
    #[derive(Clone, Copy, Debug)]
    enum Thread {
        /// With the handler of Rust's runtime behind ours.
        Rust,
        /// As in a library that a program in C has loaded.
        RustWithoutItsHandler,
        C,
    }
    extern "C" fn start(_: *mut c_void) -> *mut c_void {
        recurse(0) as *mut c_void
    }
    let host = |thread| {
        if !matches!(thread, Thread::Rust) {
            acts::remove_rusts_handlers();
        }
        crash::install().unwrap();
        if let Thread::C = thread {
            // SAFETY: Zeros are a valid `pthread_t`, and the thread takes no argument.
            unsafe {
                let mut thread = std::mem::zeroed();
                assert_eq!(
                    libc::pthread_create(
                        &mut thread,
                        std::ptr::null(),
                        start,
                        std::ptr::null_mut()
                    ),
                    0
                );
                libc::pthread_join(thread, std::ptr::null_mut());
            }
        } else {
            std::thread::spawn(|| recurse(0)).join().unwrap();
        }
    };
    for (thread, outcome) in
        child::run(&[Thread::Rust, Thread::RustWithoutItsHandler, Thread::C], host)
    {
        outcome.assert_report_has(&["stack overflow", "stacks::recurse"]);
        // Rust's handler aborts if it knows the thread, and otherwise lets the fault happen again.
        let has_aborted = outcome.file(ERRORS).contains("has overflowed its stack");
        assert!(!has_aborted || matches!(thread, Thread::Rust));
        outcome.assert_end(End::Signal(if has_aborted { libc::SIGABRT } else { libc::SIGSEGV }));
    }
}
