//! A profile's stacks, for those who read them.

use std::fmt;

use super::tree::Node;
use super::{CUT_SHORT, Labels, Profile, Tally};
use crate::symbolize::{Binary, SourceFrame};

/// One of a profile's stacks. Not signal-safe.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    profile: &'a Profile,
    node: Node,
    labels: &'a Labels,
    tally: Tally,
}

/// A frame of a [`Stack`], or a call that was inlined into one. Not signal-safe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// As a flame graph shows it: the function, a stand-in such as `libc.so.6+0x27190`, or a remark
    /// such as `(cut short)`.
    pub name: &'a str,
    /// Its symbol, file and line, as far as they are known.
    pub source: &'a SourceFrame,
    /// The file that holds the code, unless that was generated.
    pub binary: Option<&'a Binary>,
    /// As that file has it, or else as in memory. A remark's is zero.
    pub address: u64,
}

impl Profile {
    /// Each distinct stack of each thread, in no order.
    pub fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        self.tallies.iter().map(|(&(labels, node), &tally)| Stack {
            profile: self,
            node,
            labels: &self.labels.values()[labels as usize],
            tally,
        })
    }
}

impl<'a> Stack<'a> {
    /// The sum of its events' weights.
    pub fn weight(&self) -> u64 {
        self.tally.weight
    }

    /// How many events there were.
    pub fn count(&self) -> u64 {
        self.tally.count
    }

    /// The ID and the name of its thread, if it is labelled with one.
    pub fn thread(&self) -> Option<(u32, &'a str)> {
        self.labels.thread.as_ref().map(|(id, name)| (*id, name.as_str()))
    }

    /// The ID of its process, if it is labelled with one.
    pub fn process(&self) -> Option<u32> {
        self.labels.process
    }

    /// Whether its outer frames are missing.
    pub fn is_cut_short(&self) -> bool {
        self.locations().last().is_some_and(|it| self.profile.locations.is_remark(it, CUT_SHORT))
    }

    /// Innermost first. There is at least one.
    pub fn calls(&self) -> impl Iterator<Item = Call<'a>> + use<'a> {
        let locations = &self.profile.locations;
        self.locations().flat_map(move |location| {
            let (binary, in_file) = locations.in_binary(location).unzip();
            let address = in_file.unwrap_or(locations.all[location as usize].address);
            let calls = locations.calls(location).iter();
            calls.map(move |(name, source)| Call { name, source, binary, address })
        })
    }

    pub(super) fn locations(&self) -> impl Iterator<Item = u32> + use<'a> {
        let tree = &self.profile.tree;
        tree.path(self.node).map(|node| tree.frame(node))
    }
}

impl fmt::Debug for Stack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.calls().map(|call| call.name).collect();
        let mut stack = f.debug_struct("Stack");
        stack.field("calls", &names).field("weight", &self.weight()).finish_non_exhaustive()
    }
}
