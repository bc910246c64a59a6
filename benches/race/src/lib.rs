//! Races one of our walkers against Debian's `unw_backtrace`, inside the program that preloads this.
//!
//! Both walk each time, in an order drawn at random. Only the first is timed, so that it meets the
//! caches as a lone walker would. `benches::programs` sets the variables and reads the score.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::{Mutex, OnceLock};

use benches::clock::Stopwatch;
use benches::walkers::{self, MAX_FRAMES, Walker};

/// The walker, [`Race::walk`] and [`Race::run`], whose addresses differ between the two.
const OWN_FRAMES: usize = 3;

struct Race {
    /// Debian's, and ours.
    walkers: [Walker; 2],
    watches: [Stopwatch; 2],
    timed: [u64; 2],
    ips: [[usize; MAX_FRAMES]; 2],
    frames: usize,
    differences: u64,
    random: fastrand::Rng,
}

/// The lock also keeps out the walkers' own allocations.
static RACE: Mutex<Option<Race>> = Mutex::new(None);
static IS_AT_ALLOCATIONS: OnceLock<bool> = OnceLock::new();

impl Race {
    #[inline(never)]
    fn walk(&mut self, who: usize, is_timed: bool) -> usize {
        let (walk, ips, mut watch) =
            (self.walkers[who].walk, &mut self.ips[who], Stopwatch::default());
        let len = watch.time(|| walk(ips));
        if is_timed && !watch.was_preempted() {
            self.watches[who] = self.watches[who] + watch;
            self.timed[who] += 1;
        }
        len
    }

    #[inline(never)]
    fn run(&mut self) {
        let (first, mut lens) = (usize::from(self.random.bool()), [0; 2]);
        lens[first] = self.walk(first, true);
        lens[1 - first] = self.walk(1 - first, false);
        let [theirs, ours] =
            [0, 1].map(|who| self.ips[who].get(OWN_FRAMES..lens[who]).unwrap_or_default());
        self.differences += u64::from(!ours.starts_with(theirs));
        self.frames += lens[1];
    }
}

#[inline(always)]
fn race() {
    if let Ok(mut race) = RACE.try_lock()
        && let Some(race) = race.as_mut()
    {
        race.run();
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    unsafe extern "C" {
        safe fn __libc_malloc(size: usize) -> *mut c_void;
    }
    if IS_AT_ALLOCATIONS.get() == Some(&true) {
        race();
    }
    __libc_malloc(size)
}

extern "C" fn on_tick(_: c_int) {
    race();
    black_box(());
}

fn start_timer() {
    let period = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };
    // SAFETY: Zeros are a valid `sigevent`, and the calls get only pointers to locals.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGPROF);
        libc::signal(libc::SIGPROF, on_tick as *const () as usize);
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        let times = libc::itimerspec { it_interval: period, it_value: period };
        assert_eq!(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()), 0);
    }
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

extern "C" fn start() {
    let program = std::env::current_exe().expect("the program has a path");
    // A compiler's driver only waits for the compiler.
    if !program.to_string_lossy().contains(&setting("RACE_PROGRAM")) {
        return;
    }
    let walkers = [walkers::UNW_BACKTRACE, walkers::named(&setting("RACE_WALKER"))];
    // That loads their libraries, which a handler must not do.
    walkers.iter().for_each(|walker| _ = (walker.walk)(&mut [0; MAX_FRAMES]));
    Stopwatch::default().nanoseconds();
    *RACE.lock().expect("nothing panics") = Some(Race {
        walkers,
        watches: Default::default(),
        timed: [0; 2],
        ips: [[0; MAX_FRAMES]; 2],
        frames: 0,
        differences: 0,
        random: fastrand::Rng::with_seed(0),
    });
    if !*IS_AT_ALLOCATIONS.get_or_init(|| setting("RACE_AT") == "allocations") {
        start_timer();
    }
}

extern "C" fn finish() {
    let Some(race) = RACE.lock().expect("nothing panics").take() else { return };
    let [theirs, ours] = [0, 1].map(|who| race.watches[who].nanoseconds() / race.timed[who] as f64);
    let (walks, frames, differences) =
        (race.timed[0] + race.timed[1], race.frames, race.differences);
    let score = format!("{theirs} {ours} {walks} {frames} {differences}");
    std::fs::write(setting("RACE_SCORE"), score).expect("the score can be written");
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = finish;
