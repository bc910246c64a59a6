//! Code ranges in an immutable search tree. A change copies one path and shares the rest, so a
//! walker can go on in the old tree.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::Code;

pub(crate) type Tree = Option<Arc<Node>>;

/// A treap: ordered by address, and a heap by a hash of it, which keeps the depth logarithmic.
pub(crate) struct Node {
    code: Arc<Code>,
    start: u64,
    priority: u64,
    below: Tree,
    above: Tree,
}

impl Node {
    /// Some code that shares an address with `first..=last`. Signal-safe.
    pub fn overlapping(&self, first: u64, last: u64) -> Option<&Code> {
        let (mut next, mut nearest) = (Some(self), None);
        while let Some(node) = next {
            if node.start <= last {
                (next, nearest) = (node.above.as_deref(), Some(node));
            } else {
                next = node.below.as_deref();
            }
        }
        nearest.map(|node| &*node.code).filter(|code| first < code.range.end)
    }

    fn with_children(&self, below: Tree, above: Tree) -> Tree {
        Some(Arc::new(Self { code: self.code.clone(), below, above, ..*self }))
    }
}

pub(super) fn insert(tree: &Tree, code: Arc<Code>) -> Tree {
    let start = code.range.start;
    let priority = BuildHasherDefault::<DefaultHasher>::default().hash_one(start);
    let leaf = Some(Arc::new(Node { code, start, priority, below: None, above: None }));
    let (below, above) = split(tree, start);
    join(&join(&below, &leaf), &above)
}

pub(super) fn remove(tree: &Tree, start: u64) -> Tree {
    let (below, above) = split(tree, start);
    join(&below, &above)
}

/// The code that starts below `start`, and that which starts above it.
fn split(tree: &Tree, start: u64) -> (Tree, Tree) {
    let Some(node) = tree else { return (None, None) };
    match node.start.cmp(&start) {
        std::cmp::Ordering::Equal => (node.below.clone(), node.above.clone()),
        std::cmp::Ordering::Less => {
            let (below, above) = split(&node.above, start);
            (node.with_children(node.below.clone(), below), above)
        }
        std::cmp::Ordering::Greater => {
            let (below, above) = split(&node.below, start);
            (below, node.with_children(above, node.above.clone()))
        }
    }
}

/// All of `low` must lie below all of `high`.
fn join(low: &Tree, high: &Tree) -> Tree {
    match (low, high) {
        (None, tree) | (tree, None) => tree.clone(),
        (Some(root), Some(other)) if root.priority > other.priority => {
            root.with_children(root.below.clone(), join(&root.above, high))
        }
        (_, Some(root)) => root.with_children(join(low, &root.below), root.above.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jit::GeneratedCode;

    fn depth(tree: &Tree) -> usize {
        tree.as_ref().map_or(0, |node| 1 + depth(&node.below).max(depth(&node.above)))
    }

    #[test]
    fn code_that_comes_in_order_leaves_the_depth_logarithmic() {
        let code = |number: u64| Arc::new(GeneratedCode::new(16 * number..16 * number + 12).0);
        let tree = (0..1 << 13).fold(None, |tree, number| insert(&tree, code(number)));
        assert!((13..=4 * 13).contains(&depth(&tree)));
    }
}
