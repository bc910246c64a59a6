//! A real program's stacks: `syn` parsing Rust source, with a walk at each allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use crate::stack::Tally;
use crate::walkers::{LIBGCC, MAX_FRAMES, Walker};

/// What is parsed.
pub const SOURCES: [&str; 4] = [
    include_str!("../../src/cursor.rs"),
    include_str!("../../src/cfi/program.rs"),
    include_str!("../../src/elf/symbols.rs"),
    include_str!("stack.rs"),
];

struct Sampler {
    walker: Walker,
    /// Whether each walk is compared with libgcc's, which would disturb the timing.
    is_checking: bool,
    ips: [Vec<usize>; 2],
    tally: Tally,
}

thread_local! {
    static SAMPLER: Cell<Option<Box<Sampler>>> = const { Cell::new(None) };
}

/// The system's allocator, which walks the stack while [`walk`] runs.
pub struct Sampled;

// SAFETY: `System` does all the allocating.
unsafe impl GlobalAlloc for Sampled {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // Taking the sampler out lets a walker allocate.
        if let Ok(Some(mut sampler)) = SAMPLER.try_with(Cell::take) {
            sampler.sample();
            SAMPLER.set(Some(sampler));
        }
        // SAFETY: The caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: Likewise.
        unsafe { System.dealloc(block, layout) }
    }
}

impl Sampler {
    #[inline(never)]
    fn sample(&mut self) {
        let [ips, truth] = &mut self.ips;
        let len = self.tally.watch.time(|| (self.walker.walk)(ips));
        self.tally.walks += 1;
        self.tally.frames += len;
        if self.is_checking {
            // The two differ in the walker's own frame, and in the call from here.
            let truth_len = (LIBGCC.walk)(truth);
            self.tally.wrong += usize::from(!ips[..len].ends_with(&truth[2..truth_len]));
        }
    }
}

/// Parses the sources once.
pub fn walk(walker: Walker, sources: &[&str], is_checking: bool) -> Tally {
    let ips = [vec![0; MAX_FRAMES], vec![0; MAX_FRAMES]];
    SAMPLER.set(Some(Box::new(Sampler { walker, is_checking, ips, tally: Tally::default() })));
    for source in sources {
        black_box(syn::parse_file(source).expect("the source is valid"));
    }
    SAMPLER.take().expect("the sampler is put back").tally
}
