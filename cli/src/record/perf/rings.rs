//! The perf events, and a ring for each CPU into which they write.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{fmt, io};

use nix::unistd::{SysconfVar, sysconf};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag, Sampler};

use super::records::{Event, REGISTERS, VECTOR_LENGTH, now};
use crate::record::proc;

/// A record's size has 16 bits. The kernel leaves room for the rest of it.
const STACK_COPY: u32 = (64 << 10) - 8;
/// What any user may lock for each CPU.
const LEAST_RING: usize = 512 << 10;
/// 128 samples.
const LARGEST_RING: usize = 8 << 20;
const ALL_RINGS: usize = 32 << 20;
const MAX_BACKLOG: usize = 16 << 20;

pub struct Rings {
    settings: Builder<'static>,
    rings: Vec<Ring>,
    /// For each thread that was attached to, one on each CPU. Its descendants inherit them.
    clocks: Vec<Counter>,
    /// Taken from the rings, and in the order of their times.
    events: VecDeque<Event>,
    /// The memory that those take.
    backlog: usize,
    /// Whatever has led to an event that is older than this had reached its ring by the last drain.
    horizon: u64,
}

struct Ring {
    cpu: usize,
    /// An event of our own that never fires. One of the target's could end before the others.
    owner: Sampler,
}

/// What all the threads have come to.
#[derive(Default)]
pub struct Totals {
    /// In the kernel too.
    pub cpu_time: Duration,
    /// Zero if the kernel does not say.
    pub lost: u64,
}

/// Why there are no perf events. It displays with its cure.
pub struct Refusal(pub io::Error);

impl Rings {
    /// If the target `is_yet_to_execute` its program, sampling begins when it does.
    pub fn open(period: Duration, is_yet_to_execute: bool) -> io::Result<Self> {
        let mut settings = Builder::new(Software::TASK_CLOCK);
        let parts =
            SampleFlag::TID | SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER;
        settings.sample(parts).sample_period(period.as_nanos() as u64).sample_id_all(true);
        settings
            .sample_regs_user(REGISTERS)
            .sample_stack_user(STACK_COPY)
            .clockid(Clock::MONOTONIC);
        // Time in the kernel, which takes privileges, goes to the function that entered it.
        if settings.clone().exclude_kernel(false).build().is_ok() {
            settings.exclude_kernel(false);
        }
        if cfg!(target_arch = "aarch64")
            && settings.clone().sample_regs_user(VECTOR_LENGTH).build().is_ok()
        {
            settings.sample_regs_user(REGISTERS | VECTOR_LENGTH);
        }
        // Linux 6.0 has this. A ring tells of its losses only with its next record, which may never come.
        if settings.clone().read_format(ReadFormat::LOST).build().is_ok() {
            settings.read_format(ReadFormat::LOST);
        }
        let rings = open_rings(&settings)?;
        settings.inherit(true).mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
        settings.enable_on_exec(is_yet_to_execute);
        Ok(Self {
            settings,
            rings,
            clocks: Vec::new(),
            events: VecDeque::new(),
            backlog: 0,
            horizon: 0,
        })
    }

    pub fn attach(&mut self, thread: u32) -> io::Result<()> {
        const SET_OUTPUT: libc::Ioctl = 0x2405;
        for Ring { cpu, owner } in &self.rings {
            let mut clock = self.settings.observe_pid(thread as i32).one_cpu(*cpu).build()?;
            // SAFETY: Both descriptors are ours, and no memory is involved.
            if unsafe { libc::ioctl(clock.as_raw_fd(), SET_OUTPUT, owner.as_raw_fd()) } != 0 {
                return Err(io::Error::last_os_error());
            }
            if self.settings.attrs().enable_on_exec() == 0 {
                clock.enable()?;
            }
            self.clocks.push(clock);
        }
        Ok(())
    }

    /// Takes what the rings hold.
    pub fn drain(&mut self) {
        self.horizon = now();
        for Ring { owner, .. } in &mut self.rings {
            while let Some(record) = owner.next_record() {
                self.events.extend(Event::parse(&record).inspect(|it| self.backlog += it.size()));
            }
        }
        self.events.make_contiguous().sort_by_key(|event| event.time);
    }

    /// The first walks through a large program are slow, and the rings alone would not last.
    pub fn drain_unless_far_behind(&mut self) {
        if self.backlog < MAX_BACKLOG || !self.has_event() {
            self.drain();
        }
    }

    pub fn has_event(&self) -> bool {
        self.events.front().is_some_and(|event| event.time <= self.horizon)
    }

    /// The oldest, once all before it are known.
    pub fn next_event(&mut self) -> Option<Event> {
        self.has_event().then(|| self.events.pop_front())?.inspect(|it| self.backlog -= it.size())
    }

    pub fn waiting_events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter()
    }

    /// Each can be read once its ring is a quarter full.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: The descriptor is open for as long as its ring lives.
        self.rings
            .iter()
            .map(|it| unsafe { BorrowedFd::borrow_raw(it.owner.as_raw_fd()) })
            .collect()
    }

    pub fn stop(&mut self) -> Totals {
        self.clocks.iter_mut().for_each(|clock| _ = clock.disable());
        self.drain();
        let mut totals = Totals::default();
        for reading in self.clocks.iter_mut().filter_map(|clock| clock.read_full().ok()) {
            totals.cpu_time += Duration::from_nanos(reading.count());
            totals.lost += reading.lost().unwrap_or(0);
        }
        totals
    }
}

/// They are as large as the limit on locked memory allows.
fn open_rings(settings: &Builder<'_>) -> io::Result<Vec<Ring>> {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_CONF)?.unwrap_or(1) as usize;
    let mut size = (ALL_RINGS / cpus.next_power_of_two()).clamp(LEAST_RING, LARGEST_RING);
    loop {
        let mut owners = Vec::new();
        for cpu in 0..cpus {
            match settings.clone().one_cpu(cpu).wakeup_watermark(size / 4).build() {
                // It is offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) && cpu > 0 => {}
                owner => owners.push((cpu, owner?)),
            }
        }
        let map = |(cpu, owner): (usize, Counter)| Ok(Ring { cpu, owner: owner.sampled(size)? });
        match owners.into_iter().map(map).collect::<io::Result<_>>() {
            Err(_) if size > LEAST_RING => size /= 2,
            Err(_) => {
                let cure = "no memory may be locked for their buffers: raise `ulimit -l`";
                return Err(io::Error::other(cure));
            }
            rings => return rings,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SETTING: &str = "kernel.perf_event_paranoid";
        match (self.0.kind(), proc::setting(SETTING)) {
            (io::ErrorKind::PermissionDenied, Some(level @ 3..)) => {
                write!(f, "perf events are forbidden: lower {SETTING} from {level} to 2")
            }
            (io::ErrorKind::PermissionDenied, _) => write!(
                f,
                "perf events are forbidden: they need {SETTING}=2 or less, the process's own user, \
                 and in a container --cap-add PERFMON"
            ),
            _ => write!(f, "perf events cannot be had: {}", self.0),
        }
    }
}
