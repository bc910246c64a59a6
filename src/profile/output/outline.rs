//! A profile's stacks as a view shows them: merged where their names agree, and in order.

use super::numbering::Numbering;
use super::runtime::{Owner, owner};
use super::tree::{CallTree, Node, ROOT};
use super::{Labels, View};

pub(super) struct Outline {
    /// Its frames are indexes of `names`.
    pub tree: CallTree,
    names: Vec<String>,
    /// Each node before its callees, and those in the order of their names.
    pub order: Vec<Node>,
    /// Of each node without its callees. Time is in periods.
    pub counts: Vec<u64>,
}

impl Outline {
    /// `names_at` gives the names for a location, innermost first.
    pub fn new(view: View<'_>, names_at: impl Fn(u32) -> Vec<String>) -> Self {
        let profile = view.profile;
        let mut builder = Builder::new(view, names_at);
        let mut weights = Vec::<u128>::new();
        for (&(labels, node), tally) in &profile.tallies {
            let own = builder.node_for(&profile.labels.values()[labels as usize], node);
            weights.resize(builder.tree.len(), 0);
            weights[own as usize] += u128::from(tally.weight);
        }
        let (tree, names) = (builder.tree, builder.names.into_values());
        let (order, mut counts) = (in_order(&tree, &names), vec![0; tree.len()]);

        // What one stack loses to rounding, the next gains.
        let period = u128::from(profile.period.unwrap_or(1));
        let mut carried = period / 2;
        for &node in &order {
            let weight = carried + weights[node as usize];
            counts[node as usize] = u64::try_from(weight / period).unwrap_or(u64::MAX);
            carried = weight % period;
        }
        Self { tree, names, order, counts }
    }

    pub fn name(&self, node: Node) -> &str {
        &self.names[self.tree.frame(node) as usize]
    }

    /// Calls `visit` with each stack that has a count: its names from the root on, and that count.
    pub fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(&[&str], u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut path, mut names) = (Vec::new(), Vec::new());
        for &node in &self.order {
            while path.pop_if(|last| *last != self.tree.caller(node)).is_some() {
                names.pop();
            }
            path.push(node);
            names.push(self.name(node));
            if self.counts[node as usize] > 0 {
                visit(&names, self.counts[node as usize])?;
            }
        }
        Ok(())
    }
}

struct Builder<'a> {
    view: View<'a>,
    tree: CallTree,
    names: Numbering<String>,
    /// For each location, the numbers of its names, outermost first.
    calls: Vec<Vec<(u32, Owner)>>,
    /// For each of the profile's nodes, the base under which it was last copied, and that copy.
    copies: Vec<Option<(Node, Node)>>,
}

impl<'a> Builder<'a> {
    fn new(view: View<'a>, names_at: impl Fn(u32) -> Vec<String>) -> Self {
        let mut names = Numbering::default();
        let mut call = |name: String| {
            let owner = if view.has_runtime_frames { Owner::Program } else { owner(&name) };
            (names.of(harmless(&name)), owner)
        };
        let most = if view.has_inlined_calls { usize::MAX } else { 1 };
        let calls = (0..view.profile.locations.all.len() as u32)
            .map(|location| {
                names_at(location).into_iter().rev().take(most).map(&mut call).collect()
            })
            .collect();
        let copies = vec![None; view.profile.tree.len()];
        Self { view, tree: CallTree::new(), names, calls, copies }
    }

    /// The counterpart of one of the profile's stacks.
    fn node_for(&mut self, labels: &Labels, stack: Node) -> Node {
        let (stacks, base) = (&self.view.profile.tree, self.base_for(labels));
        let copy_of = |node: Node| self.copies[node as usize].filter(|it| it.0 == base);
        let new: Vec<Node> = stacks.path(stack).take_while(|&it| copy_of(it).is_none()).collect();
        let known = new.last().map_or(stack, |&outermost| stacks.caller(outermost));
        let mut copy = copy_of(known).map_or(base, |(_, copy)| copy);
        for &node in new.iter().rev() {
            for &(name, owner) in &self.calls[stacks.frame(node) as usize] {
                copy = match owner {
                    Owner::Runtime => base,
                    Owner::RuntimeIfOutermost if copy == base => base,
                    _ => self.tree.callee(copy, name),
                };
            }
            self.copies[node as usize] = Some((base, copy));
        }
        // A stack that is all the runtime's keeps its innermost call.
        match self.calls[stacks.frame(stack) as usize].last() {
            Some(&(name, _)) if copy == base => self.tree.callee(base, name),
            _ => copy,
        }
    }

    fn base_for(&mut self, labels: &Labels) -> Node {
        let Some((id, name)) = labels.thread.as_ref().filter(|_| self.view.is_by_thread) else {
            return ROOT;
        };
        let name = format!("{} ({id})", crate::text::Text(name.as_bytes()));
        self.tree.callee(ROOT, self.names.of(harmless(&name)))
    }
}

fn in_order(tree: &CallTree, names: &[String]) -> Vec<Node> {
    let mut sorted: Vec<Node> = tree.nodes().collect();
    sorted.sort_unstable_by_key(|&node| (tree.caller(node), &names[tree.frame(node) as usize]));
    let callees = |caller: Node| {
        let rest = &sorted[sorted.partition_point(|&node| tree.caller(node) < caller)..];
        &rest[..rest.iter().take_while(|&&node| tree.caller(node) == caller).count()]
    };
    let (mut order, mut waiting) = (Vec::new(), Vec::from_iter(callees(ROOT).iter().rev()));
    while let Some(&node) = waiting.pop() {
        order.push(node);
        waiting.extend(callees(node).iter().rev());
    }
    order
}

/// Readers of folded stacks take a name's last word for a weight if it is a number, and a line that
/// begins with `# ` for a comment. A space that does not break prevents both.
pub(super) fn harmless(name: &str) -> String {
    let ends_in_number = name.rsplit(' ').next().is_some_and(|word| word.parse::<f64>().is_ok());
    let name = name.replace(';', "；");
    if ends_in_number || name.starts_with("# ") { name.replace(' ', "\u{a0}") } else { name }
}
