//! The thread that keeps up with the program's threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::clocks::Measure;
use super::handler::Service;
use super::perf::WAKE_SIGNAL;
use super::settings::{SamplerBuilder, StartError};
use super::threads::Threads;
use crate::signals::{self, FAULTS, Mask, OUR_THREADS};

/// Between looks: short while threads are starting unannounced, and longer while none are.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Watcher {
    /// It starts the watcher, waits for it, and keeps the program's descriptors. Should it be the
    /// last thread, the C library runs the program's exit handlers on it.
    parent: JoinHandle<()>,
    id: u32,
    /// The watcher ends when this is dropped.
    stop: Sender<()>,
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, StartError> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(body);
    thread.map_err(|error| StartError::system("start a thread", &error))
}

impl Watcher {
    /// Returns once the threads that there are have their sources.
    pub fn start(settings: SamplerBuilder, service: Arc<Service>) -> Result<Self, StartError> {
        let ((stop, stopped), (started, outcome)) = (mpsc::channel(), mpsc::channel());
        let keep = move || {
            let (parent, failed) = (signals::thread_id(), started.clone());
            OUR_THREADS[0].store(parent, Relaxed);
            let watcher = spawn("unwind-sampler", move || {
                OUR_THREADS[1].store(signals::thread_id(), Relaxed);
                match Threads::new(settings, service.clone(), parent) {
                    Ok(threads) => {
                        let _ = started.send(Ok(signals::thread_id()));
                        watch(threads, &service, &stopped);
                    }
                    Err(error) => _ = started.send(Err(error)),
                }
            });
            match watcher {
                // Its timers go with it, also if it has panicked.
                Ok(watcher) => _ = watcher.join(),
                Err(error) => _ = failed.send(Err(error)),
            }
            OUR_THREADS.iter().for_each(|id| id.store(0, Relaxed));
        };
        // Both inherit the mask, and so take none of the program's signals.
        let parent = Mask::all_but(&FAULTS).during(|| spawn("unwind-keeper", keep))?;
        match outcome.recv().unwrap_or(Err(StartError::System("start a thread", libc::EIO))) {
            Ok(id) => Ok(Self { parent, id, stop }),
            Err(error) => {
                let _ = parent.join();
                Err(error)
            }
        }
    }

    pub fn stop(self) {
        drop(self.stop);
        signals::send(self.id, WAKE_SIGNAL);
        let _ = self.parent.join();
    }
}

fn watch(mut threads: Threads, service: &Service, stopped: &Receiver<()>) {
    let (mut last_news, mut last_upkeep) = (Instant::now(), Instant::now());
    let mut next_look = Instant::now() + SHORTEST_PAUSE;
    let cpu_time = || Duration::from_nanos(Measure::Cpu.read(0).unwrap_or(0));
    loop {
        let mut pause = next_look.saturating_duration_since(Instant::now());
        if let Some(notices) = &threads.notices {
            let with_news = notices.wait(std::mem::take(&mut pause));
            with_news.into_iter().for_each(|thread| threads.take_notices(thread));
        }
        service.accounts.watching.store(cpu_time().as_nanos() as u64, Relaxed);
        if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return;
        } else if Instant::now() < next_look {
            continue;
        }
        let before = cpu_time();
        if threads.refresh() {
            last_news = Instant::now();
        }
        // However many threads there are, looking takes at most a twentieth of a processor.
        let affordable = 20 * cpu_time().saturating_sub(before);
        let wanted = if threads.hears_of_all() { LONGEST_PAUSE } else { last_news.elapsed() / 16 };
        next_look = Instant::now() + wanted.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(affordable);
        if last_upkeep.elapsed() > LONGEST_PAUSE / 2 {
            service.accounts.recorder.upkeep();
            last_upkeep = Instant::now();
            if threads.are_all_gone() {
                return;
            }
        }
    }
}
