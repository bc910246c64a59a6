//! Makes a fixed number of 64-frame walks, for `benches/count-instructions` to count under qemu.

use std::hint::black_box;

use benches::stack::{self, Limit, Shape, Stacks};
use benches::walkers::{self, Walker};
use clap::Parser;

#[derive(Parser)]
struct Arguments {
    walker: String,
    shape: Shape,
}

/// The walker that [`marked`] calls.
static WALKER: std::sync::OnceLock<Walker> = std::sync::OnceLock::new();

/// The script counts the instructions between two calls of this.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_mark() {
    black_box(());
}

fn marked(ips: &mut [usize]) -> usize {
    let walk = WALKER.get().expect("main has set it").walk;
    count_mark();
    let len = walk(ips);
    count_mark();
    len
}

fn main() {
    let Arguments { walker, shape } = Arguments::parse();
    WALKER.get_or_init(|| walkers::named(&walker));
    // Few functions, so that the cache is warm after a few walks. The script counts the last 100.
    let stacks = Stacks { functions: &stack::linked()[..128], ..Stacks::plain(63, shape) };
    assert_eq!(stacks.walk(Walker::new("marked", marked), 100, Limit::Walks(100), 0).wrong, 0);
}
