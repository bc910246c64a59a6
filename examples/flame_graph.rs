//! Profiles some work on two threads, and writes `profile.svg` and `profile.pb.gz`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hint::black_box;

use unwind_cursor::profile::Profiler;

#[inline(never)]
fn make_words(count: u64) -> Vec<String> {
    (0..count).map(|number| format!("{:x}", number.wrapping_mul(0x9e37_79b9) % 50_000)).collect()
}

#[inline(never)]
fn count_by_hashing(words: &[String]) -> usize {
    let mut counts = HashMap::<&str, u32>::new();
    words.iter().for_each(|word| *counts.entry(word).or_default() += 1);
    counts.len()
}

#[inline(never)]
fn count_in_order(words: &[String]) -> usize {
    let mut counts = BTreeMap::<&str, u32>::new();
    words.iter().for_each(|word| *counts.entry(word).or_default() += 1);
    counts.len()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let profiler = Profiler::start(1000)?;
    let words = make_words(if cfg!(debug_assertions) { 200_000 } else { 3_000_000 });
    std::thread::scope(|scope| {
        scope.spawn(|| black_box(count_by_hashing(&words)));
        black_box(count_in_order(&words));
    });
    let profile = profiler.stop();

    profile.write_flame_graph(File::create("profile.svg")?)?;
    profile.write_pprof(File::create("profile.pb.gz")?)?;
    profile.statistics().inspect(|statistics| println!("{statistics}"));
    Ok(())
}
