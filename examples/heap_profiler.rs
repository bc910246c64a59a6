//! A global allocator that notes who allocates, and prints the bytes of each stack.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use unwind_cursor::profile::{Entry, Profile, StackTable};

const STACKS: usize = 1 << 16;
static TABLE: OnceLock<StackTable> = OnceLock::new();
static IS_RECORDING: AtomicBool = AtomicBool::new(true);
/// For each stack, its allocations and their bytes.
static TALLIES: [[AtomicU64; 2]; STACKS] = [const { [const { AtomicU64::new(0) }; 2] }; STACKS];

struct Recording;

#[global_allocator]
static ALLOCATOR: Recording = Recording;

// SAFETY: Every request goes to the system's allocator. Recording never allocates, so it needs no
// guard against coming back here.
unsafe impl GlobalAlloc for Recording {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(table) = TABLE.get().filter(|_| IS_RECORDING.load(Relaxed)) {
            let mut ips = [0; 128];
            let trace = unwind_cursor::trace(&mut ips);
            if let Some(id) = table.insert(&ips[..trace.len]) {
                let [count, bytes] = &TALLIES[id.index()];
                count.fetch_add(1, Relaxed);
                bytes.fetch_add(layout.size() as u64, Relaxed);
            }
        }
        // SAFETY: The caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: Likewise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline(never)]
fn make_buffers() -> Vec<Vec<u8>> {
    black_box((0..100).map(|_| Vec::with_capacity(10_000)).collect())
}

#[inline(never)]
fn make_names() -> Vec<String> {
    black_box((0..1000).map(|number| format!("name {number}")).collect())
}

fn main() -> std::io::Result<()> {
    let table = TABLE.get_or_init(|| StackTable::with_capacity(STACKS, 64 * STACKS));
    black_box((make_buffers(), make_names()));
    IS_RECORDING.store(false, Relaxed);

    let mut profile = Profile::new("alloc_space", "bytes");
    for id in table.ids() {
        let [count, bytes] = TALLIES[id.index()].each_ref().map(|number| number.load(Relaxed));
        profile.add(Entry::new(&table.frames(id).collect::<Vec<_>>(), bytes).count(count));
    }
    profile.write_folded(std::io::stdout())
}
