//! The complete profiler.

use std::fmt;
use std::sync::Arc;

use super::collector::{Collector, MAX_DEPTH, USUAL_DEPTH};
use super::rotation::Rotation;
use super::{Clock, Profile, Sampler, SamplerBuilder, StartError, Statistics};
use crate::symbolize::SearchPaths;

const MAX_STACKS: usize = 1 << 24;

/// Samples the stacks of this process's threads, until it is stopped or dropped. Not signal-safe.
pub struct Profiler {
    sampler: Sampler,
    collectors: Arc<Rotation>,
    settings: ProfilerBuilder,
    /// The sampler's figures when the data were last taken.
    taken: Statistics,
    process: u32,
}

/// The settings for a [`Profiler`]. Not signal-safe.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProfilerBuilder {
    sampler: SamplerBuilder,
    depth: usize,
    stacks: usize,
}

impl Profiler {
    /// Samples each thread `hz` times for each second of CPU time that it uses.
    pub fn start(hz: u32) -> Result<Self, StartError> {
        Self::builder(hz).start()
    }

    /// Like [`start`](Self::start), with further settings.
    pub fn builder(hz: u32) -> ProfilerBuilder {
        ProfilerBuilder { sampler: Sampler::builder(hz), depth: USUAL_DEPTH, stacks: 1 << 17 }
    }

    /// The profile so far. Sampling goes on, and covers this call too.
    #[must_use]
    pub fn profile(&self) -> Profile {
        // Naming the stacks takes long enough for the totals to move on.
        let statistics = self.sampler.statistics().since(self.taken);
        self.collectors.with_current(|_, collector| assemble(collector, &self.settings, statistics))
    }

    /// Takes the profile so far, and goes on with an empty one that has all its room again. Each
    /// sample is in exactly one profile, so this can be called for as long as a program runs.
    #[must_use]
    pub fn take(&mut self) -> Profile {
        let ProfilerBuilder { ref sampler, depth, stacks } = self.settings;
        // A forked child has no samples, and would wait for handlers that it has left behind.
        if self.process != std::process::id() {
            return Profile::of_time(sampler.clock, sampler.period());
        }
        let collector = self.collectors.replace(Collector::new(depth, stacks));
        let statistics = self.sampler.statistics().since(self.taken);
        self.taken = self.taken.plus(statistics);
        assemble(&collector, &self.settings, statistics)
    }

    /// Stops sampling, and returns the profile.
    #[must_use]
    pub fn stop(self) -> Profile {
        let statistics = self.sampler.stop().since(self.taken);
        self.collectors.with_current(|_, collector| assemble(collector, &self.settings, statistics))
    }
}

fn assemble(
    collector: &Collector,
    settings: &ProfilerBuilder,
    mut statistics: Statistics,
) -> Profile {
    let period = settings.sampler.period();
    let mut profile = Profile::of_time(settings.sampler.clock, period);
    (statistics.dropped, statistics.cut_short) = collector.fill(&mut profile);
    profile.add_statistics(statistics);
    // This lets go of the debug information, which is far larger than the profile.
    profile.with_search_paths(SearchPaths::new())
}

impl ProfilerBuilder {
    /// See [`SamplerBuilder::clock`].
    pub fn clock(self, clock: Clock) -> Self {
        Self { sampler: self.sampler.clock(clock), ..self }
    }

    /// See [`SamplerBuilder::signal`].
    pub fn signal(self, signal: i32) -> Self {
        Self { sampler: self.sampler.signal(signal), ..self }
    }

    /// See [`SamplerBuilder::replace_handler`].
    pub fn replace_handler(self, may_replace: bool) -> Self {
        Self { sampler: self.sampler.replace_handler(may_replace), ..self }
    }

    /// See [`SamplerBuilder::threads`].
    pub fn threads(self, ids: impl IntoIterator<Item = u32>) -> Self {
        Self { sampler: self.sampler.threads(ids), ..self }
    }

    /// See [`SamplerBuilder::perf_events`].
    pub fn perf_events(self, may_use: bool) -> Self {
        Self { sampler: self.sampler.perf_events(may_use), ..self }
    }

    /// Keeps the innermost `frames` of each stack: 512 by default, and at most 8,192.
    pub fn depth(self, frames: usize) -> Self {
        Self { depth: frames, ..self }
    }

    /// Has room for this many distinct stacks: 131,072 by default, and at most 16,777,216. Each
    /// can take 650 bytes, and they share their outer frames. Once there is no more room, samples of
    /// new stacks count as dropped.
    pub fn capacity(self, stacks: usize) -> Self {
        Self { stacks, ..self }
    }

    /// Starts sampling.
    pub fn start(self) -> Result<Profiler, StartError> {
        StartError::check_range("depth", self.depth, MAX_DEPTH)?;
        StartError::check_range("capacity", self.stacks, MAX_STACKS)?;
        let collectors = Arc::new(Rotation::new(Collector::new(self.depth, self.stacks)));
        let sampler = self.sampler.start_with(Box::new(collectors.clone()))?;
        let (taken, process) = (Statistics::default(), std::process::id());
        Ok(Profiler { sampler, collectors, settings: self, taken, process })
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("settings", &self.settings).finish_non_exhaustive()
    }
}
