//! Weighted stacks with their names, ready to be written.

mod entry;
#[cfg(feature = "flamegraph")]
mod flame_graph;
mod folded;
mod locations;
mod merge;
mod messages;
mod naming;
mod numbering;
mod outline;
mod placement;
mod pprof;
#[cfg(feature = "remote")]
mod remote;
mod resolve;
mod runtime;
mod stack;
mod tree;
mod view;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

pub use entry::Entry;
pub use folded::resolve_folded;
use locations::Locations;
pub use merge::MergeError;
use numbering::Numbering;
pub use resolve::resolve_pprof;
pub use stack::{Call, Stack};
use tree::{CallTree, Node, ROOT};
pub use view::View;

use super::{Clock, Statistics};
use crate::Module;
use crate::symbolize::{Binary, FileError, SearchPaths, Symbolizer};

pub(super) const CUT_SHORT: &str = "(cut short)";
pub(super) const DROPPED: &str = "(dropped)";

/// Stacks, each with a weight such as time or bytes. Not signal-safe.
pub struct Profile {
    quantity: String,
    unit: String,
    /// The weight that one sample should have, if this is a profile of time.
    period: Option<u64>,
    statistics: Option<Statistics>,
    /// Its frames are locations.
    tree: CallTree,
    /// By the number of their labels, and their stack.
    tallies: BTreeMap<(u32, Node), Tally>,
    labels: Numbering<Labels>,
    pub(super) locations: Locations,
    memory_limit: usize,
    /// How many events have lost frames to that limit.
    dropped: u64,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Labels {
    pub process: Option<u32>,
    pub thread: Option<(u32, String)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub count: u64,
    pub weight: u64,
}

impl Profile {
    /// An empty profile of `quantity`, in `unit`s: say `"alloc_space"` in `"bytes"`.
    #[must_use]
    pub fn new(quantity: &str, unit: &str) -> Self {
        Self {
            quantity: quantity.into(),
            unit: unit.into(),
            period: None,
            statistics: None,
            tree: CallTree::new(),
            tallies: BTreeMap::new(),
            labels: Numbering::default(),
            locations: Locations::default(),
            memory_limit: usize::MAX,
            dropped: 0,
        }
    }

    /// An empty profile of time, with weights in nanoseconds. Its folded stacks and flame graph
    /// count in `period`s.
    #[must_use]
    pub fn of_time(clock: Clock, period: Duration) -> Self {
        let quantity = if clock == Clock::Cpu { "cpu" } else { "wall" };
        let period = nanoseconds(period).max(1);
        Self { period: Some(period), ..Self::new(quantity, "nanoseconds") }
    }

    /// Also looks for names where `search` says.
    #[must_use]
    pub fn with_search_paths(mut self, search: SearchPaths) -> Self {
        self.locations.symbolizer = Mutex::new(Symbolizer::with_search_paths(search));
        self
    }

    /// Keeps its stacks within about so many `bytes`, names aside. Whenever they would need more,
    /// the lightest calls give way to a frame `(dropped)`, and the lightest threads lose their
    /// labels. No weight is lost.
    #[must_use]
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Adds a stack of this process, and looks its names up: its code must still be loaded.
    pub fn add(&mut self, entry: Entry<'_>) {
        self.add_located(entry, |locations, address| {
            match Module::containing(address).and_then(|module| Ok((Binary::of(&module)?, module)))
            {
                Ok((binary, module)) => locations.in_module(address, &module, &binary),
                Err(_) => locations.in_generated_code(address),
            }
        });
    }

    /// The sum of all weights. A profiler's are in nanoseconds.
    pub fn total(&self) -> u64 {
        self.tallies.values().fold(0, |total, tally| total.saturating_add(tally.weight))
    }

    /// How sampling went, if a [`Profiler`](super::Profiler) made this or somebody has said.
    pub fn statistics(&self) -> Option<Statistics> {
        self.statistics
            .map(|it| Statistics { dropped: it.dropped.saturating_add(self.dropped), ..it })
    }

    /// Adds to the account of how sampling went, so give each stretch of time once. A flame graph
    /// shows the sums, and pprof's format keeps them.
    ///
    /// A profile [of time](Self::of_time) also gets a period of `(lost)` for each lost sample, and
    /// `(not sampled)` if this call's `unsampled` is over 1% of its `sampled` plus four periods.
    pub fn add_statistics(&mut self, statistics: Statistics) {
        self.statistics = Some(self.statistics.unwrap_or_default().plus(statistics));
        let (Some(period), Statistics { lost, sampled, unsampled, .. }) = (self.period, statistics)
        else {
            return;
        };
        if lost > 0 {
            self.add(Entry::without_stack("(lost)", lost.saturating_mul(period)).count(lost));
        }
        // A thread's time since its last sample is always left over, and not worth a frame.
        if unsampled > sampled / 100 + 4 * Duration::from_nanos(period) {
            self.add(Entry::without_stack("(not sampled)", nanoseconds(unsampled)).count(0));
        }
    }

    /// Why files were passed over in looking names up, since the last call.
    pub fn take_warnings(&mut self) -> Vec<FileError> {
        self.locations.symbolizer().take_warnings()
    }

    fn add_located(
        &mut self,
        entry: Entry<'_>,
        mut locate: impl FnMut(&mut Locations, u64) -> u32,
    ) {
        let Self { tree, locations, .. } = self;
        let root = entry.root.map_or(ROOT, |text| tree.callee(ROOT, locations.remark(text)));
        let call = |caller: Node, address: u64| tree.callee(caller, locate(locations, address));
        let node = entry.addresses().fold(root, call);
        self.count(node, entry.labels(), Tally { count: entry.count, weight: entry.weight });
        self.keep_within_limit();
    }

    /// `locations` are innermost first.
    pub(super) fn add_locations(&mut self, locations: &[u32], labels: Labels, tally: Tally) {
        let node = locations.iter().rfold(ROOT, |node, &location| self.tree.callee(node, location));
        self.count(node, labels, tally);
    }

    fn count(&mut self, mut node: Node, labels: Labels, Tally { count, weight }: Tally) {
        if node == ROOT {
            node = self.tree.callee(ROOT, self.locations.remark("(no stack)"));
        }
        let sum = self.tallies.entry((self.labels.of(labels), node)).or_default();
        sum.count = sum.count.saturating_add(count);
        sum.weight = sum.weight.saturating_add(weight);
    }
}

fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut profile = f.debug_struct("Profile");
        profile.field(&self.quantity, &self.total()).field("statistics", &self.statistics);
        profile.finish_non_exhaustive()
    }
}
