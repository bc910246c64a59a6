//! What a walk uses: no allocator, no descriptor, no errno, little stack, and when warm no system call.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use support::chain::{self, Link, QSORT, SIGNAL};
use support::fixture::{Library, Mapping, Scratch};
use support::{process, signal, stepper, walk};
use unwind_cursor::{TraceEnd, UnwindCursor, getcontext};

thread_local! {
    static ALLOCATOR_CALLS: Cell<usize> = const { Cell::new(0) };
    /// Runs inside the next call of the allocator.
    static INSIDE_ALLOCATOR: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Replaces the C library's allocator, which Rust's calls too, with one that counts.
macro_rules! count_calls {
    ($($name:ident $real:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) -> *mut c_void {
            unsafe extern "C" {
                fn $real($($argument: usize),*) -> *mut c_void;
            }
            INSIDE_ALLOCATOR.take().inspect(|body| body());
            ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
            // SAFETY: The arguments are passed on as they came.
            unsafe { $real($($argument),*) }
        }
    )*};
}
count_calls! {
    malloc __libc_malloc(size);
    calloc __libc_calloc(count, size);
    realloc __libc_realloc(block, size);
    memalign __libc_memalign(alignment, size);
    free __libc_free(block);
}

/// A trace, and a walk with raw names. True if both reach the stack's end.
#[inline(never)]
fn walk_with_names(ips: &mut [usize], name: &mut [u8]) -> bool {
    #[inline(never)]
    fn step_and_name(name: &mut [u8]) -> bool {
        let mut cursor = UnwindCursor::new(&getcontext());
        let mut named = 0;
        loop {
            named += usize::from(cursor.proc_name(name).is_ok());
            match cursor.step() {
                Ok(true) => {}
                end => return end == Ok(false) && named > 1,
            }
        }
    }
    #[inline(never)]
    fn trace(ips: &mut [usize]) -> bool {
        unwind_cursor::trace(ips).end == TraceEnd::Complete
    }
    // The cursor is the one to meet the cold cache. A test below has the trace meet it.
    (name.is_empty() || step_and_name(name)) && trace(ips)
}

/// Runs `body` under frames that take every path: expressions, signals, no CFI, no search table.
fn under_odd_frames(mut body: impl FnMut()) {
    let builds = [
        ("gcc -O2", "over_aligned_alloca"),
        ("gcc -O2 -Wl,--no-eh-frame-hdr", "over_aligned_alloca"),
        ("gcc -O2 -s -Wl,--build-id=none", "saves_all"),
        (
            "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fno-omit-frame-pointer",
            "plain",
        ),
    ];
    let libraries = builds.map(|(build, name)| (Library::build("links.c", build), name));
    let links = libraries.iter().map(|(library, name)| chain::link(library, name));
    chain::run(&links.chain([QSORT, SIGNAL]).collect::<Vec<Link>>(), |_| body());
}

fn open_descriptors() -> usize {
    // SAFETY: This only asks for flags.
    (0..256).filter(|&descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } >= 0).count()
}

fn check_leaves_no_mark() {
    let (descriptors, calls) = (open_descriptors(), ALLOCATOR_CALLS.get());
    // SAFETY: errno is this thread's own.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: Likewise.
    unsafe { *errno = 4242 };
    let is_complete = walk_with_names(&mut [0; 128], &mut [0; 128]);
    // SAFETY: Likewise.
    assert_eq!(unsafe { *errno }, 4242);
    assert_eq!(
        (ALLOCATOR_CALLS.get(), open_descriptors(), is_complete),
        (calls, descriptors, true)
    );
    drop(black_box(Box::new(0)));
    assert_eq!(ALLOCATOR_CALLS.get(), calls + 2, "the count is live");
}

#[test]
fn a_first_walk_from_a_handler_leaves_allocator_descriptors_and_errno_alone() {
    process::with_either_loader(|| {
        under_odd_frames(check_leaves_no_mark);
        std::thread::spawn(|| signal::in_handler(|_| check_leaves_no_mark())).join().unwrap();
    });
}

#[test]
fn a_first_walk_may_come_from_inside_the_allocator_while_the_loader_holds_its_lock() {
    static HAS_WALKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn with_lock_held(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> i32 {
        let thread = std::thread::spawn(|| {
            INSIDE_ALLOCATOR.set(Some(|| {
                check_leaves_no_mark();
                HAS_WALKED.store(true, Relaxed);
            }));
            black_box(Box::new(0));
        });
        thread.join().unwrap();
        1
    }
    process::with_either_loader(|| {
        // SAFETY: The callback has the signature that it expects, and SIGALRM ends a deadlock.
        unsafe {
            libc::alarm(120);
            libc::dl_iterate_phdr(Some(with_lock_held), std::ptr::null_mut());
        }
        assert!(HAS_WALKED.load(Relaxed));
    });
}

#[test]
fn steps_need_no_descriptor() {
    process::with_either_loader(|| {
        let library = Library::build("links.c", "gcc -O2");
        let limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: This process is the test's own.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        chain::run(&[chain::link(&library, "saves_all"), QSORT, SIGNAL], |shadow| {
            chain::check(&getcontext(), shadow, chain::Tables::Present);
        });
    });
}

/// How far `body` reaches below its caller, in a handler on an alternate stack.
fn stack_bytes(body: &mut dyn FnMut()) -> u64 {
    const PAINT: u64 = 0xa5a5_a5a5_a5a5_a5a5;
    const REACH: u64 = 64 << 10;
    let mut used = 0;
    signal::on_alternate_stack(1 << 20, |_| {
        let sp = getcontext().get_reg(unwind_cursor::native::SP).unwrap();
        let words = || (sp - REACH..sp - 1024).step_by(8).map(|address| address as *mut u64);
        // SAFETY: This part of the alternate stack lies below every live frame.
        words().for_each(|word| unsafe { word.write_volatile(PAINT) });
        body();
        // SAFETY: Likewise.
        let deepest = words().find(|word| unsafe { word.read_volatile() } != PAINT);
        used = sp - deepest.expect("a cold walk takes more than a kilobyte") as u64;
    });
    used
}

fn check_stack_use(what: &str, name_len: usize) {
    process::with_either_loader(|| {
        let (mut ips, mut name) = (vec![0; 128], vec![0; name_len]);
        under_odd_frames(|| {
            let bytes = stack_bytes(&mut || assert!(walk_with_names(&mut ips, &mut name)));
            println!("figure: {what} takes {bytes} bytes of stack");
            assert!(bytes <= if cfg!(debug_assertions) { 32 << 10 } else { 4 << 10 }, "{bytes}");
        });
    });
}

#[test]
fn a_cold_walk_with_names_takes_little_stack() {
    check_stack_use("a cold walk with names", 256);
}

#[test]
#[ignore = "needs xz-utils: tests/run"]
fn names_from_debug_files_take_no_heap_and_little_stack() {
    process::isolated(|| {
        for strip in ["--add-gnu-debuglink=debug", "--add-section .gnu_debugdata=debug.xz"] {
            let directory = Scratch::directory();
            directory.run(&format!(
                "$CXX -xc -shared -fPIC -Wl,--build-id=none $FIXTURES/names.c -o lib.so; \
                 $OBJCOPY --only-keep-debug lib.so debug; xz -k debug; $OBJCOPY -S {strip} lib.so"
            ));
            let (library, mut name) = (Library::open(&directory.0.join("lib.so")), vec![0; 64]);
            // SAFETY: The fixture has this pointer.
            let private = unsafe { *(library.address("private_address") as *const u64) };
            let bytes = stack_bytes(&mut || {
                let before = (ALLOCATOR_CALLS.get(), open_descriptors());
                assert_eq!(
                    unwind_cursor::proc_name(private, &mut name).unwrap().raw(),
                    b"private_function"
                );
                assert_eq!((ALLOCATOR_CALLS.get(), open_descriptors()), before);
            });
            println!("figure: a name by {strip} takes {bytes} bytes of stack");
            assert!(bytes <= if cfg!(debug_assertions) { 32 << 10 } else { 4 << 10 }, "{bytes}");
        }
    });
}

#[test]
fn a_cold_trace_takes_little_stack() {
    check_stack_use("a cold trace", 0);
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_warm_walk_on_the_threads_own_stack_makes_no_system_call() {
    let library = Library::build("links.c", "gcc -O2");
    let links = ["saves_all", "over_aligned_alloca"].map(|name| chain::link(&library, name));
    let status_after = |walks: usize| {
        process::forked(|| {
            chain::run(&[links[0], QSORT, SIGNAL, links[1]], |_| {
                for number in 0..=walks {
                    if number == walks {
                        process::forbid_all();
                    }
                    assert!(walk_with_names(&mut [0; 128], &mut [0; 128]));
                }
                // SAFETY: This is a forked child.
                unsafe { libc::_exit(0) }
            });
            false
        })
    };
    process::isolated(|| {
        assert_eq!(status_after(0) & 0x7f, libc::SIGSYS, "the filter catches a cold walk");
        assert_eq!(status_after(2), 0);
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_walks_work_in_a_sandbox() {
    process::with_either_loader(|| {
        let library = Library::build("links.c", "gcc -O2");
        let stack = Mapping::new(1 << 20);
        let peeking =
            [libc::SYS_process_vm_readv, libc::SYS_ptrace, libc::SYS_mincore, libc::SYS_msync];
        process::forbid(
            &[&peeking[..], &[libc::SYS_pipe2, libc::SYS_openat, libc::SYS_mmap]].concat(),
        );
        signal::on_fiber(&stack, |_| {
            chain::run(&[chain::link(&library, "with_alloca"), SIGNAL], |shadow| {
                chain::check(&getcontext(), shadow, chain::Tables::Present);
            });
        });
    });
}

#[test]
fn a_walk_may_interrupt_another_at_any_instruction() {
    process::isolated(|| {
        let (library, interruptions) = (Library::build("links.c", "gcc -O2"), AtomicUsize::new(0));
        let mut interrupt = |_: &stepper::Stop| {
            // Any more often, and the inner walk would do all of the outer one's cold work for it.
            let count = interruptions.fetch_add(1, Relaxed);
            if count.is_multiple_of(if count < 2000 { 499 } else { 7 }) {
                assert!(walk_with_names(&mut [0; 128], &mut [0; 128]));
            }
        };
        chain::run(&[chain::link(&library, "saves_all")], |_| {
            for _ in 0..process::scaled(4).max(1) {
                let (mut ips, mut len) = ([0; 128], 0);
                stepper::run(&mut || len = unwind_cursor::trace(&mut ips).len, &mut interrupt);
                let ips: Vec<u64> = ips[..len].iter().map(|&ip| ip as u64).collect();
                assert!(ips.ends_with(&walk::libgcc_callers()));
            }
        });
        assert!(interruptions.into_inner() > 1000);
    });
}

#[test]
fn a_child_forked_while_other_threads_walk_can_walk() {
    process::isolated(|| {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        unwind_cursor::__internals::clear_rule_cache();
                        assert!(walk_with_names(&mut [0; 128], &mut [0; 128]));
                    }
                });
            }
            let fork = |_| process::forked(|| walk_with_names(&mut [0; 128], &mut [0; 128]));
            let failure = (0..process::scaled(400).max(10)).map(fork).find(|&status| status != 0);
            is_over.store(true, Relaxed);
            assert_eq!(failure, None);
        });
    });
}
