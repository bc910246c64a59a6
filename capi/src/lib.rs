//! libunwind's C API, as a thin layer over unwind-cursor.
//!
//! The headers in `include/` document each function, and say which are signal-safe. What they ask
//! of pointers is the safety contract of all that is here. A panic would abort, not unwind into C.
//!
//! Everything lives in `libunwind.so.8`. `install` makes the other libraries out of jumps to it,
//! whose targets are the names that begin with `_UL` or `_UC_`.

/// The symbol for a function that libunwind has in a local and a generic form.
macro_rules! local {
    ($name:literal) => {
        concat!("_UL", arch!(), "_", $name)
    };
}

/// The symbol for a function that libunwind has in one form only.
macro_rules! common {
    ($name:literal) => {
        concat!("_U", arch!(), "_", $name)
    };
}

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "machine/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "machine/aarch64.rs")]
mod machine;

#[cfg_attr(target_arch = "x86_64", path = "entry/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "entry/aarch64.rs")]
mod entry;

mod abi;
mod accessors;
mod backtrace;
mod cancellation;
mod context;
mod coredump;
mod crash;
mod cursor;
mod dynamic;
mod extras;
mod fibers;
mod local_space;
mod procedures;
mod profiler;
mod ptrace;
mod registers;
mod settings;
mod signatures;
mod space;
mod tables;
mod target;
mod unwind_info;
