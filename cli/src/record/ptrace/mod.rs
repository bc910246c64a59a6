//! Samples by ptrace. At each tick, the threads that are due are asked to stop, and each is walked
//! while it stands still. Should this process die, the kernel lets them all go on.

mod attach;
mod calls;
mod gauges;
mod thread;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use unwind_cursor::remote::ProcessError;
use unwind_cursor::symbolize::SearchPaths;

use super::code::Code;
use super::proc;
use super::recording::Recording;
use super::sampler::Sampler;
use super::target::Target;
pub use attach::explain;
use calls::{News, Stop};
use thread::Thread;

pub struct Ptrace {
    target: Target,
    search: SearchPaths,
    processes: HashMap<u32, Process>,
    /// The process of each thread.
    owners: HashMap<u32, u32>,
    /// Whether our child has yet to execute its program, and so is still a copy of us.
    is_waiting: bool,
    /// Whether the target's last stop was by job control.
    is_suspended: bool,
    next_tick: Instant,
}

struct Process {
    code: Code,
    threads: BTreeMap<u32, Thread>,
}

impl Ptrace {
    pub fn start(target: Target, search: &SearchPaths) -> Result<Self, ProcessError> {
        let mut ptrace = Self {
            target,
            search: search.clone(),
            processes: HashMap::new(),
            owners: HashMap::new(),
            is_waiting: target.is_child,
            is_suspended: false,
            next_tick: Instant::now(),
        };
        calls::wake_promptly();
        let threads = attach::seize_family(target)?;
        threads.into_iter().for_each(|thread| ptrace.add(thread, false));
        match ptrace.processes.contains_key(&target.process) {
            true => Ok(ptrace),
            // The kernel keeps no statistics of its scheduler, or has run out of descriptors.
            false => Err(ProcessError::System(target.process, nix::Error::last_raw())),
        }
    }

    /// One that cannot be read is not sampled, but still gets its signals.
    fn add(&mut self, id: u32, is_new: bool) {
        let Some(process) = proc::process_of(id) else { return };
        let Ok(thread) = Thread::open(id, self.target, is_new) else { return };
        if !self.processes.contains_key(&process) {
            // What is cached of the parent's modules serves a child too.
            let parent = proc::Stat::of(process).and_then(|stat| self.processes.get(&stat.parent));
            let code = match parent {
                Some(parent) => parent.code.inherited_by(process),
                None => Code::new(process, &self.search),
            };
            self.processes.insert(process, Process { code, threads: BTreeMap::new() });
        }
        self.processes.entry(process).and_modify(|it| _ = it.threads.insert(id, thread));
        self.owners.insert(id, process);
    }

    fn remove(&mut self, id: u32, recording: &mut Recording) {
        let Some(owner) = self.owners.remove(&id) else { return };
        let Some(Process { code, threads }) = self.processes.get_mut(&owner) else { return };
        if let Some(thread) = threads.remove(&id) {
            thread.finish(code, recording);
        }
        if threads.is_empty() {
            recording.take_last_names(code);
            self.processes.remove(&owner);
        }
    }

    fn remove_process(&mut self, id: u32, recording: &mut Recording) {
        let threads = self.processes.get(&id).map(|it| Vec::from_iter(it.threads.keys().copied()));
        threads.into_iter().flatten().for_each(|thread| self.remove(thread, recording));
    }

    fn handle_stop(&mut self, id: u32, stop: Stop, recording: &mut Recording) {
        if stop == Stop::Executed {
            calls::take_news(id);
            // Whichever thread did it has the first one's ID now, and the others are gone.
            if let Some(Process { code, threads }) = self.processes.get_mut(&id)
                && threads.len() > 1
                && let Some(mut first) = threads.remove(&id)
            {
                // Its clock may be that other thread's by now, so its last moments are left out.
                first.add_repeats(code, recording);
            }
            self.remove_process(id, recording);
            self.add(id, false);
            self.is_waiting = false;
        } else if !self.owners.contains_key(&id) {
            self.add(id, true);
        }
        // A tracee is also woken by the signals that it ignores.
        if matches!(stop, Stop::Other | Stop::Signal(_)) {
            calls::repeat_interrupted_call(id);
        }
        if self.owners.get(&id) == Some(&self.target.process) {
            self.is_suspended = stop == Stop::Suspended;
        }
        if let Some(Process { code, threads }) =
            self.owners.get(&id).and_then(|it| self.processes.get_mut(it))
            && let Some(thread) = threads.get_mut(&id).filter(|thread| thread.is_interrupted)
        {
            thread.sample_at_stop(code, recording, || calls::resume(id, stop));
        } else {
            calls::resume(id, stop);
        }
    }

    /// False if there may be more.
    fn handle_news(&mut self, recording: &mut Recording) -> bool {
        // A storm of signals must leave time for all else.
        for _ in 0..64 {
            match calls::peek() {
                Some((id, News::Stopped(stop))) => self.handle_stop(id, stop, recording),
                Some((id, News::Ended)) => {
                    self.remove(id, recording);
                    // Our child's status is still needed, and its end is that of sampling.
                    if self.target.is_child && id == self.target.process {
                        return true;
                    }
                    calls::take_news(id);
                }
                None => return true,
            }
        }
        false
    }
}

impl Sampler for Ptrace {
    fn advance(&mut self, recording: &mut Recording) -> Duration {
        let is_idle = self.handle_news(recording);
        let start = Instant::now();
        if start >= self.next_tick {
            for Process { code, threads } in
                self.processes.values_mut().filter(|_| !self.is_waiting)
            {
                threads.values_mut().for_each(|thread| thread.tick(code, recording));
            }
            // However many threads there are, ticks take at most half of our time.
            self.next_tick = (self.next_tick + self.target.period).max(start + 2 * start.elapsed());
        }
        if is_idle {
            self.next_tick.saturating_duration_since(Instant::now())
        } else {
            Duration::ZERO
        }
    }

    fn holds_suspended_target(&self) -> bool {
        self.is_suspended
    }

    fn finish(mut self: Box<Self>, recording: &mut Recording) {
        self.handle_news(recording);
        for process in Vec::from_iter(self.processes.keys().copied()) {
            self.remove_process(process, recording);
        }
    }
}
