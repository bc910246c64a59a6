//! The complete profiler.

use std::fmt;
use std::sync::Arc;

use super::collector::{Collector, MAX_DEPTH, SharedCollector, USUAL_DEPTH};
use super::{Clock, Profile, Sampler, SamplerBuilder, StartError, Statistics};

const MAX_STACKS: usize = 1 << 24;

/// Samples the stacks of this process's threads, until it is stopped or dropped. Not signal-safe.
pub struct Profiler {
    sampler: Sampler,
    collector: Arc<Collector>,
    settings: SamplerBuilder,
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
        let mut statistics = self.sampler.statistics();
        // Naming the stacks takes long enough for the totals to move on.
        let profile = assemble(&self.collector, &self.settings, &mut statistics);
        profile.with_statistics(statistics)
    }

    /// Stops sampling, and returns the profile.
    #[must_use]
    pub fn stop(self) -> Profile {
        let mut statistics = self.sampler.stop();
        assemble(&self.collector, &self.settings, &mut statistics).with_statistics(statistics)
    }
}

fn assemble(
    collector: &Collector,
    settings: &SamplerBuilder,
    statistics: &mut Statistics,
) -> Profile {
    let mut profile = Profile::of_time(
        if settings.clock == Clock::Cpu { "cpu" } else { "wall" },
        settings.period(),
    );
    (statistics.dropped, statistics.cut_short) = collector.fill(&mut profile);
    // A running thread's time since its last sample is always left over, and not worth a frame.
    if statistics.unsampled > statistics.sampled / 100 + 4 * settings.period() {
        profile.count_label("(not sampled)", 0, statistics.unsampled.as_nanos() as u64);
    }
    profile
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
        let collector = Arc::new(Collector::new(self.depth, self.stacks));
        let sampler = self.sampler.start_with(Box::new(SharedCollector(collector.clone())))?;
        Ok(Profiler { sampler, collector, settings: self.sampler })
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("settings", &self.settings).finish_non_exhaustive()
    }
}
