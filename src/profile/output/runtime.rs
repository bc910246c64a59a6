//! The frames with which a runtime starts a program or a thread.

/// What a name says of the frames up to it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Program,
    /// It is the runtime's if all its callers are.
    RuntimeIfOutermost,
    /// It is the runtime's, and so are its callers, which may have no names.
    Runtime,
}

const LAUNCHERS: &[&str] = &[
    "__libc_start_call_main",
    "__libc_start_main",
    "libc_start_main_stage2",
    "runtime.goexit",
    "std::sys::backtrace::__rust_begin_short_backtrace",
    "std::sys_common::backtrace::__rust_begin_short_backtrace",
];

const ENTRIES: &[&str] = &[
    "__GI___clone",
    "__GI___clone3",
    "__clone",
    "__clone3",
    "_start",
    "clone",
    "clone3",
    "execute_native_thread_routine",
    "runtime.main",
    "start",
    "start_thread",
    "thread_start",
];

const TRAMPOLINES: &[&str] =
    &["core::ops::function::Fn", "std::__invoke", "std::thread::_", "std::thread::Builder"];

/// Where these have no names, they stand as `libc.so.6+0x27249`.
const LIBRARIES: &[&str] = &["ld-musl-", "libc.so", "libstdc++.so"];

pub(super) fn owner(name: &str) -> Owner {
    // glibc's have suffixes such as `_impl` and `@@GLIBC_2.34`, and Go's `.abi0`.
    if LAUNCHERS.iter().any(|launcher| name.starts_with(launcher)) {
        return Owner::Runtime;
    }
    // A template's name begins with its return type.
    let function = name.strip_prefix("void ").unwrap_or(name);
    let mut prefixes = TRAMPOLINES.iter().chain(LIBRARIES);
    match ENTRIES.contains(&name) || prefixes.any(|prefix| function.starts_with(prefix)) {
        true => Owner::RuntimeIfOutermost,
        false => Owner::Program,
    }
}
