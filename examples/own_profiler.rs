//! A profiler from the parts: a sampler, a table of stacks, and a profile.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use unwind_cursor::profile::{Entry, Profile, Sample, Sampler, StackTable};

const STACKS: usize = 4096;
static NANOSECONDS: [AtomicU64; STACKS] = [const { AtomicU64::new(0) }; STACKS];

#[inline(never)]
fn fibonacci(n: u32) -> u64 {
    if n < 2 { n.into() } else { black_box(fibonacci(n - 1)) + black_box(fibonacci(n - 2)) }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stacks = Arc::new(StackTable::with_capacity(STACKS, 64 * STACKS));
    let in_handler = stacks.clone();
    let record = move |sample: &Sample<'_>| {
        let mut ips = [0; 128];
        let trace = unwind_cursor::trace_from(sample.context, 0, &mut ips);
        if let Some(id) = in_handler.insert(&ips[..trace.len]) {
            NANOSECONDS[id.index()].fetch_add(sample.weight.as_nanos() as u64, Relaxed);
        }
    };
    // SAFETY: `record` neither allocates, locks nor panics.
    let sampler = unsafe { Sampler::builder(1000).start(record) }?;
    black_box(fibonacci(36));
    eprintln!("{}", sampler.stop());

    let mut profile = Profile::new("cpu", "nanoseconds");
    for id in stacks.ids() {
        let ips: Vec<usize> = stacks.frames(id).collect();
        profile.add(Entry::new(&ips, NANOSECONDS[id.index()].load(Relaxed)).interrupted());
    }
    Ok(profile.write_folded(std::io::stdout())?)
}
