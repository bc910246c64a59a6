//! `unwind demangle` on lines that are longer than it reads at once.

use std::process::Command;

use crate::{feed, unwind};

#[test]
fn no_name_is_split_however_long_its_line() {
    // A few long names fill megabytes, and are quick to demangle.
    let name = format!("_Z900{}i", "x".repeat(900));
    let plain = feed(Command::new("c++filt").arg(&name), b"").clean();
    assert!(plain.ends_with("x(int)\n"));
    for separator in [" ", "\",\"", "\x1b[1;32m"] {
        let line = |word: &str| [separator, word].concat().repeat(1300);
        let out = unwind("/".as_ref(), "demangle", line(&name)).clean();
        assert!(out == line(plain.trim_end()), "{separator:?}");
    }
}
