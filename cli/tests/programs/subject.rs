//! Loads the build of `plugin.c` in its first argument, and sets the scene that the others describe:
//! see `prepare`. Under the library's frames it then writes what it sees of itself to standard
//! error, says `ready`, and waits for its input to end.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write, stderr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::path::Path;
use std::ptr::null_mut;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use support::plugin::{self, Plugin};
use unwind_cursor::profile::{Clock, Profiler};
use unwind_cursor::symbolize::{Backtrace, Symbolizer};
use unwind_cursor::{Module, UnwindCursor, crash, getcontext, proc_name, trace};

fn show_cursor() {
    let (mut cursor, mut name) = (UnwindCursor::new(&getcontext()), [0; 512]);
    loop {
        let guess = if cursor.is_guessed() { " (guessed)" } else { "" };
        match cursor.proc_name(&mut name) {
            Ok(name) => eprintln!("{name}{guess}"),
            Err(error) => eprintln!("{error}{guess}"),
        }
        match cursor.step() {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return eprintln!("the walk stops here: {error}"),
        }
    }
}

fn show_trace() {
    let mut ips = [0; 64];
    trace(&mut ips);
    for ip in ips.into_iter().take_while(|&ip| ip != 0) {
        let (address, mut name, mut path) = (ip as u64 - 1, [0; 512], [0; 4096]);
        let name = proc_name(address, &mut name).map(|name| name.to_string());
        let path = Module::containing(address).and_then(|module| module.path(&mut path));
        eprintln!("{} [{}+]", name.unwrap_or_default(), path.unwrap_or("".as_ref()).display());
    }
}

fn show_backtrace() {
    let mut symbolizer = Symbolizer::new();
    for frame in Backtrace::capture().frames() {
        let calls = frame.resolve(&mut symbolizer);
        calls.iter().for_each(|call| eprintln!("{call}"));
        // Beyond is libc, whose debug information is slow to read.
        if calls.iter().any(|call| call.function().as_deref() == Some("subject::run")) {
            break;
        }
    }
}

fn show_profile() {
    let mut builder = Profiler::builder(plugin::RATE).clock(Clock::Wall).capacity(256);
    if !Path::new("/proc/self/task").exists() {
        // SAFETY: No memory is involved.
        builder = builder.threads([unsafe { libc::gettid() } as u32]);
    }
    plugin::hold_samples();
    let profiler = match builder.start() {
        Ok(profiler) => profiler,
        Err(error) => return eprintln!("{error}"),
    };
    if !plugin::await_sample() {
        eprintln!("no sample came");
    }
    let mut folded = Vec::new();
    profiler.stop().write_folded(&mut folded).unwrap();
    for stack in String::from_utf8_lossy(&folded).lines() {
        stack.rsplit(';').for_each(|name| eprintln!("{name}"));
    }
}

fn show_report() {
    crash::print_all_stacks(stderr().as_fd());
}

#[inline(never)]
fn observe(steps: &[String]) {
    let has = |step: &str| steps.iter().any(|given| given == step);
    if has("crash") {
        crash::install().unwrap();
        if has("exhaust") {
            use_up_address_space();
        }
        // SAFETY: No memory is involved.
        unsafe { libc::raise(libc::SIGABRT) };
    }
    let views: [(&str, fn()); 5] = [
        ("cursor", show_cursor),
        ("trace", show_trace),
        ("backtrace", show_backtrace),
        ("report", show_report),
        ("profile", show_profile),
    ];
    for (name, show) in views.into_iter().filter(|_| !has("quiet")) {
        eprintln!("== {name}");
        show();
    }
    println!("ready");
    black_box(std::io::stdin().read(&mut [0]).unwrap());
}

fn use_up_address_space() {
    let limit = libc::rlimit { rlim_cur: 1 << 30, rlim_max: 1 << 30 };
    // SAFETY: The kernel only reads the limit, and new mappings disturb nothing.
    unsafe {
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
        for size in (12..30).rev().map(|bits| 1 << bits) {
            while libc::mmap(null_mut(), size, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED
            {
            }
        }
    }
}

/// Where the library that holds `address` starts.
fn base_of(address: u64) -> usize {
    // SAFETY: Zeros are a valid `Dl_info`, which is all that the call writes.
    unsafe {
        let mut info = std::mem::zeroed();
        assert_ne!(libc::dladdr(address as _, &mut info), 0);
        info.dli_fbase as usize
    }
}

/// # Safety
/// With `MAP_FIXED`, nothing may be using the memory at `address`.
unsafe fn map_as_data(path: &str, address: usize, len: usize, flags: i32) {
    let file = File::open(path).unwrap();
    // SAFETY: The caller vouches for the place.
    let start = unsafe {
        libc::mmap(address as _, len, PROT_READ, MAP_PRIVATE | flags, file.as_raw_fd(), 0)
    };
    assert!(start != MAP_FAILED && (address == 0 || start as usize == address));
}

/// Replaces the mapping that holds `address` by a copy, as is done to put code on huge pages.
fn move_code(address: u64, uses_memfd: bool) {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mut ranges = maps.lines().map(|line| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    });
    let range = ranges.find(|range| range.contains(&(address as usize))).unwrap();
    let (start, len, code) = (range.start as *mut libc::c_void, range.len(), PROT_READ | PROT_EXEC);
    // SAFETY: The mapping is readable, and one system call swaps it for the same bytes.
    unsafe {
        let moved = if uses_memfd {
            let mut file = File::from_raw_fd(libc::memfd_create(c"code".as_ptr(), 0));
            file.write_all(std::slice::from_raw_parts(start.cast(), len)).unwrap();
            libc::mmap(start, len, code, MAP_PRIVATE | MAP_FIXED, file.as_raw_fd(), 0)
        } else {
            let flags = MAP_PRIVATE | MAP_ANONYMOUS;
            let copy = libc::mmap(null_mut(), len, PROT_READ | PROT_WRITE, flags, -1, 0);
            assert_ne!(copy, MAP_FAILED);
            libc::memcpy(copy, start, len);
            assert_eq!(libc::mprotect(copy, len, code), 0);
            libc::mremap(copy, len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, start)
        };
        assert_eq!(moved, start);
    }
}

fn prepare(step: &str, library: &str, address: u64) {
    // SAFETY: No memory is involved.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    match step.split_once('=').unwrap_or((step, "")) {
        // SAFETY: Without `MAP_FIXED`, the address is only a wish.
        ("map-below", _) => unsafe { map_as_data(library, base_of(address) - page, page, 0) },
        ("map-whole", file) => {
            let len = std::fs::metadata(file).unwrap().len() as usize;
            // SAFETY: The kernel chooses the place.
            unsafe { map_as_data(file, 0, len, 0) }
        }
        ("map-between", file) => {
            let hole = base_of(address) + (1 << 20);
            assert!(address as usize > hole + page);
            // SAFETY: Nothing uses the padding between the library's headers and its code.
            unsafe { map_as_data(file, hole, page, MAP_FIXED) }
        }
        ("move-code", to) => {
            move_code(address, to == "memfd");
            move_code(observe as *const () as u64, to == "memfd");
        }
        ("chroot", jail) => {
            std::os::unix::fs::chroot(jail).unwrap();
            std::env::set_current_dir("/").unwrap();
        }
        ("replace-by", file) => std::fs::rename(file, library).unwrap(),
        ("drop-privileges", _) => plugin::drop_privileges(),
        ("end-main" | "quiet" | "crash" | "exhaust", _) => {}
        _ => panic!("no such step: {step}"),
    }
}

#[inline(never)]
fn run(arguments: &[String]) -> ! {
    let (library, steps) = arguments.split_first().unwrap();
    let plugin = Plugin::open(library.as_ref());
    steps.iter().for_each(|step| prepare(step, library, plugin.private_address()));
    // SAFETY: No memory is involved. It fails where there is no Yama to ask.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
    plugin.call(&mut || observe(steps));
    std::process::exit(0)
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if !arguments.iter().any(|step| step == "end-main") {
        run(&arguments);
    }
    std::thread::spawn(move || {
        // qemu makes up `/proc/self/stat`, but not this.
        while !std::fs::read_to_string("/proc/self/status").unwrap().contains("State:\tZ") {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        run(&arguments)
    });
    // SAFETY: The other thread borrows nothing. Unlike `pthread_exit`, this unwinds no Rust frame.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}
