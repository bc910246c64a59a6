//! Lets a running profiler change its collector for an empty one, without a handler ever waiting.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, PoisonError, RwLock};

use super::Sample;
use super::collector::Collector;
use super::sampler::Recorder;

/// A token has its collector's turn above these bits.
const TURN_SHIFT: u32 = 32;

pub(super) struct Rotation {
    /// How often the collector has been changed. The lowest bit says which place has it.
    turn: AtomicUsize,
    /// Each collector is with its turn. Only the place that is not in use is ever locked to write.
    places: [RwLock<Option<(usize, Collector)>>; 2],
}

impl Rotation {
    pub fn new(collector: Collector) -> Self {
        let places = [RwLock::new(Some((0, collector))), RwLock::new(None)];
        Self { turn: AtomicUsize::new(0), places }
    }

    /// Calls `body` with the collector and its turn. Signal-safe: it only tries the lock, and that
    /// fails only if the turn has moved on.
    pub fn with_current<T>(&self, body: impl FnOnce(usize, &Collector) -> T) -> T {
        loop {
            if let Ok(place) = self.places[self.turn.load(Acquire) % 2].try_read()
                && let Some((turn, collector)) = &*place
            {
                return body(*turn, collector);
            }
        }
    }

    /// Returns the old collector, once no handler uses it. Only one thread at a time may call this.
    pub fn replace(&self, collector: Collector) -> Collector {
        let write =
            |turn: usize| self.places[turn % 2].write().unwrap_or_else(PoisonError::into_inner);
        let turn = self.turn.load(Acquire);
        *write(turn + 1) = Some((turn + 1, collector));
        self.turn.store(turn + 1, Release);
        write(turn).take().expect("the place of the last turn has a collector").1
    }
}

impl Recorder for Arc<Rotation> {
    fn record(&self, sample: &Sample<'_>) -> Option<usize> {
        self.with_current(|turn, collector| Some(turn << TURN_SHIFT | collector.record(sample)?))
    }

    fn extend(&self, token: usize, weight: u64) -> bool {
        self.with_current(|turn, collector| {
            let is_current = token >> TURN_SHIFT == turn;
            if is_current {
                collector.extend(token - (turn << TURN_SHIFT), weight);
            }
            is_current
        })
    }

    fn upkeep(&self) {
        self.with_current(|_, collector| collector.open_files());
    }
}
