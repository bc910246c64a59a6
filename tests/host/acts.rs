//! What hosts do: with descriptors, masks and stacks, and to crash.

use std::arch::asm;
use std::ffi::{CString, c_int, c_void};
use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::time::Duration;

use support::fixture::Mapping;
use unwind_cursor::profile::{Clock, Profiler};

/// Above every descriptor that a host or the crash handler has.
pub const DESCRIPTORS: RawFd = 300;

/// Takes away the handlers of Rust's runtime, which a program in C would not have.
pub fn remove_rusts_handlers() {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: No memory is involved.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Adds a line to a file.
pub fn note(name: &str, line: impl AsRef<str>) {
    let mut file = File::options().create(true).append(true).open(name).unwrap();
    file.write_all(format!("{}\n", line.as_ref()).as_bytes()).unwrap();
}

/// Creates the file if need be.
pub fn open(name: &str, flags: c_int) -> RawFd {
    let name = CString::new(name).unwrap();
    // SAFETY: The kernel only reads the name.
    let descriptor = unsafe { libc::open(name.as_ptr(), flags | libc::O_CREAT, 0o600) };
    assert!(descriptor >= 0, "{name:?}: {}", std::io::Error::last_os_error());
    descriptor
}

/// Closes them, whoever owns them.
pub fn close(descriptors: Range<RawFd>) {
    // SAFETY: No memory is involved.
    descriptors.for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
}

/// Gives an open file another number, whoever has that.
pub fn renumber(from: RawFd, to: RawFd) {
    if from != to {
        // SAFETY: No memory is involved.
        assert_eq!(unsafe { libc::dup2(from, to) }, to);
        close(from..from + 1);
    }
}

pub fn write(descriptor: RawFd, text: &str) -> isize {
    // SAFETY: The kernel only reads the text.
    unsafe { libc::write(descriptor, text.as_ptr().cast(), text.len()) }
}

/// Its flags, its file's flags, owner and signal, and its offset. Each is -1 if it is closed.
pub fn state_of(descriptor: RawFd) -> [i64; 5] {
    const F_GETSIG: c_int = 11;
    // SAFETY: These only ask.
    unsafe {
        let [own, file, owner, signal] = [libc::F_GETFD, libc::F_GETFL, libc::F_GETOWN, F_GETSIG]
            .map(|command| libc::fcntl(descriptor, command).into());
        [own, file, owner, signal, libc::lseek(descriptor, 0, libc::SEEK_CUR)]
    }
}

/// Makes this the thread's mask, with bit 0 for signal 1, and returns the old one.
pub fn set_mask(bits: u64) -> u64 {
    // SAFETY: Zeros are a valid set, which begins with this word.
    unsafe {
        let [mut new, mut old]: [libc::sigset_t; 2] = std::mem::zeroed();
        (&raw mut new).cast::<u64>().write(bits);
        assert_eq!(libc::pthread_sigmask(libc::SIG_SETMASK, &new, &mut old), 0);
        (&raw const old).cast::<u64>().read()
    }
}

/// Waits for a child, and returns its wait status.
pub fn wait(child: libc::pid_t) -> c_int {
    let mut status = 0;
    // SAFETY: It writes only to `status`. No signal of ours may make it fail with EINTR.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    status
}

pub fn time_on(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: It writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Uses at least this much CPU time, nearly all of it outside the kernel, and returns how much.
#[inline(never)]
pub fn work(time: Duration) -> Duration {
    const STEPS: u32 = if cfg!(debug_assertions) { 20_000 } else { 200_000 };
    let thread_time = || time_on(libc::CLOCK_THREAD_CPUTIME_ID);
    let start = thread_time();
    while thread_time() - start < time {
        let mut step = 0;
        while black_box(step) < STEPS {
            step += 1;
        }
    }
    thread_time() - start
}

/// Where a profiler's signals come from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// Perf events if they are allowed, and otherwise timers.
    Best,
    Timers,
    WallTimers,
    /// A signal of the host's choice, which by default ends a program.
    NamedSignal,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Timers, Self::NamedSignal, Self::Best, Self::WallTimers];

    pub fn start(self) -> Profiler {
        let builder = Profiler::builder(1000).capacity(1024);
        let builder = match self {
            Self::Best => builder,
            Self::Timers => builder.perf_events(false),
            Self::WallTimers => builder.clock(Clock::Wall),
            Self::NamedSignal => builder.signal(libc::SIGUSR2),
        };
        builder.start().unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    NullPointer,
    Abort,
    Trap,
    IllegalInstruction,
}

impl Crash {
    pub const ALL: [Self; 4] =
        [Self::NullPointer, Self::Abort, Self::Trap, Self::IllegalInstruction];

    pub fn signal(self) -> c_int {
        match self {
            Self::NullPointer => libc::SIGSEGV,
            Self::Abort => libc::SIGABRT,
            Self::Trap => libc::SIGTRAP,
            Self::IllegalInstruction => libc::SIGILL,
        }
    }

    /// Returns only if the process survives.
    #[inline(never)]
    pub fn happen(self) {
        // SAFETY: Each only raises a signal.
        unsafe {
            match self {
                Self::NullPointer => store(16),
                Self::Abort => libc::abort(),
                #[cfg(target_arch = "x86_64")]
                Self::Trap => asm!("int3"),
                #[cfg(target_arch = "x86_64")]
                Self::IllegalInstruction => asm!("ud2"),
                #[cfg(target_arch = "aarch64")]
                Self::Trap => asm!("brk #0"),
                #[cfg(target_arch = "aarch64")]
                Self::IllegalInstruction => asm!("udf #0"),
            }
        }
        black_box(());
    }
}

/// Writes the byte 1.
///
/// # Safety
///
/// Nothing else may use that byte. It need not be mapped.
#[inline(always)]
pub unsafe fn store(address: u64) {
    // SAFETY: The caller vouches for it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov byte ptr [{}], 1", in(reg) address);
        #[cfg(target_arch = "aarch64")]
        asm!("strb {:w}, [{}]", in(reg) 1, in(reg) address);
    }
}

/// What a handler of ours may use of a stack, beyond what an empty handler does.
pub const HANDLER_ROOM: usize = if cfg!(debug_assertions) { 2048 } else { 256 };

/// The least size of an alternate stack on this processor.
pub fn least_signal_stack() -> usize {
    const AT_MINSIGSTKSZ: libc::c_ulong = 51;
    // SAFETY: No memory is involved.
    match unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize {
        // Neither qemu nor an old kernel says. This holds the longest vector registers.
        0 => 16 << 10,
        size => size.max(libc::MINSIGSTKSZ),
    }
}

/// A stack with canaries below and above it.
pub struct FencedStack {
    memory: Mapping,
    pub range: Range<u64>,
}

impl FencedStack {
    const CANARY: u8 = 0xc5;
    const FENCE: usize = 32 << 10;

    pub fn new(size: usize) -> Self {
        Self::map(size, libc::MAP_PRIVATE)
    }

    /// What a forked child does to this one can be seen after its death.
    pub fn shared(size: usize) -> Self {
        Self::map(size, libc::MAP_SHARED)
    }

    fn map(size: usize, sharing: c_int) -> Self {
        let (len, protection) =
            (size.next_multiple_of(64) + 2 * Self::FENCE, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: A new mapping disturbs nothing.
        let start = unsafe {
            libc::mmap(null_mut(), len, protection, sharing | libc::MAP_ANONYMOUS, -1, 0)
        };
        assert_ne!(start, libc::MAP_FAILED);
        let memory = Mapping { start: start as u64, end: start as u64 + len as u64 };
        memory.write(memory.start, &vec![Self::CANARY; len]);
        Self { range: memory.start + Self::FENCE as u64..memory.end - Self::FENCE as u64, memory }
    }

    /// Makes it this thread's alternate stack. It must outlive that use.
    pub fn make_alternate(&self) {
        let ss_size = (self.range.end - self.range.start) as usize;
        set_alternate(libc::stack_t {
            ss_sp: self.range.start as *mut c_void,
            ss_flags: 0,
            ss_size,
        });
    }

    pub fn is_alternate(&self) -> bool {
        alternate_stack() == Some(self.range.clone())
    }

    pub fn has_whole_fences(&self) -> bool {
        [self.memory.start..self.range.start, self.range.end..self.memory.end]
            .into_iter()
            .all(|fence| self.bytes(fence) == [Self::CANARY; Self::FENCE])
    }

    #[track_caller]
    pub fn assert_whole_fences(&self) {
        let below = self.bytes(self.memory.start..self.range.start);
        let overrun = below.iter().skip_while(|&&byte| byte == Self::CANARY).count();
        assert!(
            self.has_whole_fences(),
            "{:#x?} was overrun, by {overrun} bytes below",
            self.range
        );
    }

    fn bytes(&self, range: Range<u64>) -> &[u8] {
        // SAFETY: Callers pass a part of the mapping on which nothing is running.
        unsafe {
            std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
        }
    }
}

fn set_alternate(stack: libc::stack_t) {
    // SAFETY: Callers keep the stack for as long as it is in use.
    assert_eq!(unsafe { libc::sigaltstack(&stack, null_mut()) }, 0);
}

pub fn disable_alternate_stack() {
    set_alternate(libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 });
}

pub fn alternate_stack() -> Option<Range<u64>> {
    let mut stack = libc::stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: It writes only to `stack`.
    unsafe { libc::sigaltstack(std::ptr::null(), &mut stack) };
    let start = stack.ss_sp as u64;
    (stack.ss_flags & libc::SS_DISABLE == 0).then(|| start..start + stack.ss_size as u64)
}
