//! The work beside which other unwinders and profilers deadlock or crash.

use std::hint::black_box;
use std::os::unix::thread::JoinHandleExt;
use std::path::PathBuf;
use std::time::Duration;

use unwind_cursor::TraceEnd;

use crate::fixture::{self, Library};
use crate::{chain, process};

/// How long to keep it up. `STRESS_SECONDS=60` gives the long form.
pub fn duration() -> Duration {
    Duration::from_secs(std::env::var("STRESS_SECONDS").map_or(2, |text| text.parse().unwrap()))
}

/// The libraries that one of the [`tasks`] opens and closes.
pub fn libraries() -> [PathBuf; 2] {
    ["gcc -O0", "gcc -O2"].map(|build| fixture::build_library("links.c", build))
}

/// Each takes the number of its round.
pub fn tasks() -> Vec<Box<dyn Fn(usize) + Send>> {
    let work = Box::leak(Box::new(Library::build("work.c", "g++ -O2")));
    let (use_libc, throw) = (work.work("use_libc"), work.work("throw_and_catch"));
    let builds = libraries();
    vec![
        Box::new(move |round| {
            use_libc(round * 97 % 5000);
            black_box(vec![0u8; round * 4099 % (1 << 20)]);
        }),
        Box::new(move |round| {
            let library = Library::open(&builds[round % 2]);
            let links = ["saves_all", "with_alloca"].map(|name| chain::link(&library, name));
            chain::run(&links, |_| use_libc(100));
        }),
        Box::new(move |round| throw(round)),
        Box::new(|_| {
            std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).unwrap_err();
        }),
        Box::new(|_| {
            let walks = || unwind_cursor::trace(&mut [0; 64]).end == TraceEnd::Complete;
            assert_eq!(process::forked(walks), 0);
        }),
        Box::new(|_| {
            let thread = std::thread::spawn(|| _ = black_box(vec![0; 10]));
            for _ in 0..3 {
                // SAFETY: The thread has not been joined.
                unsafe { libc::pthread_kill(thread.as_pthread_t() as _, libc::SIGPROF) };
                std::thread::yield_now();
            }
            thread.join().unwrap();
        }),
    ]
}
