//! A process and its threads, as perf's records have told of them.

use std::collections::HashMap;
use std::time::Duration;

use unwind_cursor::{Context, native};

use super::deep::{Copied, DeepStacks};
use super::records::Sample;
use crate::record::code::Code;
use crate::record::proc::{Mapping, Stat};
use crate::record::recording::{Charge, Recording};

pub struct Process {
    pub code: Code,
    threads: HashMap<u32, Thread>,
    /// Whether records have been lost since its mappings were listed.
    pub may_be_stale: bool,
}

#[derive(Default)]
pub struct Thread {
    pub name: String,
    pub stacks: DeepStacks,
    /// What each of its samples stands for.
    period: Duration,
    last_sample: u64,
}

impl Process {
    pub fn new(code: Code) -> Self {
        Self { code, threads: HashMap::new(), may_be_stale: false }
    }

    pub fn add_thread(&mut self, id: u32, name: String) {
        self.threads.insert(id, Thread { name, ..Thread::default() });
    }

    /// One whose start we have not seen is read from `/proc`.
    pub fn thread(&mut self, id: u32) -> &mut Thread {
        thread_in(&mut self.threads, id)
    }

    /// Returns how many are left.
    pub fn end_thread(&mut self, id: u32, recording: &mut Recording) -> usize {
        if let Some(mut thread) = self.threads.remove(&id) {
            thread.settle(id, &self.code, recording);
        }
        self.threads.len()
    }

    pub fn map(&mut self, mapping: Mapping, recording: &mut Recording) {
        // The samples that wait must be named by the files that they were in.
        if mapping.inode != 0 {
            self.settle(recording);
        }
        self.code.map(mapping);
    }

    /// Returns whether its stack was too deep for its copy.
    pub fn sample(
        &mut self,
        id: u32,
        time: u64,
        sample: &Sample,
        period: Duration,
        recording: &mut Recording,
    ) -> bool {
        let (code, thread) = (&mut self.code, thread_in(&mut self.threads, id));
        (code.thread, thread.period, thread.last_sample) = (id, period, time);
        if std::mem::take(&mut self.may_be_stale) {
            code.list();
        }
        let charge = Charge { thread: id, name: &thread.name, samples: 1, time: period };
        // In `execve`, the registers are still those of the program that is gone.
        let is_there =
            |context: &Context| context.get_reg(native::IP).is_ok_and(|ip| code.holds(ip));
        let Some(context) = sample.context.filter(|it| !sample.is_in_kernel || is_there(it)) else {
            let remark = if sample.is_in_kernel { "(kernel)" } else { "(32-bit code)" };
            recording.add_without_stack(code, remark, charge);
            return false;
        };
        let mut copied = Copied::walk(code, &context, &sample.stack);
        if recording.follow_generated_code(code) {
            copied = Copied::walk(code, &context, &sample.stack);
        }
        let is_deep = copied.is_deep();
        thread.stacks.push(code, time, copied, |stack| recording.add(code, stack, charge));
        is_deep
    }

    /// Frees what is kept for the threads that have had no sample since `time`.
    pub fn forget_idle_stacks(&mut self, time: u64, recording: &mut Recording) {
        for (&id, thread) in &mut self.threads {
            if (1..time).contains(&thread.last_sample) {
                thread.settle(id, &self.code, recording);
                (thread.stacks, thread.last_sample) = Default::default();
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.threads.values().all(|thread| thread.last_sample == 0)
    }

    pub fn finish(mut self, recording: &mut Recording) {
        self.settle(recording);
        recording.take_last_names(&mut self.code);
    }

    fn settle(&mut self, recording: &mut Recording) {
        self.threads.iter_mut().for_each(|(&id, thread)| thread.settle(id, &self.code, recording));
    }
}

fn thread_in(threads: &mut HashMap<u32, Thread>, id: u32) -> &mut Thread {
    let name = || Stat::of(id).map(|stat| stat.name).unwrap_or_default();
    threads.entry(id).or_insert_with(|| Thread { name: name(), ..Thread::default() })
}

impl Thread {
    /// Adds the samples that wait for later ones.
    fn settle(&mut self, id: u32, code: &Code, recording: &mut Recording) {
        let charge = Charge { thread: id, name: &self.name, samples: 1, time: self.period };
        self.stacks.flush(code, |stack| recording.add(code, stack, charge));
    }
}
