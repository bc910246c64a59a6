//! Crashes in the way that its first argument names. The others set the scene: see `prepare`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::hint::black_box;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use support::fixture::{Library, Mapping};
use support::signal;
use unwind_cursor::{crash, symbolize};

/// Once set, any use of Rust's allocator ends the process with status 99.
static IS_HEAP_FORBIDDEN: AtomicBool = AtomicBool::new(false);

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: Every request goes to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        unsafe {
            if IS_HEAP_FORBIDDEN.load(Relaxed) { libc::_exit(99) } else { System.alloc(layout) }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: Likewise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline(never)]
fn read_from(address: usize) {
    // SAFETY: It is not.
    black_box(unsafe { (black_box(address) as *const u8).read_volatile() });
}

#[inline(never)]
fn recurse(left: usize, mix: u64) {
    match left {
        0 => read_from(16),
        // Two call sites, in an order that never repeats.
        _ if mix & 1 << 40 != 0 => {
            black_box((recurse(left - 1, mix.wrapping_mul(mix | 5) ^ 77), 1)).0
        }
        _ => recurse(left - 1, mix.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
    }
    black_box([left; 8]);
}

fn overflow() {
    recurse(black_box(usize::MAX), 0);
}

fn say(text: &[u8]) {
    // SAFETY: The kernel only reads the text.
    unsafe { libc::write(1, text.as_ptr().cast(), text.len()) };
}

#[inline(never)]
fn wait_for_ever(started: &Barrier) {
    started.wait();
    loop {
        std::thread::park();
    }
}

fn start_thread(name: &str, first: fn()) {
    let started = &*Box::leak(Box::new(Barrier::new(2)));
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || (first(), wait_for_ever(started)))
        .unwrap();
    started.wait();
}

fn prepare(settings: crash::Builder, scene: &str) -> crash::Builder {
    extern "C" fn previous(_: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: The kernel passed it.
        unsafe { libc::_exit((*info).si_addr() as i32) }
    }
    extern "C" fn carry_on(_: i32, _: *mut libc::siginfo_t, _: *mut c_void) {}
    let (name, value) = scene.split_once('=').unwrap_or((scene, ""));
    let impatient = settings.watchdog(Duration::from_millis(if name.contains("stuck") {
        1500
    } else {
        60_000
    }));
    // SAFETY: The process is about to die, and the callbacks are signal-safe but for their bugs.
    unsafe {
        let mut pipe = [0; 2];
        match name {
            "thread" => start_thread("wor\nker", || ()),
            "deaf-thread" => start_thread("deaf", || signal::block(libc::SIGURG)),
            "previous-handler" => signal::install(libc::SIGSEGV, 0, previous),
            "closed-stderr" => _ = libc::close(2),
            "stuck-pipe" | "broken-pipe" | "stuck-descriptor" => {
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                libc::pipe(pipe.as_mut_ptr());
                let size = libc::fcntl(pipe[1], libc::F_GETPIPE_SZ) as usize;
                libc::write(pipe[1], vec![0u8; size].as_ptr().cast(), size);
                if name == "stuck-descriptor" {
                    return impatient.descriptor(OwnedFd::from_raw_fd(pipe[1]));
                }
                libc::dup2(pipe[1], 2);
                (name == "broken-pipe").then(|| libc::close(pipe[0]));
            }
            "stdout" => {
                return impatient
                    .descriptor(std::io::stdout().as_fd().try_clone_to_owned().unwrap());
            }
            "callback" => {
                return impatient.callback(|line| [b"> ", line].into_iter().for_each(say));
            }
            "crashing-callback" => return impatient.callback(|_| read_from(8)),
            "stuck-callback" => {
                return impatient.callback(|_| {
                    loop {
                        libc::pause();
                    }
                });
            }
            "slow-callback" => {
                return impatient.callback(|line| {
                    say(line);
                    libc::usleep(20_000);
                });
            }
            "stuck-soon" => return impatient.watchdog(Duration::from_millis(150)),
            "graceful" => signal::install(libc::SIGTERM, 0, carry_on),
            "profiler" => std::mem::forget(unwind_cursor::profile::Profiler::start(1000).unwrap()),
            "one-thread" => return impatient.all_threads(false),
            "symbolizer" => return impatient.symbolizer(value.split('|'), Duration::from_secs(60)),
            "slow-symbolizer" => {
                return impatient.symbolizer(["sleep", "600"], Duration::from_millis(200));
            }
            _ => panic!("no scene {name}"),
        }
    }
    impatient
}

#[inline(never)]
fn die(way: &str) {
    let (way, value) = way.split_once('=').unwrap_or((way, ""));
    // SAFETY: None of it is.
    unsafe {
        let call = |address: u64| std::mem::transmute::<u64, extern "C" fn()>(black_box(address))();
        match way {
            "null-read" => {
                IS_HEAP_FORBIDDEN.store(true, Relaxed);
                read_from(16);
            }
            "cancelled" => {
                libc::pthread_cancel(libc::pthread_self());
                read_from(16);
            }
            "null-call" => call(0),
            "wild-call" => call(0x1234_5678_9000),
            "wait" => {
                libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
                say(b"ready\n");
                std::io::stdin().lines().count();
            }
            "abort" => libc::abort(),
            "hooked-panic" => {
                symbolize::install_panic_hook(symbolize::Style::short());
                panic!("given up");
            }
            "raise" => signal::raise(value.parse().unwrap()),
            "library" => {
                let (path, function) = value.split_once(':').unwrap();
                call(Library::open(path.as_ref()).address(function));
            }
            "overflow" => overflow(),
            "thread-overflow" => std::thread::spawn(overflow).join().unwrap(),
            "c-thread-overflow" => {
                let (guard, stack) = Mapping::new(1 << 20).halves();
                guard.protect(libc::PROT_NONE);
                signal::on_thread(stack.start..stack.end, || {
                    crash::install_alternate_stack().unwrap();
                    overflow();
                });
            }
            "deep-overflow" => {
                let size = support::process::scaled(1 << 30);
                std::thread::Builder::new()
                    .stack_size(size)
                    .spawn(overflow)
                    .unwrap()
                    .join()
                    .unwrap();
            }
            "term-then-crash" => {
                signal::raise(libc::SIGTERM);
                read_from(16);
            }
            "main-returns" => {
                std::thread::spawn(|| read_from(16));
                std::thread::sleep(Duration::from_millis(100));
            }
            "beside-dumps" => {
                const PAUSE: Duration = Duration::from_millis(10);
                static HAS_DUMPED: AtomicBool = AtomicBool::new(false);
                let void = std::fs::File::create("/dev/null").unwrap();
                std::thread::spawn(move || {
                    loop {
                        crash::print_all_stacks(void.as_fd());
                        HAS_DUMPED.store(true, Relaxed);
                        // Under qemu, the other thread would else never get out of its handler.
                        support::process::emulator().inspect(|_| std::thread::sleep(PAUSE));
                    }
                });
                while !HAS_DUMPED.load(Relaxed) {
                    std::hint::spin_loop();
                }
                read_from(16);
            }
            "irregular-recursion" => recurse(2000, 3),
            "in-handler" => signal::in_handler(|_| read_from(16)),
            "no-descriptor" => {
                libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 64, rlim_max: 64 });
                while libc::dup(0) >= 0 {}
                read_from(16);
            }
            "together" => {
                let start = Barrier::new(2);
                let crash = || (start.wait(), read_from(16));
                std::thread::scope(|scope| _ = (scope.spawn(crash), crash()));
            }
            "child" => {
                let status = support::process::forked(|| (read_from(16), true).1);
                libc::_exit(libc::WTERMSIG(status));
            }
            "by-hand" => crash::print_all_stacks(std::io::stderr().as_fd()),
            _ => panic!("no way {way}"),
        }
    }
    black_box(());
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let settings = crash::builder().also_on(libc::SIGTERM).dump_on(libc::SIGUSR2);
    let settings = arguments[2..].iter().fold(settings, |settings, scene| prepare(settings, scene));
    if arguments[1] != "by-hand" {
        settings.install().unwrap();
        assert_eq!(crash::install(), Err(crash::InstallError::AlreadyInstalled));
    }
    // SAFETY: The kernel only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
    die(&arguments[1]);
    say(b"went on\n");
}
