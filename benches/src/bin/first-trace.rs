//! Prints the nanoseconds that this process's first walk takes. The program is over 100 MB.

use benches::stack::{self, Limit, Shape, Stacks};
use benches::walkers::{self, libunwind};
use clap::Parser;

#[derive(Parser)]
struct Arguments {
    walker: String,
    /// From how many of the program's functions the stack is drawn
    functions: usize,
    seed: u64,
}

fn main() {
    let Arguments { walker, functions, seed } = Arguments::parse();
    let walker = walkers::named(&walker);
    libunwind::load();
    let functions = &stack::linked()[..functions.min(stack::linked().len())];
    let stacks = Stacks { functions, ..Stacks::plain(32, Shape::Same) };
    let tally = stacks.walk(walker, 0, Limit::Walks(1), seed);
    assert_eq!(tally.wrong, 0);
    println!("{}", tally.watch.nanoseconds());
}
