//! What the profiler does with each sample, and how that becomes a profile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::modules::{Home, Modules};
use super::output::{self, Entry, Labels, Profile};
use super::{Sample, StackId, StackTable};
use crate::{TraceEnd, trace_from};

pub(super) const USUAL_DEPTH: usize = 512;
pub(super) const MAX_DEPTH: usize = 8192;
/// How many frames a stack does not share with others, on average.
const MEAN_DEPTH: usize = 48;

/// Stands at the outer end of a stack that goes on. No frame has this value.
const CUT_SHORT: usize = usize::MAX;

pub(super) struct Collector {
    depth: usize,
    modules: Modules,
    stacks: Tallies,
    /// Of "stacks" that are a real one's ID, a thread's ID and the two words of its name. Once
    /// these are full, samples count under `stacks`.
    by_thread: Tallies,
    dropped: Tally,
}

struct Tallies {
    table: StackTable,
    by_id: Box<[Tally]>,
}

/// Samples, and their weight.
type Tally = [AtomicU64; 2];

impl Tallies {
    fn new(stacks: usize, frames: usize) -> Self {
        Self {
            table: StackTable::with_capacity(stacks, frames),
            by_id: bytemuck::zeroed_slice_box(stacks),
        }
    }

    fn read(&self, id: StackId) -> [u64; 2] {
        self.by_id[id.index()].each_ref().map(|number| number.load(Relaxed))
    }
}

impl Collector {
    pub fn new(depth: usize, stacks: usize) -> Self {
        Self {
            depth,
            modules: Modules::new(),
            stacks: Tallies::new(stacks, stacks * MEAN_DEPTH + depth),
            by_thread: Tallies::new(2 * stacks, 8 * stacks),
            dropped: Tally::default(),
        }
    }

    /// Returns a number by which to [`extend`](Self::extend) the sample. Signal-safe.
    pub fn record(&self, sample: &Sample<'_>) -> Option<usize> {
        let stack = if self.depth <= USUAL_DEPTH {
            self.trace::<{ USUAL_DEPTH + 1 }>(sample)
        } else {
            self.trace::<{ MAX_DEPTH + 1 }>(sample)
        };
        let labelled = stack.and_then(|stack| {
            let name = u128::from_le_bytes(crate::signals::thread_name());
            self.by_thread.table.insert(&[
                stack.index(),
                sample.thread_id as usize,
                name as usize,
                (name >> 64) as usize,
            ])
        });
        let [samples, weight] = match (labelled, stack) {
            (Some(labelled), _) => &self.by_thread.by_id[labelled.index()],
            (None, Some(stack)) => &self.stacks.by_id[stack.index()],
            (None, None) => &self.dropped,
        };
        samples.fetch_add(1, Relaxed);
        weight.fetch_add(sample.weight.as_nanos() as u64, Relaxed);
        labelled.map(StackId::index)
    }

    pub fn extend(&self, number: usize, weight: u64) {
        self.by_thread.by_id[number][1].fetch_add(weight, Relaxed);
    }

    pub fn open_files(&self) {
        self.modules.open_files();
    }

    #[inline(never)]
    fn trace<const ROOM: usize>(&self, sample: &Sample<'_>) -> Option<StackId> {
        let mut frames = [0; ROOM];
        let trace = trace_from(sample.context, 0, &mut frames[..self.depth]);
        // From each return address into its call.
        frames[..trace.len].iter_mut().skip(1).for_each(|ip| *ip = ip.wrapping_sub(1));
        self.modules.mark(&mut frames[..trace.len]);
        frames[trace.len] = CUT_SHORT;
        self.stacks
            .table
            .insert(&frames[..trace.len + usize::from(trace.end != TraceEnd::Complete)])
    }

    /// Adds the samples so far, and returns how many were dropped and how many cut short.
    pub fn fill(&self, profile: &mut Profile) -> (u64, u64) {
        // A labelled stack is published after the stack itself, so these are listed first.
        let labelled: Vec<StackId> = self.by_thread.table.ids().collect();
        let mut stacks: Vec<StackId> = self.stacks.table.ids().collect();
        stacks.sort_unstable();

        let (mut cut_short, mut located) = (0, HashMap::new());
        let mut add = |id: StackId, [count, weight]: [u64; 2], thread: Option<(u32, String)>| {
            let locations = &mut profile.locations;
            let mut look_up = |frame: usize| match self.modules.home_of(frame) {
                _ if frame == CUT_SHORT => locations.remark(output::CUT_SHORT),
                (address, Home::File(module, binary)) => {
                    locations.in_module(address, module, &binary)
                }
                (address, Home::NoFile) => locations.in_generated_code(address),
                (address, Home::Unknown) => locations.remark(&format!("{address:#x}")),
            };
            let locate = |frame: usize| {
                cut_short += if frame == CUT_SHORT { count } else { 0 };
                *located.entry(frame).or_insert_with(|| look_up(frame))
            };
            if count > 0 {
                let stack: Vec<u32> = self.stacks.table.frames(id).map(locate).collect();
                let labels = Labels { thread, process: None };
                profile.add_locations(&stack, labels, output::Tally { count, weight });
            }
        };
        for id in labelled {
            let key: Vec<usize> = self.by_thread.table.frames(id).collect();
            let name =
                key[2..].iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
            let thread =
                (key[1] as u32, String::from_utf8_lossy(&name.collect::<Vec<u8>>()).into());
            if let Ok(place) = stacks.binary_search_by_key(&key[0], |stack| stack.index()) {
                add(stacks[place], self.by_thread.read(id), Some(thread));
            }
        }
        stacks.iter().for_each(|&id| add(id, self.stacks.read(id), None));

        let [dropped, weight] = self.dropped.each_ref().map(|number| number.load(Relaxed));
        if dropped > 0 {
            profile.add(Entry::without_stack(output::DROPPED, weight).count(dropped));
        }
        (dropped, cut_short)
    }
}
