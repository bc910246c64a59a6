//! A host that does at random all that could bring it into conflict with us.
//!
//! It has several lives, each of which ends in `exec`, so that we get fresh descriptors for it to
//! close. The last ends in a crash. `UNWIND_CURSOR_TEST_SEED` chooses another course.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{IntoRawFd, RawFd};
use std::time::Duration;

use fastrand::Rng;
use support::process;
use unwind_cursor::crash;

use crate::acts::{self, Crash, DESCRIPTORS, FencedStack, Source};
use crate::child::{self, ERRORS, End, REPORT};
use crate::successor::{self, Program};

const LIFE: &str = "UNWIND_CURSOR_TEST_LIFE";
const LIVES: usize = 8;
const JOURNAL: &str = "journal";
const SAMPLES: &str = "ours-samples";

fn rounds_per_life() -> usize {
    if process::emulator().is_some() { 40 } else { 500 }
}

struct Host {
    random: Rng,
    /// The data files that it has open: the number in each one's name, by descriptor.
    files: BTreeMap<RawFd, usize>,
    mask: u64,
    alternate: Option<FencedStack>,
    successor: Program,
}

impl Host {
    /// Does one thing, and says what came of it.
    fn round(&mut self) -> String {
        match self.random.u32(0..100) {
            0..1 => self.close_all(),
            1..6 => self.close_some(),
            6..20 => self.open(),
            20..40 => self.write(),
            40..50 => self.change_mask(),
            50..60 => self.change_alternate_stack(),
            60..66 => self.start_child(),
            66..70 => {
                std::thread::scope(|scope| scope.spawn(|| self.start_child()).join().unwrap())
            }
            _ => {
                acts::work(Duration::from_micros(self.random.u64(1..800)));
                "worked".into()
            }
        }
    }

    /// The standard streams become those of a daemon, or else data files get their numbers.
    fn close_all(&mut self) -> String {
        self.files.clear();
        if self.random.bool() {
            reset_descriptors();
            "became a daemon".into()
        } else {
            acts::close(0..DESCRIPTORS);
            format!("closed all, {:?}", [(); 5].map(|()| self.open()))
        }
    }

    fn close_some(&mut self) -> String {
        let range = self.random.i32(3..12)..self.random.i32(12..=DESCRIPTORS);
        self.files.retain(|descriptor, _| !range.contains(descriptor));
        acts::close(range.clone());
        format!("closed {range:?}")
    }

    fn open(&mut self) -> String {
        let is_free = |file: &usize| !self.files.values().any(|open| open == file);
        let file = (self.random.usize(0..16)..).find(is_free).unwrap();
        let mut either = |one: i32, other: i32| if self.random.bool() { one } else { other };
        let flags = either(libc::O_RDWR, libc::O_WRONLY)
            | either(libc::O_APPEND, 0)
            | either(libc::O_CLOEXEC, 0);
        let mut descriptor = acts::open(&format!("data-{file}"), flags);
        if descriptor > 2 && self.random.u32(0..4) == 0 {
            // About where the crash handler keeps its reserve.
            let high = self.random.i32(62..65);
            acts::renumber(descriptor, high);
            descriptor = high;
        }
        self.files.insert(descriptor, file);
        format!("opened data-{file} as {descriptor}")
    }

    fn write(&mut self) -> String {
        let text = format!("{:x}\n", self.random.u64(..));
        let write = |&descriptor: &RawFd| {
            (descriptor, acts::write(descriptor, &text), acts::state_of(descriptor))
        };
        format!("wrote {:?}", self.files.keys().map(write).collect::<Vec<_>>())
    }

    fn change_mask(&mut self) -> String {
        self.mask = [0, 0, u64::MAX, self.random.u64(..)][self.random.usize(0..4)];
        format!("had blocked {:#x}", acts::set_mask(self.mask))
    }

    fn change_alternate_stack(&mut self) -> String {
        let state = match &self.alternate {
            Some(stack) => (stack.is_alternate(), stack.has_whole_fences()),
            None => (acts::alternate_stack().is_none(), true),
        };
        let sizes = [None, Some(acts::least_signal_stack() + acts::HANDLER_ROOM), Some(64 << 10)];
        let stack = sizes[self.random.usize(0..3)].map(FencedStack::new);
        stack.as_ref().map_or_else(acts::disable_alternate_stack, FencedStack::make_alternate);
        self.alternate = stack;
        format!("alternate stack was kept, and whole: {state:?}")
    }

    fn start_child(&mut self) -> String {
        let crash = Crash::ALL[self.random.usize(0..Crash::ALL.len())];
        match self.random.u32(0..4) {
            0 => format!("spawned: {:?}", self.successor.spawn()),
            1 => format!("forked to exec: {:?}", successor::fork(|| self.successor.exec())),
            2 => {
                let end =
                    successor::fork(|| acts::note("forks", self.write() + &self.change_mask()));
                format!("forked to write: {end:?}")
            }
            _ => format!("forked to {crash:?}: {:?}", successor::fork(|| crash.happen())),
        }
    }
}

/// Leaves only the standard streams open, as they were at first.
fn reset_descriptors() {
    acts::close(0..DESCRIPTORS);
    acts::open("/dev/null", libc::O_RDONLY);
    acts::open("/dev/null", libc::O_WRONLY);
    acts::open(ERRORS, libc::O_WRONLY | libc::O_APPEND);
}

fn live(seed: u64, with_us: bool) {
    let life = std::env::var(LIFE).map_or(0, |life| life.parse().unwrap());
    let mut journal = vec![format!("life {life} began with {:#x} blocked", acts::set_mask(0))];
    acts::remove_rusts_handlers();
    reset_descriptors();
    let report = File::options().create(true).append(true).open(REPORT).unwrap();
    let profiler = if with_us {
        crash::builder().descriptor(report).install().unwrap();
        Some(Source::ALL[life % Source::ALL.len()].start())
    } else {
        _ = report.into_raw_fd();
        None
    };
    acts::disable_alternate_stack();
    let mut host = Host {
        random: Rng::with_seed(seed.wrapping_mul(LIVES as u64).wrapping_add(life as u64)),
        files: BTreeMap::new(),
        mask: 0,
        alternate: None,
        successor: Program::successor(Duration::ZERO),
    };
    journal.push(format!("forked to abort: {:?}", successor::fork(|| Crash::Abort.happen())));
    journal.extend((0..rounds_per_life()).map(|_| host.round()));
    acts::note(JOURNAL, journal.join("\n"));

    if life + 1 < LIVES {
        reset_descriptors();
        Program::restart(LIFE, (life + 1).to_string()).exec();
    }
    acts::set_mask(0);
    if let Some(profiler) = &profiler {
        acts::note(SAMPLES, profiler.profile().statistics().unwrap().samples.to_string());
    }
    Crash::NullPointer.happen();
}

#[test]
fn a_hostile_host_has_the_same_files_and_exit_statuses_with_us_as_without() {
    let seed = std::env::var("UNWIND_CURSOR_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    for (_, outcome) in child::compare(&[seed], live) {
        outcome.assert_end(End::Signal(libc::SIGSEGV));
        let journal = outcome.file(JOURNAL);
        assert_eq!(journal.lines().count(), LIVES * (rounds_per_life() + 2));
        assert!(journal.contains(&format!("spawned: {:?}", successor::UNHARMED)));
        // We were there, and at work.
        assert!(outcome.file(REPORT).matches("*** end of report ***").count() >= LIVES);
        assert!(outcome.file(SAMPLES).trim().parse::<u64>().unwrap() > 0);
    }
}
