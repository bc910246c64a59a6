//! Stacks that share their outer frames.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

/// A frame together with its callers. A caller has a lower number than its callees.
pub(super) type Node = u32;

/// The empty stack.
pub(super) const ROOT: Node = 0;

/// What a frame's number stands for is up to the tree's owner.
pub(super) struct CallTree {
    nodes: Vec<Links>,
    callees: FxHashMap<(Node, u32), Node>,
}

#[derive(Default)]
struct Links {
    caller: Node,
    frame: u32,
    /// The one that was last asked for. Most of a stack is as it was in the sample before.
    last_callee: Node,
}

impl CallTree {
    pub fn new() -> Self {
        Self { nodes: vec![Links::default()], callees: FxHashMap::default() }
    }

    /// The root counts too.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// All but the root, callers first.
    pub fn nodes(&self) -> std::ops::Range<Node> {
        1..self.nodes.len() as Node
    }

    pub fn caller(&self, node: Node) -> Node {
        self.nodes[node as usize].caller
    }

    pub fn frame(&self, node: Node) -> u32 {
        self.nodes[node as usize].frame
    }

    /// The node for `frame` under `caller`, which is added if it is new.
    #[inline]
    pub fn callee(&mut self, caller: Node, frame: u32) -> Node {
        let last = self.nodes[caller as usize].last_callee;
        if last != ROOT && self.frame(last) == frame {
            return last;
        }
        let callee = match self.callees.entry((caller, frame)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => {
                self.nodes.push(Links { caller, frame, last_callee: ROOT });
                *place.insert(self.nodes.len() as Node - 1)
            }
        };
        self.nodes[caller as usize].last_callee = callee;
        callee
    }

    /// From `node` outwards, without the root.
    pub fn path(&self, node: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(Some(node), |&node| Some(self.caller(node)))
            .take_while(|&node| node != ROOT)
    }

    /// Adds to each node's weight those of all that it calls.
    pub fn accumulate(&self, weights: &mut [u64]) {
        for node in self.nodes().rev() {
            let (own, caller) = (weights[node as usize], self.caller(node) as usize);
            weights[caller] = weights[caller].saturating_add(own);
        }
    }
}
