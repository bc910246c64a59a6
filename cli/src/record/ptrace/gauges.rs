//! What can be learnt of a thread without stopping it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::record::proc::Stat;

/// Its files in `/proc`, kept open since they are read at each tick.
pub struct Gauges {
    thread: u32,
    stat: File,
    schedule: File,
}

/// It changes whenever the thread gets or leaves a CPU.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Usage {
    /// Exact unless it is on a CPU now.
    pub cpu_time: Duration,
    /// How often it has had a CPU.
    pub turns: u64,
}

impl Gauges {
    pub fn open(thread: u32) -> io::Result<Self> {
        let open = |name: &str| File::open(format!("/proc/{thread}/task/{thread}/{name}"));
        Ok(Self { thread, stat: open("stat")?, schedule: open("schedstat")? })
    }

    pub fn stat(&self) -> Option<Stat> {
        Stat::parse(read(&self.stat, &mut [0; 1024])?)
    }

    pub fn usage(&self) -> Option<Usage> {
        let mut buffer = [0; 64];
        let mut numbers =
            str::from_utf8(read(&self.schedule, &mut buffer)?).ok()?.split_whitespace();
        let cpu_time = Duration::from_nanos(numbers.next()?.parse().ok()?);
        Some(Usage { cpu_time, turns: numbers.nth(1)?.parse().ok()? })
    }

    /// The instruction and stack pointers of a thread that sleeps.
    pub fn resting_place(&self) -> Option<(u64, u64)> {
        let line = std::fs::read_to_string(format!("/proc/{}/syscall", self.thread)).ok()?;
        let mut words = line.split_whitespace().rev();
        let mut number = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some((number()?, number()?))
    }
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    file.read_at(buffer, 0).ok().map(|len| &buffer[..len])
}
