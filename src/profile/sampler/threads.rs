//! Gives each thread its own source of signals. Nothing tells a process of its new threads, so
//! this keeps looking.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::handler::{ACCOUNTS, FIRST_TIMER_ACCOUNT, Shared};
use super::settings::{Clock, SamplerBuilder, StartError};
use super::timers::{Measure, PerfEvent};
use crate::signals::{self, Timer};

/// Between looks: short while threads are starting, and longer while none are.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Threads {
    settings: SamplerBuilder,
    shared: Arc<Shared>,
    sources: HashMap<u32, Sources>,
    /// Those of [`PerfEvent::FLAGS`] that the kernel has not refused.
    perf_flags: &'static [u64],
    /// For timers. Those from `next_account` on have never been used.
    free_accounts: Vec<usize>,
    next_account: usize,
}

struct Sources {
    _event: Option<PerfEvent>,
    _timer: Timer,
    /// The timer's.
    account: usize,
}

impl Threads {
    /// Starts sampling the threads that there are.
    pub fn new(settings: SamplerBuilder, shared: Arc<Shared>) -> Result<Self, StartError> {
        // A real-time signal queues up where it is blocked, until the kernel sends a fatal SIGIO.
        let uses_perf =
            settings.may_use_perf_events && settings.clock == Clock::Cpu && settings.signal < 32;
        let perf_flags = if uses_perf { PerfEvent::FLAGS } else { &[] };
        let (sources, free_accounts) = Default::default();
        let mut threads = Self {
            settings,
            shared,
            sources,
            perf_flags,
            free_accounts,
            next_account: FIRST_TIMER_ACCOUNT,
        };

        let chosen = threads.settings.threads.clone();
        let all = || list().map_err(|error| StartError::system("list /proc/self/task", &error));
        for thread in chosen.clone().map_or_else(all, Ok)? {
            match threads.add(thread, false) {
                Err(_) if !is_alive(thread) && chosen.is_some() => {
                    return Err(StartError::NoSuchThread(thread));
                }
                Err(error) if is_alive(thread) && threads.sources.is_empty() => {
                    return Err(StartError::system("create a timer", &error));
                }
                _ => {}
            }
        }
        Ok(threads)
    }

    /// Keeps up with the process's threads until `stopped` says so.
    pub fn watch(&mut self, stopped: &Receiver<()>, upkeep: impl Fn()) {
        let (own, mut last_news, mut pause) =
            (signals::thread_id(), Instant::now(), SHORTEST_PAUSE);
        let (mut last_upkeep, mut cpu_time) = (Instant::now(), 0);
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            if self.settings.threads.is_none() && self.refresh(own) {
                last_news = Instant::now();
            }
            if last_upkeep.elapsed() > LONGEST_PAUSE / 2 {
                upkeep();
                last_upkeep = Instant::now();
            }
            let before = std::mem::replace(&mut cpu_time, Measure::Cpu.read(0).unwrap_or(0));
            self.shared.totals.watching.store(cpu_time, Relaxed);
            // However many threads there are, looking takes at most a twentieth of a processor.
            let affordable = Duration::from_nanos(20 * cpu_time.saturating_sub(before));
            pause = (last_news.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(affordable);
        }
    }

    /// Whether any thread is new.
    fn refresh(&mut self, own: u32) -> bool {
        let Ok(mut listed) = list() else { return false };
        listed.sort_unstable();
        // A listing can skip threads while others end.
        let has_ended = |thread: &u32, _: &mut Sources| {
            listed.binary_search(thread).is_err() && !is_alive(*thread)
        };
        let ended = self.sources.extract_if(has_ended);
        self.free_accounts.extend(ended.map(|(_, sources)| sources.account));

        listed.retain(|thread| *thread != own && !self.sources.contains_key(thread));
        listed.into_iter().filter(|&thread| self.add(thread, true).is_ok()).count() > 0
    }

    /// The first sample of a thread that `is_new` stands for all of its CPU time until then.
    fn add(&mut self, thread: u32, is_new: bool) -> io::Result<()> {
        if self.sources.contains_key(&thread) {
            return Ok(());
        }
        let shared = self.shared.clone();
        let open_account = |account: usize, measure: Measure| {
            let spent =
                if is_new && measure != Measure::Wall { Some(0) } else { measure.read(thread) };
            shared.open_account(account, thread, measure, spent.unwrap_or(0));
        };
        let (period, signal) = (self.settings.period(), self.settings.signal);
        let event = self.open_event(thread).filter(|event| {
            open_account(event.descriptor(), Measure::User);
            event.send_to(thread, signal).is_ok()
        });
        // An event leaves the time in the kernel to the tick. The signal for that arrives as the
        // thread comes back, in the very function that it left.
        let measure = match (self.settings.clock, &event) {
            (Clock::Wall, _) => Measure::Wall,
            (Clock::Cpu, None) => Measure::Cpu,
            (Clock::Cpu, Some(_)) => Measure::Kernel,
        };
        let account = self.take_account().ok_or(io::Error::from_raw_os_error(libc::EAGAIN))?;
        open_account(account, measure);
        let timer = Timer::new(measure.clock(thread), thread, signal, account)
            .and_then(|timer| timer.fire_every(period).and(Ok(timer)))
            .inspect_err(|_| self.free_accounts.push(account))?;
        self.sources.insert(thread, Sources { _event: event, _timer: timer, account });
        Ok(())
    }

    fn take_account(&mut self) -> Option<usize> {
        self.free_accounts.pop().or_else(|| {
            let account = Some(self.next_account).filter(|&account| account < ACCOUNTS)?;
            self.next_account += 1;
            Some(account)
        })
    }

    fn open_event(&mut self, thread: u32) -> Option<PerfEvent> {
        // Only this process's threads have a clock that it can read.
        while let [flags, rest @ ..] = self.perf_flags
            && is_alive(thread)
        {
            match PerfEvent::open(thread, *flags, self.settings.period()) {
                Ok(event) => {
                    // Most descriptors must be left to the program.
                    let limit = (signals::descriptor_limits().rlim_cur as usize / 4)
                        .min(FIRST_TIMER_ACCOUNT);
                    return (event.descriptor() < limit).then_some(event);
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EMFILE)) => {
                    break;
                }
                Err(_) => self.perf_flags = rest,
            }
        }
        None
    }
}

fn is_alive(thread: u32) -> bool {
    (1..1 << 28).contains(&thread) && Measure::Cpu.read(thread).is_some()
}

fn list() -> io::Result<Vec<u32>> {
    let mut ids = Vec::new();
    match crate::sys::threads::list(c"/proc/self/task", |id| ids.push(id)) {
        Err(crate::Error::System(errno)) => Err(io::Error::from_raw_os_error(errno)),
        _ => Ok(ids),
    }
}
