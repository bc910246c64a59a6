//! When one thread is sampled, and how much time each sample stands for.

use std::io;
use std::time::{Duration, Instant};

use unwind_cursor::profile::Clock;
use unwind_cursor::remote::Registers;
use unwind_cursor::{Context, native};

use super::calls;
use super::gauges::{Gauges, Usage};
use crate::record::code::Code;
use crate::record::memory::Standing;
use crate::record::pace::Pace;
use crate::record::recording::{Charge, Recording};
use crate::record::target::Target;
use crate::record::walk::{Space, Stack, are_same, walk};

/// However deep its stack, a thread waits for our walks for one part in this many of the time.
const PARTS: u32 = 8;
/// The samples of a sleeping thread are added so many at a time.
const BATCH: u64 = 100;

pub struct Thread {
    id: u32,
    target: Target,
    gauges: Gauges,
    name: String,
    /// As of the last tick or stop.
    usage: Usage,
    /// Whether it then slept, and needed no more looking at until it has run again.
    is_at_rest: bool,
    pub is_interrupted: bool,
    was_stopped_asleep: bool,
    walks: Pace,
    /// The wall time counts from here.
    first_seen: Instant,
    /// The reading of its clock up to which samples have been added.
    accounted: Duration,
    last: Option<Sample>,
    /// The ticks at which it has been found at rest since, and its clock at the last of them.
    repeats: (u64, Duration),
}

struct Sample {
    stack: Stack,
    /// Those of the last stop.
    registers: Option<Context>,
    /// Of the code.
    generation: u64,
}

impl Thread {
    /// The first sample of a thread that `is_new` stands for all its CPU time until then.
    pub fn open(id: u32, target: Target, is_new: bool) -> io::Result<Self> {
        let (name, usage, walks, accounted, last, repeats) = Default::default();
        let mut thread = Self {
            id,
            target,
            gauges: Gauges::open(id)?,
            name,
            usage,
            is_at_rest: false,
            is_interrupted: false,
            was_stopped_asleep: false,
            walks,
            first_seen: Instant::now(),
            accounted,
            last,
            repeats,
        };
        if !is_new {
            thread.accounted = thread.clock();
        }
        Ok(thread)
    }

    fn clock(&self) -> Duration {
        self.clock_at(self.gauges.usage().unwrap_or(self.usage))
    }

    fn clock_at(&self, usage: Usage) -> Duration {
        if self.target.clock == Clock::Wall { self.first_seen.elapsed() } else { usage.cpu_time }
    }

    /// Samples it if that takes no stop, and else asks it to stop if it is to be sampled.
    pub fn tick(&mut self, code: &mut Code, recording: &mut Recording) {
        let is_wall = self.target.clock == Clock::Wall;
        if self.is_interrupted || !self.walks.is_due() {
            return;
        }
        let Some(usage) = self.gauges.usage() else { return };
        if self.is_at_rest && usage == self.usage {
            if is_wall {
                self.repeats = (self.repeats.0 + 1, self.clock_at(usage));
            }
            if self.repeats.0 >= BATCH {
                self.add_repeats(code, recording);
            }
            return;
        }
        self.add_repeats(code, recording);
        let Some(stat) = self.gauges.stat() else { return };
        let (is_running, has_ended) = (stat.state == b'R', stat.has_ended());
        // All that it has done since our stop is to fall asleep again.
        let is_back = !is_running && self.was_stopped_asleep && usage.turns <= self.usage.turns + 1;
        self.was_stopped_asleep = false;
        (self.usage, self.name, self.is_at_rest) = (usage, stat.name, !is_running);
        if has_ended {
            // A first thread stays until the others have ended too.
            self.last = self.last.take().filter(|_| !is_wall);
        } else if is_running || is_wall {
            code.thread = self.id;
            code.list_if_due();
            // A stop at every tick would keep its system call from ever timing out.
            if is_running || (self.sample_in_sleep(code, recording).is_none() && !is_back) {
                (self.is_at_rest, self.was_stopped_asleep) = (false, !is_running);
                self.is_interrupted = calls::interrupt(self.id).is_ok();
            }
        }
    }

    /// A stop would wake the thread, and can make its system call fail. Two registers are enough for
    /// most walks. For the others, those of the last stop show whether the stack is as it was then.
    fn sample_in_sleep(&mut self, code: &mut Code, recording: &mut Recording) -> Option<()> {
        /// A stop can show a system call's own address, where the kernel means to repeat it.
        const LONGEST_CALL: u64 = 4;
        let (ip, sp) = self.gauges.resting_place()?;
        let mut stack = self.walk(code, &Context::at_instruction(ip, sp), recording);
        let registers = self.last.as_ref().and_then(|last| last.registers);
        if !stack.is_whole {
            let is_here = |it: &Context| {
                it.get_reg(native::SP) == Ok(sp)
                    && it.get_reg(native::IP).is_ok_and(|own| own.abs_diff(ip) <= LONGEST_CALL)
            };
            stack = self.walk(code, &registers.filter(is_here)?, recording);
            self.last.as_ref().filter(|last| are_same(&last.stack.frames, &stack.frames))?;
        }
        // Had it woken meanwhile, the walk could be of two stacks.
        self.gauges.usage().filter(|&usage| usage == self.usage)?;
        self.add(
            Sample { stack, registers, generation: code.generation() },
            self.clock(),
            code,
            recording,
        );
        Some(())
    }

    /// Samples it at the stop that it was asked for, and calls `resume` as soon as that can be.
    pub fn sample_at_stop(
        &mut self,
        code: &mut Code,
        recording: &mut Recording,
        resume: impl FnOnce(),
    ) {
        let (start, generation) = (Instant::now(), code.generation());
        (self.is_interrupted, code.thread) = (false, self.id);
        let registers = Registers::of_tracee(self.id).ok().and_then(Registers::native);
        let stack = registers.map(|it| self.walk(code, &it, recording)).unwrap_or_default();
        self.usage = self.gauges.usage().unwrap_or(self.usage);
        let clock = self.clock_at(self.usage);
        self.walks.note(start, PARTS);
        resume();
        self.add(Sample { stack, registers, generation }, clock, code, recording);
    }

    fn walk(&self, code: &mut Code, context: &Context, recording: &mut Recording) -> Stack {
        let memory = Standing::new(self.id);
        let read_stack = |address: u64, buffer: &mut [u8]| memory.read(address, buffer);
        let walk = |code: &Code| walk(&mut Space { code, read_stack }.cursor(context)).0;
        let mut stack = walk(code);
        // A guess may try any word as an address, on its way to a sound stack.
        let is_sound = || stack.is_whole && stack.frames.iter().all(|frame| code.holds(frame.ip));
        if code.has_met_unknown_code() && !is_sound() {
            code.list();
            stack = walk(code);
            code.has_met_unknown_code();
        }
        if !stack.is_whole && recording.follow_generated_code(code) {
            stack = walk(code);
        }
        stack
    }

    fn add(&mut self, sample: Sample, clock: Duration, code: &mut Code, recording: &mut Recording) {
        recording.follow_generated_code(code);
        self.last = Some(sample);
        self.charge_last(1, clock, code, recording);
    }

    pub fn add_repeats(&mut self, code: &Code, recording: &mut Recording) {
        if let (samples @ 1.., clock) = std::mem::take(&mut self.repeats) {
            self.charge_last(samples, clock, code, recording);
        }
    }

    /// Gives the last stack the time up to `clock`.
    fn charge_last(
        &mut self,
        samples: u64,
        clock: Duration,
        code: &Code,
        recording: &mut Recording,
    ) {
        let time = clock.saturating_sub(self.accounted);
        self.accounted += time;
        if let Some(last) = &self.last {
            recording.add(
                code,
                &last.stack,
                Charge { thread: self.id, name: &self.name, samples, time },
            );
        }
    }

    /// No sample follows a thread's last moments, which are much of a short one's life. They go to
    /// the sample before them.
    pub fn finish(mut self, code: &Code, recording: &mut Recording) {
        self.add_repeats(code, recording);
        let clock = self.clock();
        if self.last.as_ref().is_some_and(|last| last.generation == code.generation()) {
            self.charge_last(
                0,
                clock.min(self.accounted + 2 * self.target.period),
                code,
                recording,
            );
        }
        recording.statistics().unsampled += clock.saturating_sub(self.accounted);
    }
}
