//! Copies one profile's stacks into another: all of them, or only the heavy ones, to make room.

use std::fmt;

use super::tree::{Node, ROOT};
use super::{DROPPED, Labels, Profile};

/// Why two profiles cannot be merged: they differ in quantity or unit. Not signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MergeError([String; 2]);

impl Profile {
    /// Adds the stacks and statistics of `other`, which may be of another process or rate.
    pub fn merge(&mut self, other: &Self) -> Result<(), MergeError> {
        let kinds = [&*self, other].map(|it| format!("{} in {}", it.quantity, it.unit));
        if kinds[0] != kinds[1] {
            return Err(MergeError(kinds));
        }
        // It may know places to look for names that this one does not.
        (0..other.locations.all.len() as u32)
            .for_each(|location| _ = other.locations.calls(location));
        self.copy(other, |_| true, |_| true);
        self.period = self.period.or(other.period);
        if let Some(added) = other.statistics() {
            self.statistics = Some(self.statistics.unwrap_or_default().plus(added));
        }
        self.keep_within_limit();
        Ok(())
    }

    pub(super) fn keep_within_limit(&mut self) {
        // It may be the labels that fill it, so at first a small tree is left whole.
        let mut calls = (self.tree.len() / 4).max(self.memory_limit / 512);
        // The last two are the root and `(dropped)`.
        while self.size() > self.memory_limit && self.tree.len() > 2 {
            self.thin(calls);
            calls = self.tree.len() / 4;
        }
    }

    /// In bytes, with the slack of the tables.
    fn size(&self) -> usize {
        40 * (self.tree.len() + self.tallies.len())
            + 160 * (self.locations.all.len() + self.labels.values().len())
    }

    /// Keeps so many of the heaviest `calls`, and a label for each 64 KiB of the limit.
    fn thin(&mut self, calls: usize) {
        let (mut of_nodes, mut of_labels) =
            (vec![0u64; self.tree.len()], vec![0u64; self.labels.values().len()]);
        for (&(labels, node), tally) in &self.tallies {
            for sum in [&mut of_nodes[node as usize], &mut of_labels[labels as usize]] {
                *sum = sum.saturating_add(tally.weight);
            }
        }
        self.tree.accumulate(&mut of_nodes);
        let node_bar = heaviest_left_out(&of_nodes, calls);
        let label_bar = heaviest_left_out(&of_labels, self.memory_limit >> 16);

        let mut thinned = Self::new(&self.quantity, &self.unit);
        thinned.copy(
            self,
            |node| node == ROOT || Some(of_nodes[node as usize]) > node_bar,
            |labels| Some(of_labels[labels as usize]) > label_bar,
        );
        thinned.locations.symbolizer = std::mem::take(&mut self.locations.symbolizer);
        let (period, statistics, memory_limit) = (self.period, self.statistics, self.memory_limit);
        let dropped = self.dropped + thinned.dropped;
        *self = Self { period, statistics, memory_limit, dropped, ..thinned };
    }

    /// `keeps_call` must hold of a node's caller if it holds of the node.
    fn copy(
        &mut self,
        other: &Self,
        keeps_call: impl Fn(Node) -> bool,
        keeps_labels: impl Fn(u32) -> bool,
    ) {
        let (mut nodes, mut locations) = (vec![ROOT], vec![None; other.locations.all.len()]);
        for node in other.tree.nodes() {
            let (caller, location) = (other.tree.caller(node), other.tree.frame(node));
            let own_caller = nodes[caller as usize];
            nodes.push(if keeps_call(node) {
                let copy = || self.locations.copy(&other.locations, location);
                self.tree.callee(own_caller, *locations[location as usize].get_or_insert_with(copy))
            } else if keeps_call(caller) {
                self.tree.callee(own_caller, self.locations.remark(DROPPED))
            } else {
                own_caller
            });
        }
        for (&(labels, node), &tally) in &other.tallies {
            if !keeps_call(node) && !other.locations.is_remark(other.tree.frame(node), DROPPED) {
                self.dropped += tally.count;
            }
            let labels = match keeps_labels(labels) {
                true => other.labels.values()[labels as usize].clone(),
                false => Labels::default(),
            };
            self.count(nodes[node as usize], labels, tally);
        }
    }
}

/// The greatest weight that is not among the `count` greatest.
fn heaviest_left_out(weights: &[u64], count: usize) -> Option<u64> {
    let rank = weights.len().checked_sub(count + 1)?;
    Some(*weights.to_vec().select_nth_unstable(rank).1)
}

impl fmt::Display for MergeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a profile of {} cannot take in one of {}", self.0[0], self.0[1])
    }
}

impl std::error::Error for MergeError {}
