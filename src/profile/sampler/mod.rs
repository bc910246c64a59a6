//! Interrupts each thread at a steady rate, and says how much time each interruption stands for.

#[allow(unsafe_code)]
mod handler;
mod settings;
mod statistics;
mod threads;
#[allow(unsafe_code)]
mod timers;

use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub use settings::{Clock, SamplerBuilder, StartError};
pub use statistics::Statistics;

use crate::Context;
use crate::signals::FAULTS;
use handler::{Installed, Shared};
use threads::Threads;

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

type Callback = Box<dyn Fn(&Sample<'_>) + Send + Sync>;

/// Calls a function on each thread, from a signal handler, until it is stopped or dropped. A process
/// can have one at a time. Not signal-safe.
pub struct Sampler {
    shared: Arc<Shared>,
    /// `None` once it has stopped.
    running: Option<Running>,
}

struct Running {
    process: u32,
    /// The thread that finds new threads. It ends when `stop` is dropped.
    watcher: JoinHandle<()>,
    stop: mpsc::Sender<()>,
    handler: Installed,
}

impl Sampler {
    /// Settings for `hz` samples of each thread, for each second on its clock.
    pub fn builder(hz: u32) -> SamplerBuilder {
        SamplerBuilder::new(hz)
    }

    /// The figures so far.
    pub fn statistics(&self) -> Statistics {
        self.shared.totals.statistics()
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
        let Running { watcher, stop, handler, .. } = running;
        drop(stop);
        // Its timers go with it, also if it has panicked.
        let _ = watcher.join();
        drop(handler);
    }
}

impl SamplerBuilder {
    /// Starts calling `function` with each sample.
    ///
    /// # Safety
    ///
    /// `function` runs in a signal handler, on any thread and at any instruction. It must be
    /// signal-safe: it may not allocate, lock or panic.
    #[allow(unsafe_code)]
    pub unsafe fn start(
        &self,
        function: impl Fn(&Sample<'_>) + Send + Sync + 'static,
    ) -> Result<Sampler, StartError> {
        self.start_with(Box::new(function), || ())
    }

    /// `callback` must be signal-safe. `upkeep` is called every few milliseconds, outside any handler.
    pub(super) fn start_with(
        &self,
        callback: Callback,
        upkeep: impl Fn() + Send + 'static,
    ) -> Result<Sampler, StartError> {
        self.check()?;
        let shared = Arc::new(Shared::new(self, callback));
        let handler = Installed::new(self, shared.clone())?;
        let mut threads = Threads::new(self.clone(), shared.clone())?;
        let (stop, stopped) = mpsc::channel();
        let watch = move || threads.watch(&stopped, upkeep);
        let spawn = || std::thread::Builder::new().name("unwind-sampler".into()).spawn(watch);
        // It inherits the mask, and so takes none of the program's signals. A crash report may
        // still ask it for its stack.
        let watcher = crate::signals::with_mask(
            &crate::signals::all_but(&[&FAULTS[..], &[libc::SIGURG]].concat()),
            spawn,
        )
        .map_err(|error| StartError::system("start a thread", &error))?;
        let running = Running { process: std::process::id(), watcher, stop, handler };
        Ok(Sampler { shared, running: Some(running) })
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
