//! Interrupts each thread at a steady rate, and says how much time each interruption stands for.

mod accounts;
mod clocks;
#[allow(unsafe_code)]
mod handler;
#[allow(unsafe_code)]
mod perf;
mod settings;
mod statistics;
mod threads;
mod watcher;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use settings::{Clock, SamplerBuilder, StartError};
pub use statistics::Statistics;

use crate::Context;
use accounts::Accounts;
use handler::{Installed, Service};
use watcher::Watcher;

/// One interruption of a thread. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The thread's registers. Give it to [`trace_from`](crate::trace_from) or a cursor.
    pub context: &'a Context,
    /// As from `gettid`.
    pub thread_id: u32,
    /// The time on the thread's clock since its last sample: more than a period if signals were
    /// late or lost.
    pub weight: Duration,
}

/// What becomes of samples.
pub(super) trait Recorder: Send + Sync {
    /// It must be signal-safe. It may return a token for [`Self::extend`].
    fn record(&self, sample: &Sample<'_>) -> Option<usize>;

    /// Adds so many nanoseconds to the weight of an earlier sample, unless that is out of reach.
    fn extend(&self, _token: usize, _weight: u64) -> bool {
        false
    }

    /// Called every few milliseconds, outside any handler.
    fn upkeep(&self) {}
}

impl<F: Fn(&Sample<'_>) + Send + Sync> Recorder for F {
    fn record(&self, sample: &Sample<'_>) -> Option<usize> {
        self(sample);
        None
    }
}

/// Calls a function on each thread, from a signal handler, until it is stopped or dropped. A process
/// can have one at a time. Not signal-safe.
pub struct Sampler {
    service: Arc<Service>,
    /// `None` once it has stopped.
    running: Option<Running>,
}

struct Running {
    process: u32,
    watcher: Watcher,
    handler: Installed,
}

impl Sampler {
    /// Settings for `hz` samples of each thread, for each second on its clock.
    pub fn builder(hz: u32) -> SamplerBuilder {
        SamplerBuilder::new(hz)
    }

    /// The figures so far.
    pub fn statistics(&self) -> Statistics {
        self.service.accounts.statistics()
    }

    /// Stops. The function is not running when this returns, and is never called again.
    pub fn stop(mut self) -> Statistics {
        self.halt();
        self.statistics()
    }

    fn halt(&mut self) {
        let Some(running) = self.running.take() else { return };
        // A forked child has neither the thread nor the handler, and the timers are its parent's.
        if running.process != std::process::id() {
            return std::mem::forget(running);
        }
        running.watcher.stop();
        drop(running.handler);
    }
}

impl SamplerBuilder {
    /// Starts calling `function` with each sample.
    ///
    /// # Safety
    ///
    /// `function` runs in a signal handler, on any thread and at any instruction. It must be
    /// signal-safe: it may not allocate, lock or panic. It has 256 KiB of stack.
    #[allow(unsafe_code)]
    pub unsafe fn start(
        &self,
        function: impl Fn(&Sample<'_>) + Send + Sync + 'static,
    ) -> Result<Sampler, StartError> {
        self.start_with(Box::new(function))
    }

    pub(super) fn start_with(&self, recorder: Box<dyn Recorder>) -> Result<Sampler, StartError> {
        self.check()?;
        let handler = Installed::new(self, Accounts::new(self, recorder))?;
        let service = handler.0.clone();
        let watcher = Watcher::start(self.clone(), service.clone())?;
        Ok(Sampler {
            service,
            running: Some(Running { process: std::process::id(), watcher, handler }),
        })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.halt();
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sampler").field(&self.statistics()).finish()
    }
}
