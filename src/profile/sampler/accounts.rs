//! How much of each thread's time its samples stand for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::clocks::Measure;
use super::settings::{Clock, SamplerBuilder};
use super::statistics::Statistics;
use super::{Recorder, Sample};
use crate::Context;
use crate::signals::{now, thread_id};

/// Each source of signals has an account, whose number its signals carry. A perf event's is its
/// descriptor, and the timers' follow those.
pub(super) const FIRST_TIMER_ACCOUNT: usize = 1 << 15;
pub(super) const ACCOUNTS: usize = 1 << 17;

/// Times are in nanoseconds.
#[derive(bytemuck::Zeroable)]
struct Account {
    /// High half: the thread. Low half: its measure. Zero if the account is closed.
    owner: AtomicU64,
    /// The reading up to which samples have been taken.
    accounted: AtomicU64,
    /// The wall time before which no sample may be.
    resting_until: AtomicU64,
    /// With wall time, the thread's CPU time at its last sample.
    cpu: AtomicU64,
    /// One more than the recorder's token for the last sample, or zero.
    last: AtomicUsize,
}

pub(super) struct Accounts {
    pub recorder: Box<dyn Recorder>,
    accounts: Box<[Account]>,
    /// How many accounts of events, and of timers, have ever been open.
    used: [AtomicUsize; 2],
    period: u64,
    samples: AtomicU64,
    sampled: AtomicU64,
    in_handler: AtomicU64,
    /// The time of closed accounts that no sample stands for.
    missed: AtomicU64,
    /// The CPU time that lies within sampled time.
    covered_cpu: AtomicU64,
    /// The CPU time of the thread that watches the others.
    pub watching: AtomicU64,
    clock: Clock,
    start: Instant,
    /// The process's, if all of it is to be sampled.
    cpu_at_start: Option<u64>,
}

impl Accounts {
    pub fn new(settings: &SamplerBuilder, recorder: Box<dyn Recorder>) -> Self {
        let [samples, sampled, in_handler, missed, covered_cpu, watching] = Default::default();
        Self {
            recorder,
            accounts: bytemuck::zeroed_slice_box(ACCOUNTS),
            used: Default::default(),
            period: settings.period().as_nanos() as u64,
            samples,
            sampled,
            in_handler,
            missed,
            covered_cpu,
            watching,
            clock: settings.clock,
            start: Instant::now(),
            cpu_at_start: if settings.threads.is_none() {
                now(libc::CLOCK_PROCESS_CPUTIME_ID)
            } else {
                None
            },
        }
    }

    /// The first sample of a thread that `is_new` stands for all of its CPU time until then.
    pub fn open(&self, number: usize, thread: u32, measure: Measure, is_new: bool) {
        let spent = |measure: Measure| {
            if is_new && measure != Measure::Wall { 0 } else { measure.read(thread).unwrap_or(0) }
        };
        let account = &self.accounts[number];
        account.accounted.store(spent(measure), Relaxed);
        account.cpu.store(if measure == Measure::Wall { spent(Measure::Cpu) } else { 0 }, Relaxed);
        account.last.store(0, Relaxed);
        account.owner.store(u64::from(thread) << 32 | measure as u64, Release);
        let kind = usize::from(number >= FIRST_TIMER_ACCOUNT);
        self.used[kind].fetch_max(number + 1, Relaxed);
    }

    /// Weighing by the clock, not by the count of signals, makes up for any that are lost.
    /// Signal-safe.
    pub fn sample(&self, number: usize, ucontext: &libc::ucontext_t) -> Option<()> {
        let account = self.accounts.get(number)?;
        let (thread_id, measure) = account.owner().filter(|&(owner, _)| owner == thread_id())?;
        let start = Measure::Wall.read(0)?;
        if start < account.resting_until.load(Relaxed) {
            return None;
        }
        let weight = advance(&account.accounted, measure.read(0)?);
        if weight == 0 {
            return None;
        }
        let context = &Context::from_signal(ucontext);
        let token = self.recorder.record(&Sample {
            context,
            thread_id,
            weight: Duration::from_nanos(weight),
        });
        account.last.store(token.map_or(0, |token| token + 1), Relaxed);

        let cpu = if measure == Measure::Wall {
            advance(&account.cpu, Measure::Cpu.read(0)?)
        } else {
            weight
        };
        // However slow the recorder, the thread keeps half of its time.
        let took = Measure::Wall.read(0)?.saturating_sub(start);
        account.resting_until.store(start + 2 * took, Relaxed);
        self.samples.fetch_add(1, Relaxed);
        self.sampled.fetch_add(weight, Relaxed);
        self.covered_cpu.fetch_add(cpu, Relaxed);
        self.in_handler.fetch_add(took, Relaxed);
        Some(())
    }

    /// Closes the accounts of a thread that goes on.
    pub fn close(&self, numbers: &[usize]) {
        for account in numbers.iter().map(|&number| &self.accounts[number]) {
            if let Some(reading) = account.reading() {
                self.missed.fetch_add(advance(&account.accounted, reading), Relaxed);
            }
            account.owner.store(0, Relaxed);
        }
    }

    /// Closes those of a thread that has ended. `total` is what their clocks add up to, if that is known.
    ///
    /// No sample follows the thread's last moments, which are much of a short thread's life. They
    /// go to the sample before them.
    pub fn close_ended(&self, numbers: &[usize], total: Option<u64>) {
        let accounts = || numbers.iter().map(|&number| &self.accounts[number]);
        accounts().for_each(|account| account.owner.store(0, Relaxed));
        let accounted: u64 = accounts().map(|account| account.accounted.load(Relaxed)).sum();
        let mut rest = total.unwrap_or(0).saturating_sub(accounted);
        let tail = rest.min(2 * self.period);
        if let Some(token) =
            accounts().find_map(|account| account.last.load(Relaxed).checked_sub(1))
            && self.recorder.extend(token, tail)
        {
            self.sampled.fetch_add(tail, Relaxed);
            if self.clock == Clock::Cpu {
                self.covered_cpu.fetch_add(tail, Relaxed);
            }
            rest -= tail;
        }
        self.missed.fetch_add(rest, Relaxed);
    }

    pub fn statistics(&self) -> Statistics {
        let [events, timers] = self.used.each_ref().map(|used| used.load(Relaxed));
        let open = self.accounts[..events]
            .iter()
            .chain(self.accounts.iter().take(timers).skip(FIRST_TIMER_ACCOUNT));
        let since_last =
            |account: &Account| account.reading()?.checked_sub(account.accounted.load(Relaxed));
        let of_known_threads = self.missed.load(Relaxed) + open.filter_map(since_last).sum::<u64>();
        // A thread that was never seen has left nothing but its CPU time.
        let used = self
            .cpu_at_start
            .and_then(|start| now(libc::CLOCK_PROCESS_CPUTIME_ID)?.checked_sub(start));
        let uncovered = used
            .unwrap_or(0)
            .saturating_sub(self.covered_cpu.load(Relaxed) + self.watching.load(Relaxed));
        Statistics {
            samples: self.samples.load(Relaxed),
            sampled: Duration::from_nanos(self.sampled.load(Relaxed)),
            unsampled: Duration::from_nanos(of_known_threads.max(uncovered)),
            in_handler: Duration::from_nanos(self.in_handler.load(Relaxed)),
            elapsed: self.start.elapsed(),
            ..Statistics::default()
        }
    }
}

impl Account {
    fn owner(&self) -> Option<(u32, Measure)> {
        let owner = self.owner.load(Acquire);
        (owner != 0)
            .then(|| ((owner >> 32) as u32, Measure::ALL[owner as usize % Measure::ALL.len()]))
    }

    fn reading(&self) -> Option<u64> {
        let (thread, measure) = self.owner()?;
        measure.read(thread)
    }
}

/// Moves `mark` up to `reading`, and returns by how much.
fn advance(mark: &AtomicU64, reading: u64) -> u64 {
    reading.saturating_sub(mark.fetch_max(reading, Relaxed))
}
