//! Every unwinder behind one signature.

mod framehop;
pub mod libunwind;

use std::ffi::{c_int, c_void};
use std::hint::black_box;

use unwind_cursor::{UnwindCursor, getcontext, native};

/// More than any of the benchmark's stacks has.
pub const MAX_FRAMES: usize = 1024;

/// A way to list the calling thread's frames.
#[derive(Clone, Copy)]
pub struct Walker {
    /// As the tables show it.
    pub name: &'static str,
    /// Writes the addresses, and returns how many.
    pub walk: fn(&mut [usize]) -> usize,
    /// Runs before each walk of a made-up stack, untimed.
    pub prepare: fn(),
    /// Whether it needs the functions that were built with them.
    pub needs_frame_pointers: bool,
}

impl Walker {
    /// One that needs nothing.
    pub const fn new(name: &'static str, walk: fn(&mut [usize]) -> usize) -> Self {
        Self { name, walk, prepare: || (), needs_frame_pointers: false }
    }
}

/// `trace`.
pub const TRACE: Walker = Walker::new("trace", |ips| unwind_cursor::trace(ips).len);
/// `step` and `ip`.
pub const STEP: Walker = Walker::new("step", step::<false>);
/// `step`, `ip`, and `get_reg` for each callee-saved register.
pub const STEP_REGISTERS: Walker = Walker::new("step+regs", step::<true>);
/// libunwind's fast path.
pub const UNW_BACKTRACE: Walker = Walker::new("unw_backtrace", libunwind::backtrace::<false>);
/// As [`STEP`], in libunwind.
pub const UNW_STEP: Walker = Walker::new("unw_step", libunwind::step::<false, false>);
/// As [`STEP_REGISTERS`], in libunwind.
pub const UNW_STEP_REGISTERS: Walker = Walker::new("unw_step+regs", libunwind::step::<false, true>);
/// Our own `unw_backtrace`.
pub const C_BACKTRACE: Walker = Walker::new("our unw_backtrace", libunwind::backtrace::<true>);
/// Our own `unw_step` and `unw_get_reg`.
pub const C_STEP: Walker = Walker::new("our unw_step", libunwind::step::<true, false>);
/// `_Unwind_Backtrace`, which glibc's `backtrace` and the backtrace crate use.
pub const LIBGCC: Walker = Walker::new("libgcc", libgcc);
/// The crate of that name.
pub const FRAMEHOP: Walker = Walker::new("framehop", framehop::walk);
/// A bare chain of frame records, with no checks.
pub const FRAME_POINTERS: Walker = Walker {
    needs_frame_pointers: true,
    ..Walker::new("frame ptrs", crate::stack::follow_frame_pointers)
};

/// Ours come first.
pub const ALL: [Walker; 9] = [
    TRACE,
    STEP,
    STEP_REGISTERS,
    UNW_BACKTRACE,
    UNW_STEP,
    UNW_STEP_REGISTERS,
    LIBGCC,
    FRAMEHOP,
    FRAME_POINTERS,
];
/// How many of [`ALL`] are ours.
pub const OURS: usize = 3;

/// The walker with this name.
pub fn named(name: &str) -> Walker {
    *ALL.iter()
        .chain(&[C_BACKTRACE, C_STEP])
        .find(|walker| walker.name == name)
        .expect("a walker has that name")
}

fn step<const WITH_REGISTERS: bool>(ips: &mut [usize]) -> usize {
    let mut cursor = UnwindCursor::new(&getcontext());
    let (mut len, mut sum) = (0, 0);
    loop {
        ips[len] = cursor.ip() as usize;
        len += 1;
        if WITH_REGISTERS {
            for &register in native::CALLEE_SAVED {
                sum ^= cursor.get_reg(register).expect("the register is known");
            }
        }
        // A fiber's stack ends in an error. The addresses are checked afterwards.
        if cursor.step() != Ok(true) || len == ips.len() {
            black_box(sum);
            return len;
        }
    }
}

fn libgcc(ips: &mut [usize]) -> usize {
    type Output<'a> = (&'a mut [usize], usize);
    type Visit = extern "C" fn(*mut c_void, &mut Output<'_>) -> c_int;
    #[allow(improper_ctypes, reason = "libgcc only passes the output on")]
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, output: &mut Output<'_>) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, (ips, len): &mut Output<'_>) -> c_int {
        // SAFETY: libgcc passed this frame.
        ips[*len] = unsafe { _Unwind_GetIP(frame) };
        *len += usize::from(ips[*len] != 0);
        0
    }
    let mut output = (ips, 0);
    // SAFETY: The callback has the signature that it expects.
    unsafe { _Unwind_Backtrace(visit, &mut output) };
    output.1
}
