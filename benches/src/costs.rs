//! What the main table leaves out: misses, first walks, names, a second thread, and the C API.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use unwind_cursor::__internals::clear_rule_cache;
use unwind_cursor::{UnwindCursor, getcontext};

use crate::clock::{Stopwatch, median};
use crate::stack::{self, FUNCTIONS, Limit, Shape, Stacks};
use crate::table::figure;
use crate::walkers::{self, Walker, libunwind};

/// Measures, and puts the result in a sentence.
pub type Measurement = fn() -> String;

/// Each measurement by its name.
pub const ALL: [(&str, Measurement); 5] = [
    ("miss", miss),
    ("first trace", first_trace),
    ("names", names),
    ("two threads", two_threads),
    ("C API", c_api),
];

fn miss() -> String {
    let cold = Walker { prepare: clear_rule_cache, ..walkers::STEP };
    // libgcc gets the same sweep through memory before each walk.
    let libgcc = Walker { prepare: clear_rule_cache, ..walkers::LIBGCC };
    let rounds = [0, 1, 2, 3, 4].map(|seed| {
        [cold, libgcc].map(|walker| {
            let tally = Stacks::plain(64, Shape::Random).walk(walker, 300, Limit::Walks(300), seed);
            tally.nanoseconds_per_frame().expect("the walks are right")
        })
    });
    let [ours, theirs] = [0, 1].map(|index| figure(Some(median(rounds.map(|round| round[index])))));
    format!("A step that misses the cache takes {ours} ns, and a step of libgcc {theirs} ns.")
}

fn first_trace() -> String {
    let program = std::env::current_exe().expect("it has a path").with_file_name("first-trace");
    let megabytes = program.metadata().expect("benches/run builds it").len() / 1_000_000;
    let microseconds = |walker: Walker, functions: usize| {
        let run = |seed: u32| {
            let arguments = [walker.name.to_owned(), functions.to_string(), seed.to_string()];
            let output = support::process::succeed(Command::new(&program).args(arguments));
            output.trim().parse::<f64>().expect("it prints a number") / 1000.0
        };
        figure(Some(median((0..31).map(run))))
    };
    let sentence = |functions: usize, spread: &str| {
        let [ours, libgcc, libunwind] = [walkers::TRACE, walkers::LIBGCC, walkers::UNW_BACKTRACE]
            .map(|walker| microseconds(walker, functions));
        format!("{ours} us (libgcc {libgcc}, libunwind {libunwind}) through {spread}")
    };
    format!(
        "The first 32-frame trace in a program of {megabytes} MB takes {}, and {}.",
        sentence(FUNCTIONS, "4,096 neighbouring functions"),
        sentence(usize::MAX, "functions from all over it"),
    )
}

fn names() -> String {
    thread_local! {
        static WATCH: Cell<Stopwatch> = Cell::default();
    }
    fn timed(name: impl FnOnce(&mut [u8]) -> bool) -> usize {
        let (mut watch, mut buffer) = (Stopwatch::default(), [0; 256]);
        let is_named = watch.time(|| name(&mut buffer)) && buffer.starts_with(b"function_");
        if is_named {
            WATCH.set(WATCH.get() + watch);
        }
        is_named.into()
    }
    fn ours(_: &mut [usize]) -> usize {
        let (mut cursor, mut named) = (UnwindCursor::new(&getcontext()), 0);
        while cursor.step() == Ok(true) {
            named += timed(|buffer| cursor.proc_name(buffer).is_ok());
        }
        report(named)
    }
    fn theirs(_: &mut [usize]) -> usize {
        let mut named = 0;
        libunwind::for_each_name(|name| named += timed(name));
        report(named)
    }
    static TIMES: std::sync::Mutex<Vec<f64>> = std::sync::Mutex::new(Vec::new());
    fn report(named: usize) -> usize {
        assert!(named >= 59, "only {named} of the path's functions have their names");
        TIMES.lock().expect("nothing panics").push(WATCH.take().nanoseconds() / named as f64);
        0
    }
    let stacks = Stacks { functions: stack::linked(), ..Stacks::plain(64, Shape::Random) };
    let [ours, theirs] =
        [(ours as fn(&mut [usize]) -> usize, 2001), (theirs, 21)].map(|(walk, count)| {
            stacks.walk(Walker::new("names", walk), 0, Limit::Walks(count), 0);
            median(std::mem::take(&mut *TIMES.lock().expect("nothing panics")))
        });
    format!(
        "Among 40,960 functions, a warm `proc_name` takes {ours:.0} ns and `unw_get_proc_name` \
         {theirs:.0} ns: {:.0} times as long.",
        theirs / ours
    )
}

/// The scheduler may take longer than a measurement to part two threads. Children inherit this.
fn keep_to_processor(number: usize) {
    // SAFETY: Zeros are an empty set, and the call only reads it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(number, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0, "two processors");
    }
}

fn two_threads() -> String {
    let walks_per_second = |threads: u64, shape: Shape| {
        let (start, limit) = (Instant::now(), Limit::Time(Duration::from_millis(100)));
        let walk = move |number: u64| {
            keep_to_processor(number as usize);
            Stacks::plain(64, shape).walk(walkers::TRACE, 0, limit, 0)
        };
        let threads: Vec<_> =
            (0..threads).map(|number| std::thread::spawn(move || walk(number))).collect();
        let walks: usize =
            threads.into_iter().map(|thread| thread.join().expect("it ends").walks).sum();
        walks as f64 / start.elapsed().as_secs_f64()
    };
    let [same, random] = [Shape::Same, Shape::Random].map(|shape| {
        median((0..7).map(|_| walks_per_second(2, shape) / walks_per_second(1, shape)))
    });
    format!(
        "Two threads make {same:.2} times the traces of one on the same stack, and {random:.2} on random ones."
    )
}

fn c_api() -> String {
    let pairs = [(walkers::C_BACKTRACE, walkers::TRACE), (walkers::C_STEP, walkers::STEP)];
    let [backtrace, step] = pairs.map(|(in_c, in_rust)| {
        let ratios = [Shape::Same, Shape::Trunk, Shape::Random].map(|shape| {
            let time = |walker: Walker| {
                let tally = Stacks::plain(64, shape).walk(walker, 4000, Limit::Walks(4000), 0);
                tally.nanoseconds_per_frame().expect("the walks are right")
            };
            figure(Some(median((0..15).map(|_| time(in_c) / time(in_rust)))))
        });
        ratios.join(", ")
    });
    format!(
        "Through the C API, on the three shapes, `unw_backtrace` takes {backtrace} times the time \
         of `trace`, and `unw_step` with `unw_get_reg` {step} times that of `step`."
    )
}
