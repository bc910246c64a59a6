//! Samples by perf events. The kernel copies each sample's registers and the top of its stack, and
//! tells of each new thread and mapping. The target never waits for us.

mod callees;
mod deep;
mod image;
mod process;
mod records;
mod rings;
mod steadiness;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use unwind_cursor::symbolize::SearchPaths;

use super::code::Code;
use super::proc;
use super::recording::Recording;
use super::sampler::Sampler;
use super::target::Target;
use process::Process;
use records::{Event, What, now};
use rings::{Refusal, Rings, Totals};

/// How long records may lie in the rings. Being woken for each would slow the target, and a file
/// must be opened before it is gone.
const PATIENCE: Duration = Duration::from_millis(5);

pub struct Perf {
    rings: Rings,
    processes: HashMap<u32, Process>,
    search: SearchPaths,
    period: Duration,
    /// The thread that last had a deep stack.
    watched: Option<Watched>,
    last_upkeep: u64,
}

/// Times are as an [`Event`] has them.
#[derive(Clone, Copy)]
struct Watched {
    thread: u32,
    last_sample: u64,
    until: u64,
    is_steady: bool,
}

const SECOND: u64 = 1_000_000_000;

impl Perf {
    pub fn start(target: Target, search: &SearchPaths) -> Result<Self, Refusal> {
        let mut perf = Self {
            rings: Rings::open(target.period, target.is_child).map_err(Refusal)?,
            processes: HashMap::new(),
            search: search.clone(),
            period: target.period,
            watched: None,
            last_upkeep: 0,
        };
        match target.is_child {
            true => perf.rings.attach(target.process),
            false => perf.attach_to_family(target.process),
        }
        .map_err(Refusal)?;
        Ok(perf)
    }

    /// A thread that starts meanwhile has inherited the events only if its parent had them by then.
    fn attach_to_family(&mut self, root: u32) -> io::Result<()> {
        let mut seen = HashSet::new();
        loop {
            let of_process =
                |id: u32| proc::threads(id).into_iter().map(move |thread| (id, thread));
            let mut new: Vec<(u32, u32)> =
                proc::family(root).into_iter().flat_map(of_process).collect();
            // A thread is listed a moment before it is announced.
            std::thread::sleep(Duration::from_millis(1));
            self.rings.drain();
            let started =
                self.rings.waiting_events().filter(|it| matches!(it.what, What::Started { .. }));
            seen.extend(started.map(|event| event.thread));
            new.retain(|&(_, thread)| seen.insert(thread));
            let mut is_any_attached = false;
            for (process, thread) in new {
                match self.rings.attach(thread) {
                    Ok(()) => {
                        self.process(process, thread).thread(thread);
                        is_any_attached = true;
                        // No announcement may be lost.
                        self.rings.drain();
                    }
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    // A descendant can be another user's.
                    Err(error)
                        if error.kind() == io::ErrorKind::PermissionDenied && process != root => {}
                    Err(error) => return Err(error),
                }
            }
            if !is_any_attached {
                let is_there = self.processes.contains_key(&root);
                return if is_there {
                    Ok(())
                } else {
                    Err(io::Error::from_raw_os_error(libc::ESRCH))
                };
            }
        }
    }

    /// One whose start we have not seen is read from `/proc`, through `thread`.
    fn process(&mut self, id: u32, thread: u32) -> &mut Process {
        self.processes.entry(id).or_insert_with(|| {
            let mut code = Code::new(id, &self.search);
            code.thread = thread;
            code.list();
            Process::new(code)
        })
    }

    fn handle(&mut self, Event { time, process, thread, what }: Event, recording: &mut Recording) {
        self.upkeep(time, recording);
        match what {
            What::Sampled(sample) => {
                let period = self.period;
                let process = self.process(process, thread);
                if process.sample(thread, time, &sample, period, recording) {
                    let (until, is_steady) =
                        (time + 2 * SECOND, process.thread(thread).stacks.is_steady());
                    self.watched = Some(Watched { thread, last_sample: time, until, is_steady });
                } else if let Some(watched) = self.watched.as_mut().filter(|it| it.thread == thread)
                {
                    watched.last_sample = time;
                }
            }
            What::Mapped(mapping) => self.process(process, thread).map(mapping, recording),
            What::Renamed(name) => self.process(process, thread).thread(thread).name = name,
            What::Started { by_process, by_thread } => {
                let parent = self.process(by_process, by_thread);
                let name = parent.thread(by_thread).name.clone();
                if process != by_process {
                    let child = Process::new(parent.code.inherited_by(process));
                    self.replace(process, Some(child), recording);
                }
                self.process(process, thread).add_thread(thread, name);
            }
            What::Executed { name } => {
                let mut successor = Process::new(Code::new(process, &self.search));
                successor.add_thread(thread, name);
                self.replace(process, Some(successor), recording);
            }
            What::Ended => {
                let known = self.processes.get_mut(&process);
                if known.is_some_and(|known| known.end_thread(thread, recording) == 0) {
                    self.replace(process, None, recording);
                }
            }
            What::Lost(count) => {
                recording.statistics().lost += count;
                self.processes.values_mut().for_each(|process| process.may_be_stale = true);
            }
        }
    }

    fn replace(&mut self, id: u32, successor: Option<Process>, recording: &mut Recording) {
        if let Some(old) = self.processes.remove(&id) {
            old.finish(recording);
        }
        self.processes.extend(successor.map(|successor| (id, successor)));
    }

    /// `time` is that of the events that are being handled.
    fn upkeep(&mut self, time: u64, recording: &mut Recording) {
        if time.saturating_sub(self.last_upkeep) < SECOND / 10 {
            return;
        }
        self.last_upkeep = time;
        self.processes
            .values_mut()
            .for_each(|it| it.forget_idle_stacks(time.saturating_sub(SECOND / 5), recording));
        // Its end may have been among the records that were lost.
        let is_gone =
            |&id: &u32, it: &mut Process| it.may_be_stale && it.is_idle() && proc::has_ended(id);
        self.processes.extract_if(is_gone).for_each(|(_, process)| process.finish(recording));
    }
}

impl Sampler for Perf {
    fn advance(&mut self, recording: &mut Recording) -> Duration {
        let time = now();
        self.rings.drain_unless_far_behind();
        while let Some(event) = self.rings.next_event() {
            self.handle(event, recording);
            if now() - time > PATIENCE.as_nanos() as u64 {
                return Duration::ZERO;
            }
        }
        // The rest of a deep stack is best read right after its sample, whose time can be foreseen.
        let (time, period) = (now(), self.period.as_nanos() as u64);
        let watched = self.watched.filter(|watched| time < watched.until);
        let next = watched.map(|it| period - time.saturating_sub(it.last_sample) % period);
        // A program that keeps step with the samples would show each image the same phase.
        let is_shifted = watched.is_some_and(|it| !it.is_steady) || fastrand::u8(..4) == 0;
        let delay = if is_shifted { fastrand::u64(..period) } else { 0 };
        next.map_or(PATIENCE, |next| Duration::from_nanos(next + delay)).min(PATIENCE)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    fn finish(mut self: Box<Self>, recording: &mut Recording) {
        let Totals { cpu_time, lost } = self.rings.stop();
        while let Some(event) = self.rings.next_event() {
            self.handle(event, recording);
        }
        self.processes.into_values().for_each(|process| process.finish(recording));
        let statistics = recording.statistics();
        let missing = cpu_time.saturating_sub(statistics.sampled);
        // The kernel counts lost records of every kind, and not only samples.
        let most = missing.div_duration_f64(self.period) as u64;
        statistics.lost = statistics.lost.max(lost).min(most);
        statistics.unsampled = missing.saturating_sub(self.period.mul_f64(statistics.lost as f64));
    }
}
