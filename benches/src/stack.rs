//! Made-up stacks: paths through the functions of `functions.c`, with a walker at the end.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use support::fixture::{Library, Mapping};
use support::signal;
use unwind_cursor::{declare_stack, withdraw_stack};

use crate::clock::Stopwatch;
use crate::walkers::{MAX_FRAMES, Walker};

/// One of the functions of `functions.c`.
pub type Function = extern "C" fn(*mut Step);
type AllFunctions = unsafe extern "C" fn(&mut usize) -> *const Function;

/// One call of a path. Its function fills in the rest.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Step {
    function: Function,
    return_address: usize,
    frame: usize,
}

/// How many functions one copy of `functions.c` has.
pub const FUNCTIONS: usize = 4096;

/// The frames of a stack that are not on its path: the C library's two, the thread's function,
/// the path's end, and the walker.
const OTHER_FRAMES: usize = 5;

fn listed_by(all_functions: AllFunctions) -> &'static [Function] {
    let mut count = 0;
    // SAFETY: It returns its table and that table's length, and its library is never closed.
    unsafe { std::slice::from_raw_parts(all_functions(&mut count), count) }
}

/// The plain functions that are linked into this program.
pub fn linked() -> &'static [Function] {
    &all_linked()[..all_linked().len() - 2 * FUNCTIONS]
}

fn all_linked() -> &'static [Function] {
    unsafe extern "C" {
        fn all_functions(count: &mut usize) -> *const Function;
    }
    listed_by(all_functions)
}

fn loaded(name: &str) -> &'static [Function] {
    let library = Box::leak(Box::new(Library::open(&Path::new(env!("OUT_DIR")).join(name))));
    // SAFETY: That is the function's signature.
    listed_by(unsafe { std::mem::transmute::<u64, AllFunctions>(library.address("all_functions")) })
}

/// As many functions as one copy has, from four libraries loaded by `dlopen`.
pub static IN_LIBRARIES: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let quarter = |number: usize| &loaded(&format!("library-{number}.so"))[..FUNCTIONS / 4];
    (0..4).flat_map(quarter).copied().collect()
});

/// The linked functions of the second to last copy, which has frame pointers.
pub fn with_frame_pointers() -> &'static [Function] {
    all_linked().rchunks(FUNCTIONS).nth(1).expect("build.rs links it")
}

/// Those of the last copy, whose frames have 1 KiB.
pub fn with_large_frames() -> &'static [Function] {
    all_linked().rchunks(FUNCTIONS).next().expect("build.rs links it")
}

/// The stack on which a path runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A thread's own.
    Thread,
    /// One of which the walkers know nothing.
    Fiber,
    /// One that has been declared to ours.
    DeclaredFiber,
}

/// How a stack differs from the one before.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// Not at all.
    Same,
    /// The innermost 8 functions are drawn anew.
    Trunk,
    /// All are.
    Random,
}

/// A series of stacks.
#[derive(Clone, Copy)]
pub struct Stacks {
    /// How many frames each has.
    pub frames: usize,
    /// How they follow each other.
    pub shape: Shape,
    /// From which their functions are drawn.
    pub functions: &'static [Function],
    /// Whether the path ends by raising a signal, and the handler walks.
    pub in_handler: bool,
    /// Where the path runs.
    pub place: Place,
}

/// When a series ends.
#[derive(Clone, Copy)]
pub enum Limit {
    /// After this many walks.
    Walks(usize),
    /// After about this long.
    Time(Duration),
}

/// What a series of walks took and found.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The walker's time alone.
    pub watch: Stopwatch,
    /// How many walks there were.
    pub walks: usize,
    /// How many frames they had in all.
    pub frames: usize,
    /// How many of them had wrong addresses.
    pub wrong: usize,
}

impl Tally {
    /// `None` if a walk was wrong.
    pub fn nanoseconds_per_frame(&self) -> Option<f64> {
        (self.wrong == 0).then(|| self.watch.nanoseconds() / self.frames as f64)
    }
}

struct Series {
    stacks: Stacks,
    walker: Walker,
    limit: Limit,
    path: Vec<Step>,
    random: fastrand::Rng,
    ips: Vec<usize>,
    len: usize,
    tally: Tally,
}

thread_local! {
    static SERIES: Cell<*mut Series> = const { Cell::new(std::ptr::null_mut()) };
    static INNERMOST_FRAME: Cell<usize> = const { Cell::new(0) };
}

impl Stacks {
    /// 4,096 linked functions, and no signal.
    pub fn plain(frames: usize, shape: Shape) -> Self {
        Self {
            frames,
            shape,
            functions: &linked()[..FUNCTIONS],
            in_handler: false,
            place: Place::Thread,
        }
    }

    /// Walks stacks on a new thread, after `warm_up` walks that are checked but not timed.
    pub fn walk(mut self, walker: Walker, warm_up: usize, limit: Limit, seed: u64) -> Tally {
        if walker.needs_frame_pointers {
            self.functions = with_frame_pointers();
        }
        signal::install(libc::SIGPROF, 0, handle_signal);
        let mut random = fastrand::Rng::with_seed(seed);
        let step = |function: Function| Step { function, return_address: 0, frame: 0 };
        let mut path: Vec<Step> =
            (OTHER_FRAMES..self.frames).map(|_| step(self.draw(&mut random))).collect();
        path.push(step(if self.in_handler { raise_signal } else { walk_here }));
        let (ips, tally) = (vec![0; MAX_FRAMES], Tally::default());
        let series = Series { stacks: self, walker, limit, path, random, ips, len: 0, tally };
        let mut argument = (series, warm_up);
        // A bare thread, since the standard library's would add frames of its own.
        // SAFETY: The thread has the argument to itself until it is joined.
        unsafe {
            let mut thread = 0;
            let argument = (&raw mut argument).cast();
            assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), run, argument), 0);
            libc::pthread_join(thread, std::ptr::null_mut());
        }
        argument.0.tally
    }

    /// How many functions differ from one stack to the next.
    pub fn drawn_anew(&self) -> usize {
        let calls = self.frames - OTHER_FRAMES;
        match self.shape {
            Shape::Same => 0,
            Shape::Trunk => calls.min(8),
            Shape::Random => calls,
        }
    }

    fn draw(&self, random: &mut fastrand::Rng) -> Function {
        self.functions[random.usize(..self.functions.len())]
    }
}

extern "C" fn run(argument: *mut c_void) -> *mut c_void {
    // SAFETY: `walk` passed this.
    let place = unsafe { (*argument.cast::<(Series, usize)>()).0.stacks.place };
    if place == Place::Thread {
        run_series(argument);
    } else {
        const SIZE: usize = 1 << 20;
        let stack = Mapping::new(SIZE);
        if place == Place::DeclaredFiber {
            // SAFETY: The mapping is readable, and outlives the declaration.
            unsafe { declare_stack(stack.start as *const u8, SIZE) };
        }
        signal::on_fiber(&stack, |_| run_series(argument));
        withdraw_stack(stack.start as *const u8, SIZE);
    }
    std::ptr::null_mut()
}

#[inline(always)]
fn run_series(argument: *mut c_void) {
    // SAFETY: `walk` passed this. No reference to the series is held while the path runs.
    unsafe {
        let argument = argument.cast::<(Series, usize)>();
        let (series, warm_up) = (&raw mut (*argument).0, (*argument).1);
        SERIES.set(series);
        let mut start = Instant::now();
        for number in 0.. {
            if number == warm_up {
                (*series).tally = Tally { wrong: (*series).tally.wrong, ..Tally::default() };
                start = Instant::now();
            }
            if number >= warm_up && (*series).is_over(start) {
                break;
            }
            let first = (*series).redraw();
            ((*first).function)(first);
            (*series).check();
        }
    }
}

impl Series {
    fn is_over(&self, start: Instant) -> bool {
        match self.limit {
            Limit::Walks(count) => self.tally.walks == count,
            Limit::Time(time) => self.tally.walks % 8 == 7 && start.elapsed() > time,
        }
    }

    fn redraw(&mut self) -> *mut Step {
        let calls = self.path.len() - 1;
        for step in &mut self.path[calls - self.stacks.drawn_anew()..calls] {
            step.function = self.stacks.draw(&mut self.random);
        }
        self.path.as_mut_ptr()
    }

    /// The walk must hold the return addresses that the functions saw, in a row.
    fn check(&mut self) {
        let truth = self.path.iter().rev().skip(1).map(|step| step.return_address);
        let found = self.ips[..self.len].windows(truth.len());
        let is_right = found.take(16).any(|ips| ips.iter().copied().eq(truth.clone()));
        self.tally.wrong += usize::from(!is_right);
        self.tally.walks += 1;
        self.tally.frames += self.len;
    }
}

extern "C" fn walk_here(_: *mut Step) {
    // SAFETY: `run` set it, and does not use it during the path.
    let series = unsafe { &mut *SERIES.get() };
    INNERMOST_FRAME.set(series.path[series.path.len() - 2].frame);
    (series.walker.prepare)();
    series.len = series.tally.watch.time(|| (series.walker.walk)(&mut series.ips));
}

extern "C" fn raise_signal(_: *mut Step) {
    signal::raise(libc::SIGPROF);
    black_box(());
}

extern "C" fn handle_signal(_: i32, _: *mut libc::siginfo_t, _: *mut c_void) {
    walk_here(std::ptr::null_mut());
}

/// Follows the frame records of the path that this thread is on, and no others: the rest of the
/// program has none.
pub fn follow_frame_pointers(ips: &mut [usize]) -> usize {
    // SAFETY: This runs at the end of a path whose functions all have frame records.
    unsafe {
        let calls = (*SERIES.get()).path.len() - 1;
        let mut record = INNERMOST_FRAME.get() as *const [usize; 2];
        for ip in &mut ips[..calls] {
            (record, *ip) = ((*record)[0] as *const [usize; 2], (*record)[1]);
        }
        calls
    }
}
