//! Dies, sleeps or works inside the C library, in the way that its argument names.

use std::ffi::{c_char, c_int, c_void};
use std::hint::black_box;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use unwind_cursor::crash;
use unwind_cursor::profile::Profiler;

crash::alternate_stack_for_each_thread!();

unsafe extern "C" {
    fn __assert_fail(
        condition: *const c_char,
        file: *const c_char,
        line: c_int,
        function: *const c_char,
    ) -> !;
}

/// A thread as C starts it. musl gives it 128 KiB of stack, and no alternate one.
fn start_thread(start: extern "C" fn(*mut c_void) -> *mut c_void) -> libc::pthread_t {
    // SAFETY: The function takes no argument.
    unsafe {
        let mut thread = std::mem::zeroed();
        assert_eq!(libc::pthread_create(&mut thread, null(), start, null_mut()), 0);
        thread
    }
}

static SLEEPERS: AtomicUsize = AtomicUsize::new(0);

/// Defines the start functions of threads that stay in one call for ever.
macro_rules! sleepers {
    ($($name:ident: $call:expr;)*) => {$(
        extern "C" fn $name(_: *mut c_void) -> *mut c_void {
            SLEEPERS.fetch_add(1, Relaxed);
            loop {
                // SAFETY: Each pointer is to a local, or null where that is allowed.
                unsafe { $call };
            }
        }
    )*};
}

sleepers! {
    in_nanosleep: libc::nanosleep(&libc::timespec { tv_sec: 1000, tv_nsec: 0 }, null_mut());
    in_read: libc::read(libc::eventfd(0, 0), [0u64].as_mut_ptr().cast(), 8);
    in_pthread_cond_wait: {
        let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
        libc::pthread_mutex_lock(&mut mutex);
        libc::pthread_cond_wait(&mut { libc::PTHREAD_COND_INITIALIZER }, &mut mutex)
    };
    in_pthread_join: libc::pthread_join(start_thread(in_nanosleep), null_mut());
}

/// Aborts at the end of its input.
fn sleep() {
    for start in [in_read, in_pthread_cond_wait, in_pthread_join] {
        start_thread(start);
    }
    while SLEEPERS.load(Relaxed) < 4 {
        std::thread::yield_now();
    }
    // SAFETY: No memory is involved.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
    println!("ready");
    std::io::stdin().lines().count();
    std::process::abort();
}

#[inline(never)]
fn use_libc(round: u32) {
    const TEXTS: usize = 50;
    const LEN: usize = 32;
    // SAFETY: Each block has room for the texts, which end with zeros.
    unsafe {
        let texts = libc::malloc(TEXTS * LEN + round as usize % 5000);
        let copy = libc::malloc(TEXTS * LEN);
        for index in 0..TEXTS {
            let text = texts.byte_add(index * LEN).cast();
            libc::snprintf(text, LEN, c"%.9g".as_ptr(), f64::from(round) / (index % 7 + 3) as f64);
            black_box(libc::strtod(text, null_mut()));
        }
        for _ in 0..TEXTS {
            libc::memcpy(black_box(copy), texts, black_box(TEXTS * LEN));
            libc::free(black_box(libc::malloc(round as usize % 1000)));
        }
        type Compare = unsafe extern "C" fn(*const c_void, *const c_void) -> c_int;
        let compare = std::mem::transmute::<*const (), Compare>(libc::strcmp as *const ());
        libc::qsort(copy, TEXTS, LEN, Some(compare));
        libc::free(texts);
        libc::free(copy);
    }
}

/// Prints the folded stacks.
fn profile() {
    let profiler = Profiler::start(1000).unwrap();
    let mut used = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let mut round = 0;
    while used.tv_sec < 2 {
        use_libc(round);
        round += 1;
        // SAFETY: It writes only to `used`.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut used) };
    }
    profiler.stop().write_folded(&mut std::io::stdout()).unwrap();
}

/// The panic cannot leave it, and so aborts.
extern "C" fn panic_in_callback() {
    panic!("out of cheese");
}

extern "C" fn overflow(argument: *mut c_void) -> *mut c_void {
    if black_box(true) { black_box(overflow(argument)) } else { argument }
}

#[inline(never)]
fn act(way: &str) {
    // SAFETY: The strings are C strings, and the thread is joined once.
    unsafe {
        match way {
            "abort" => libc::abort(),
            "assert" => __assert_fail(c"1 < 0".as_ptr(), c"act.c".as_ptr(), 7, c"act".as_ptr()),
            "panic" => panic_in_callback(),
            "overflow" => _ = libc::pthread_join(start_thread(overflow), null_mut()),
            "sleep" => sleep(),
            "profile" => profile(),
            _ => panic!("no way {way}"),
        }
    }
    black_box(());
}

fn main() {
    crash::builder().thread_timeout(std::time::Duration::from_secs(60)).install().unwrap();
    // SAFETY: The kernel only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
    act(&std::env::args().nth(1).unwrap());
}
