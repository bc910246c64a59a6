//! The profile while it is being made.

use std::time::Duration;

use unwind_cursor::profile::{Entry, Profile, Statistics};
use unwind_cursor::symbolize::SearchPaths;

use super::code::Code;
use super::target::Target;
use super::walk::Stack;

/// Room for about a million frames that differ from all others in themselves or their callers.
const MEMORY_LIMIT: usize = 48 << 20;

pub struct Recording {
    profile: Profile,
    statistics: Statistics,
}

/// Whose stack it is, and what it stands for.
#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub thread: u32,
    pub name: &'a str,
    pub samples: u64,
    pub time: Duration,
}

impl Recording {
    pub fn new(Target { clock, period, .. }: Target, search: &SearchPaths) -> Self {
        let profile = Profile::of_time(clock, period).with_search_paths(search.clone());
        Self { profile: profile.with_memory_limit(MEMORY_LIMIT), statistics: Statistics::default() }
    }

    pub fn statistics(&mut self) -> &mut Statistics {
        &mut self.statistics
    }

    pub fn add(&mut self, code: &Code, stack: &Stack, charge: Charge<'_>) {
        let mut entry = Entry::from_frames(&stack.frames, nanoseconds(charge.time));
        if !stack.is_whole {
            entry = entry.cut_short();
            self.statistics.cut_short += charge.samples;
        }
        self.charge(code, entry, charge);
    }

    pub fn add_without_stack(&mut self, code: &Code, remark: &str, charge: Charge<'_>) {
        self.charge(code, Entry::without_stack(remark, nanoseconds(charge.time)), charge);
    }

    fn charge(&mut self, code: &Code, entry: Entry<'_>, charge: Charge<'_>) {
        let Charge { thread, name, samples, time } = charge;
        let entry = entry.count(samples).thread(thread, name).process(code.process());
        self.profile.add_remote(code, entry);
        self.statistics.samples += samples;
        self.statistics.sampled += time;
    }

    /// If the last walk met generated code, this learns what is new of it, at a pace that the
    /// process will not feel. Returns whether it did.
    pub fn follow_generated_code(&mut self, code: &mut Code) -> bool {
        code.when_generated_code_is_due(|code| {
            self.profile.name_generated_code(code.process(), code)
        })
    }

    /// Call this before the code of a process is forgotten.
    pub fn take_last_names(&mut self, code: &mut Code) {
        if code.reread_generated_code() {
            self.profile.name_generated_code(code.process(), code);
        }
    }

    pub fn finish(mut self) -> Profile {
        self.profile.add_statistics(self.statistics);
        self.profile
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}
