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
mod print_template;
mod print_type;
mod template;
mod tree;
mod types;

use std::fmt;

use parser::Parser;
use tree::{FEW_NODES, MAX_NODES, Node};

/// Writes the demangled form of what follows `_Z`. `None`, and nothing is written, if it has none.
pub(super) fn write(name: &str, out: &mut dyn fmt::Write) -> Option<fmt::Result> {
    // A signal handler's stack may be small, so only a name that needs the large tree gets it.
    write_within::<FEW_NODES>(name, out).or_else(|_| write_within::<MAX_NODES>(name, out)).ok()?
}

struct TreeIsFull;

#[inline(never)]
fn write_within<const NODES: usize>(
    name: &str,
    out: &mut dyn fmt::Write,
) -> Result<Option<fmt::Result>, TreeIsFull> {
    let mut nodes = [Node::Pack(None); NODES];
    let mut substitutions = [0; NODES];
    let mut parser = Parser::new(name, &mut nodes, &mut substitutions);
    let root = parser.symbol();
    if parser.is_full() {
        return Err(TreeIsFull);
    }
    // Some faults show only in printing, such as a parameter that no template has.
    let root = root.filter(|&root| print::print(&nodes, root, &mut Discard).is_ok());
    Ok(root.map(|root| print::print(&nodes, root, out)))
}

struct Discard;

impl fmt::Write for Discard {
    fn write_str(&mut self, _: &str) -> fmt::Result {
        Ok(())
    }
}
