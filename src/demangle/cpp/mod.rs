//! The Itanium C++ ABI's names, without the allocator: a crash handler cannot use it, and every
//! library for this does.
//!
//! A name is parsed into a tree of fixed capacity, and printed from that as `c++filt` would.

mod expression;
mod name;
mod operators;
mod parser;
mod print;
mod print_expression;
mod print_type;
mod tree;
mod types;

use std::fmt;

use arrayvec::ArrayVec;
use parser::Parser;

/// Writes the demangled form of `name`. `None`, and nothing is written, if it has none.
#[inline(never)]
pub(super) fn write(name: &str, out: &mut dyn fmt::Write) -> Option<fmt::Result> {
    let mut nodes = const { ArrayVec::new_const() };
    let mut substitutions = const { ArrayVec::new_const() };
    let root = Parser::new(name.strip_prefix("_Z")?, &mut nodes, &mut substitutions).symbol()?;
    // Some faults show only in printing, such as a parameter that no template has.
    print::print(&nodes, root, &mut Discard).ok()?;
    Some(print::print(&nodes, root, out))
}

struct Discard;

impl fmt::Write for Discard {
    fn write_str(&mut self, _: &str) -> fmt::Result {
        Ok(())
    }
}
