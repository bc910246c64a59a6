#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("unwind-cursor supports Linux on x86-64 and aarch64");

#[cfg(feature = "__internals")]
#[doc(hidden)]
#[path = "internals.rs"]
pub mod __internals;
#[path = "../arch/mod.rs"]
mod arch;
mod cache;
#[cfg(any(feature = "crash", feature = "remote"))]
mod cause;
mod cfi;
#[cfg(feature = "crash")]
pub mod crash;
mod cursor;
mod demangle;
mod elf;
mod error;
mod frame;
mod instructions;
pub mod jit;
mod mappings;
mod names;
#[cfg(feature = "symbolize")]
mod objects;
mod pc;
#[cfg(feature = "profile")]
pub mod profile;
mod registers;
#[cfg(feature = "remote")]
pub mod remote;
#[cfg(any(feature = "crash", feature = "profile"))]
#[allow(unsafe_code)]
mod signals;
mod sort;
mod space;
mod step;
#[cfg(feature = "symbolize")]
pub mod symbolize;
mod sync;
#[allow(unsafe_code)]
mod sys;
mod text;
mod trace;

/// The registers of the architecture that this is compiled for.
#[cfg(target_arch = "aarch64")]
#[doc(no_inline)]
pub use arch::aarch64 as native;
/// The registers of the architecture that this is compiled for.
#[cfg(target_arch = "x86_64")]
#[doc(no_inline)]
pub use arch::x86_64 as native;
pub use arch::{Architecture, Context, Native, aarch64, getcontext, x86_64};
pub use cfi::ProcInfo;
pub use cursor::{Frames, UnwindCursor};
pub use demangle::demangle;
pub use error::Error;
pub use frame::{FoundBy, Frame, FrameLine};
pub use names::{Module, ProcName, preload_names, proc_name};
pub use registers::{Location, Register};
pub use space::local::{declare_stack, withdraw_stack};
pub use space::{CursorSpace, ThisProcess};
pub use trace::{Trace, TraceEnd, trace, trace_from};

// C clients copy a cursor bytewise into libunwind's `unw_cursor_t`, and never destroy it.
const _: () = assert!(size_of::<UnwindCursor<ThisProcess, x86_64::X86_64>>() <= 1016);
const _: () = assert!(size_of::<UnwindCursor<ThisProcess, aarch64::Aarch64>>() <= 2000);
const _: () = assert!(!std::mem::needs_drop::<UnwindCursor>());

/// The manual's examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/from-libunwind.md")]
#[cfg_attr(feature = "symbolize", doc = include_str!("../docs/symbols.md"))]
#[cfg_attr(feature = "profile", doc = include_str!("../docs/profiling.md"))]
#[cfg_attr(feature = "crash", doc = include_str!("../docs/crashes.md"))]
#[cfg_attr(feature = "remote", doc = include_str!("../docs/remote.md"))]
struct Manual;
