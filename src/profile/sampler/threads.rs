//! Gives each thread its own sources of signals.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::accounts::{ACCOUNTS, FIRST_TIMER_ACCOUNT};
use super::clocks::{Measure, is_alive};
use super::handler::Service;
use super::perf::{self, ClockEvent, Notice, Notices, Ring};
use super::settings::{Clock, SamplerBuilder, StartError};
use crate::Error;
use crate::signals::{self, Timer};
use crate::sys::threads::OwnThread;

/// It must stay on the thread that made it, whose descriptors it has.
pub(super) struct Threads {
    settings: SamplerBuilder,
    service: Arc<Service>,
    /// Ours, which are not sampled.
    own: [u32; 2],
    sources: HashMap<u32, Sources>,
    pub notices: Option<Notices>,
    /// Whether the kernel may yet allow perf events.
    may_open_events: bool,
    event_signal: Option<c_int>,
    /// For timers. Those from `next_account` on have never been used.
    free_accounts: Vec<usize>,
    next_account: usize,
}

struct Sources {
    /// With the thread's CPU time when it was opened.
    event: Option<(ClockEvent, u64)>,
    ring: Option<Ring>,
    _timer: Timer,
    timer_account: usize,
    /// The wall time at which the thread was last known to run.
    last_seen: u64,
    has_ended: bool,
}

impl Sources {
    fn accounts(&self) -> ArrayVec<usize, 2> {
        self.event.iter().map(|(event, _)| event.descriptor()).chain([self.timer_account]).collect()
    }
}

impl Threads {
    /// Starts sampling the threads that there are, but for the calling one and its `parent`.
    pub fn new(
        settings: SamplerBuilder,
        service: Arc<Service>,
        parent: u32,
    ) -> Result<Self, StartError> {
        let is_private = perf::leave_programs_descriptors().is_ok();
        let notices =
            if is_private && settings.may_use_perf_events { Notices::new().ok() } else { None };
        let mut threads = Self {
            settings,
            service,
            own: [signals::thread_id(), parent],
            sources: HashMap::new(),
            may_open_events: notices.is_some(),
            notices,
            event_signal: None,
            free_accounts: Vec::new(),
            next_account: FIRST_TIMER_ACCOUNT,
        };
        threads.choose_event_signal();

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

    /// Whether new threads will be heard of without looking for them.
    pub fn hears_of_all(&self) -> bool {
        self.settings.threads.is_some()
            || self.sources.values().all(|sources| sources.ring.is_some() || sources.has_ended)
    }

    /// Acts on what the ring of this thread says.
    pub fn take_notices(&mut self, thread: u32) {
        let Some(sources) = self.sources.get_mut(&thread) else { return };
        let notices = sources.ring.as_mut().map(Ring::take).unwrap_or_default();
        if notices.iter().any(|notice| matches!(notice, Notice::Ended)) {
            (sources.has_ended, sources.last_seen) = (true, wall_time());
        }
        for notice in notices {
            if let Notice::Started(new) = notice
                && self.settings.threads.is_none()
            {
                let _ = self.add(new, true);
            }
        }
    }

    /// Looks at all threads, and says whether any is new.
    pub fn refresh(&mut self) -> bool {
        if self.choose_event_signal() {
            for thread in Vec::from_iter(self.sources.keys().copied()) {
                self.remove(thread);
                let _ = self.add(thread, false);
            }
        }
        let mut listed =
            if self.settings.threads.is_none() { list().unwrap_or_default() } else { Vec::new() };
        listed.sort_unstable();
        let (now, mut ended) = (wall_time(), Vec::new());
        for (&thread, sources) in &mut self.sources {
            // A listing can skip threads while others end.
            if listed.binary_search(&thread).is_err() && !is_alive(thread) {
                ended.push(thread);
            } else if !sources.has_ended {
                sources.last_seen = now;
            }
        }
        ended.into_iter().for_each(|thread| self.remove(thread));
        listed.retain(|thread| !self.sources.contains_key(thread) && !self.own.contains(thread));
        listed.into_iter().filter(|&thread| self.add(thread, true).is_ok()).count() > 0
    }

    /// Whether all of the program's threads have ended, so that only ours keep the process alive.
    pub fn are_all_gone(&self) -> bool {
        let (main, mut are_all_gone) = (std::process::id(), true);
        let mut others = self.sources.keys().filter(|&&thread| thread != main);
        others.next().is_none()
            && OwnThread::list(|thread| {
                are_all_gone = are_all_gone
                    && (self.own.contains(&thread.id) || (thread.id == main && thread.is_zombie()));
            })
            .is_ok()
            && are_all_gone
    }

    /// True if it has changed.
    fn choose_event_signal(&mut self) -> bool {
        let old = self.event_signal;
        if self.may_open_events && self.settings.clock == Clock::Cpu {
            self.event_signal = self.service.signal_for_events(old);
        }
        self.event_signal != old
    }

    fn add(&mut self, thread: u32, is_new: bool) -> io::Result<()> {
        if self.sources.contains_key(&thread) || self.own.contains(&thread) {
            return Ok(());
        }
        let timer_account =
            self.take_account().ok_or(io::Error::from_raw_os_error(libc::EAGAIN))?;
        let event = self.start_event(thread, is_new);
        // An event leaves the time in the kernel to the tick. The signal for that arrives as the
        // thread comes back, in the very function that it left.
        let measure = match (self.settings.clock, &event) {
            (Clock::Wall, _) => Measure::Wall,
            (Clock::Cpu, None) => Measure::Cpu,
            (Clock::Cpu, Some(_)) => Measure::Kernel,
        };
        let accounts = &self.service.accounts;
        accounts.open(timer_account, thread, measure, is_new);
        let timer =
            Timer::new(measure.clock(thread), thread, self.settings.timer_signal(), timer_account)
                .and_then(|timer| timer.fire_every(self.settings.period()).and(Ok(timer)));
        let timer = timer.inspect_err(|_| {
            accounts.close(&[timer_account]);
            self.free_accounts.push(timer_account);
        })?;
        let ring = self
            .notices
            .as_ref()
            .filter(|_| self.may_open_events)
            .and_then(|notices| notices.watch(thread).ok());
        self.sources.insert(
            thread,
            Sources {
                event,
                ring,
                _timer: timer,
                timer_account,
                last_seen: wall_time(),
                has_ended: false,
            },
        );
        Ok(())
    }

    fn remove(&mut self, thread: u32) {
        let Some(sources) = self.sources.remove(&thread) else { return };
        let (accounts, numbers) = (&self.service.accounts, sources.accounts());
        if !sources.has_ended && is_alive(thread) {
            accounts.close(&numbers);
        } else if self.settings.clock == Clock::Wall {
            accounts.close_ended(&numbers, Some(sources.last_seen));
        } else {
            let total = sources
                .event
                .as_ref()
                .and_then(|(event, at_start)| Some(at_start + event.count()?));
            accounts.close_ended(&numbers, total);
        }
        self.free_accounts.push(sources.timer_account);
    }

    fn take_account(&mut self) -> Option<usize> {
        if self.free_accounts.is_empty() && self.next_account < ACCOUNTS {
            self.free_accounts.push(self.next_account);
            self.next_account += 1;
        }
        self.free_accounts.pop()
    }

    fn start_event(&mut self, thread: u32, is_new: bool) -> Option<(ClockEvent, u64)> {
        /// For rings, listings and the files of modules.
        const SPARE_DESCRIPTORS: usize = 16;
        let (signal, notices) = (self.event_signal?, self.notices.as_ref()?);
        // That also keeps it to this process's threads.
        if !self.may_open_events || !is_alive(thread) {
            return None;
        }
        let event = match ClockEvent::open(notices, thread, self.settings.period()) {
            Ok(event) => event,
            Err(error) => {
                self.may_open_events =
                    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EMFILE | libc::ENOMEM));
                return None;
            }
        };
        let limit = (signals::descriptor_limits().rlim_cur as usize).min(FIRST_TIMER_ACCOUNT);
        if event.descriptor() + SPARE_DESCRIPTORS >= limit {
            return None;
        }
        let at_start = Measure::Cpu.read(thread)?;
        self.service.accounts.open(event.descriptor(), thread, Measure::User, is_new);
        event.send_to(thread, signal).ok().and(Some((event, at_start)))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for thread in Vec::from_iter(self.sources.keys().copied()) {
            self.take_notices(thread);
        }
        for thread in Vec::from_iter(self.sources.keys().copied()) {
            self.remove(thread);
        }
    }
}

fn wall_time() -> u64 {
    Measure::Wall.read(0).unwrap_or(0)
}

fn list() -> io::Result<Vec<u32>> {
    let mut ids = Vec::new();
    match OwnThread::list(|thread| ids.push(thread.id)) {
        Err(Error::System(errno)) => Err(io::Error::from_raw_os_error(errno)),
        _ => Ok(ids),
    }
}
