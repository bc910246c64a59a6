//! Whole walks as values, by each of our walkers and by libgcc's.

use std::ffi::{c_int, c_void};

use unwind_cursor::__internals::{Space, uncached_cursor};
use unwind_cursor::{Context, Frame, Module, TraceEnd, UnwindCursor, trace_from};

/// More frames than any test's stack has, unless it is about depth.
const ENDLESS: usize = 100_000;

/// The frames of a walk, and why it ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Never `BufferFull`.
    pub end: TraceEnd,
}

impl Walk {
    /// Walks to the end, which must come.
    pub fn of(cursor: UnwindCursor<impl Space>) -> Self {
        let mut walk = Self { frames: Vec::new(), end: TraceEnd::Complete };
        for frame in cursor.frames() {
            assert!(walk.frames.len() < ENDLESS, "the walk does not end");
            match frame {
                Ok(frame) => walk.frames.push(frame),
                Err(error) => walk.end = TraceEnd::Failed(error),
            }
        }
        walk
    }

    /// The instruction pointers.
    pub fn ips(&self) -> Vec<u64> {
        self.frames.iter().map(|frame| frame.ip).collect()
    }
}

/// The walk from `context`, on which `trace`, the cursor and an uncached cursor must agree.
#[track_caller]
pub fn agreed(context: &Context) -> Walk {
    let walk = Walk::of(uncached_cursor(context));
    let cached = Walk::of(UnwindCursor::new(context));
    let shared = cached.frames.iter().zip(&walk.frames).take_while(|(a, b)| a == b).count().max(1);
    assert!(
        cached == walk,
        "after {:x?} in {}\n  cached: {:x?} ... {:x?}\nuncached: {:x?} ... {:x?}",
        walk.frames[shared - 1],
        place(walk.frames[shared - 1].ip),
        cached.frames.get(shared),
        cached.end,
        walk.frames.get(shared),
        walk.end,
    );
    check_trace(context, &walk, 0, walk.frames.len() + 1);
    walk
}

/// Checks a trace into a buffer of `capacity` against `walk`.
#[track_caller]
pub fn check_trace(context: &Context, walk: &Walk, skip: usize, capacity: usize) {
    let mut ips = vec![0; capacity];
    let trace = trace_from(context, skip, &mut ips);
    let rest = walk.frames.get(skip..).unwrap_or_default();
    let expected = &rest[..rest.len().min(capacity)];
    let expected_ips: Vec<usize> = expected.iter().map(|frame| frame.ip as usize).collect();
    assert_eq!(ips[..trace.len], expected_ips, "skipping {skip} into {capacity}");
    assert_eq!(trace.end, if rest.len() > capacity { TraceEnd::BufferFull } else { walk.end });
    assert_eq!(trace.first_guess, expected.iter().position(|frame| frame.is_guessed));
}

/// The instruction pointers of the calling function's callers, according to libgcc.
#[inline(never)]
pub fn libgcc_callers() -> Vec<u64> {
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            ips: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> u64;
    }
    extern "C" fn visit(frame: *mut c_void, ips: *mut c_void) -> c_int {
        // SAFETY: libgcc passed this frame, and the vector below.
        unsafe { (*ips.cast::<Vec<u64>>()).push(_Unwind_GetIP(frame)) };
        0
    }
    let mut ips = Vec::<u64>::new();
    // SAFETY: The callback has the signature that it expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut ips).cast()) };
    ips.into_iter().skip(2).filter(|&ip| ip != 0).collect()
}

/// The demangled name of a cursor's frame, or the empty string.
pub fn name(cursor: &UnwindCursor) -> String {
    cursor.proc_name(&mut [0; 2048]).map(|name| name.to_string()).unwrap_or_default()
}

/// An address as `module: name+offset`, for a message.
pub fn place(address: u64) -> String {
    let Ok(module) = Module::containing(address) else { return format!("{address:#x}") };
    let file = module.path(&mut [0; 4096]).unwrap().file_name().unwrap().display().to_string();
    match unwind_cursor::proc_name(address, &mut [0; 2048]) {
        Ok(name) => format!("{file}: {name:?}"),
        Err(_) => format!("{file}: {:#x}", module.relative_address(address)),
    }
}

/// Steps until the frame's name ends with `suffix`.
#[track_caller]
pub fn step_to(cursor: &mut UnwindCursor, suffix: &str) {
    while !name(cursor).ends_with(suffix) {
        assert_eq!(cursor.step(), Ok(true), "no frame is named {suffix}");
    }
}
