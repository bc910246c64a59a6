//! Libraries that change while they are looked at, and libraries by the thousand.

mod many;
mod overwritten;
mod racing;

use support::fixture::Scratch;
use support::{plugin, process};
use unwind_cursor::profile::{Clock, Profiler};
use unwind_cursor::symbolize::SourceFrame;

/// Runs `body` in a process of its own, in which libc is quick to resolve.
fn isolated(body: impl FnOnce()) {
    if process::is_child() {
        return body();
    }
    let directory = Scratch::directory();
    plugin::write_bare_libc(&directory.0);
    let environment = [("LD_LIBRARY_PATH", directory.0.to_str().unwrap())];
    process::rerun(&std::env::current_exe().unwrap(), &environment);
}

fn name_at(address: u64) -> Option<String> {
    unwind_cursor::proc_name(address, &mut [0; 64]).ok().map(|name| name.to_string())
}

fn functions(calls: impl IntoIterator<Item = SourceFrame>) -> String {
    Vec::from_iter(calls.into_iter().filter_map(|call| call.function())).join(" ")
}

/// Samples this thread, but only while it is in [`be_sampled`].
fn start_profiler() -> Profiler {
    plugin::hold_samples();
    // SAFETY: No memory is involved.
    let thread = unsafe { libc::gettid() } as u32;
    Profiler::builder(plugin::RATE).clock(Clock::Wall).threads([thread]).depth(16).start().unwrap()
}

fn be_sampled() {
    assert!(plugin::await_sample(), "no sample came");
}

fn folded(profiler: Profiler) -> String {
    let mut text = Vec::new();
    profiler.stop().write_folded(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}
