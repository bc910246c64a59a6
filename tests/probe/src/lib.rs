//! Checks of walks as a static library, for `tests/linking.rs` to link in every way.

use support::chain::{self, Function, Link, QSORT, SIGNAL, SIGNAL_ON_ALTERNATE_STACK, Tables};
use support::walk;
use unwind_cursor::{UnwindCursor, getcontext};

/// Walks through `function`, a link from `links.c` named `saves_all`. A failure aborts.
#[unsafe(no_mangle)]
pub extern "C" fn probe(function: Function) {
    let link = Link { function, is_one_frame: true };
    let check = move || {
        let links = [link, chain::rust_links()[1], QSORT, SIGNAL, link, SIGNAL_ON_ALTERNATE_STACK];
        chain::run(&links, |shadow| {
            chain::check(&getcontext(), shadow, Tables::Present);
            walk::step_to(&mut UnwindCursor::new(&getcontext()), "saves_all");
        });
    };
    check();
    std::thread::spawn(check).join().unwrap();
    println!("walked");
}
