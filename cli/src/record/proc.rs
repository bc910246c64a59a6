//! What `/proc` says of processes and threads. Whatever has ended says nothing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A thread's file `stat`.
pub struct Stat {
    pub name: String,
    /// As `ps` shows it.
    pub state: u8,
    pub parent: u32,
    /// Of its process. A first thread that has ended counts until all have.
    pub threads: u32,
}

impl Stat {
    pub fn of(thread: u32) -> Option<Self> {
        // The process's own file adds up the times of all its threads, which takes longer.
        Self::parse(&std::fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?)
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        // A name can hold any byte.
        let (open, close) = (memchr::memchr(b'(', line)?, memchr::memrchr(b')', line)?);
        let mut fields = str::from_utf8(&line[close + 1..]).ok()?.split_ascii_whitespace();
        Some(Self {
            name: String::from_utf8_lossy(line.get(open + 1..close)?).into(),
            state: fields.next()?.as_bytes()[0],
            parent: fields.next()?.parse().ok()?,
            threads: fields.nth(15)?.parse().ok()?,
        })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }
}

pub fn has_ended(process: u32) -> bool {
    Stat::of(process).is_none_or(|stat| stat.has_ended() && stat.threads <= 1)
}

pub fn is_suspended(process: u32) -> bool {
    Stat::of(process).is_some_and(|stat| stat.state == b'T')
}

/// Of this process.
pub fn is_ignoring(signal: i32) -> bool {
    let mask = status_field(std::process::id(), "SigIgn:").unwrap_or_default();
    u64::from_str_radix(&mask, 16).is_ok_and(|mask| mask >> (signal - 1) & 1 != 0)
}

pub fn process_of(thread: u32) -> Option<u32> {
    status_field(thread, "Tgid:")?.parse().ok()
}

pub fn tracer_of(thread: u32) -> Option<u32> {
    status_field(thread, "TracerPid:")?.parse().ok().filter(|&tracer| tracer != 0)
}

fn status_field(thread: u32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|it| Some(it.strip_prefix(name)?.trim().into()))
}

pub fn command_line(process: u32) -> String {
    let words = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).replace('\0', " ").trim_end().into()
}

/// One of the kernel's settings, such as `kernel.perf_event_paranoid`.
pub fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
        .ok()?
        .trim()
        .parse()
        .ok()
}

pub fn threads(process: u32) -> Vec<u32> {
    numbers_in(&format!("/proc/{process}/task"))
}

/// A process and its descendants, parents first. This one is left out, should it be among them.
pub fn family(process: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for child in numbers_in("/proc").into_iter().filter(|&id| id != std::process::id()) {
        if let Some(stat) = Stat::of(child) {
            children.entry(stat.parent).or_default().push(child);
        }
    }
    let (mut family, mut next) = (vec![process], 0);
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family
}

fn numbers_in(directory: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// Executable memory, from a line of `maps` or a record of perf's.
#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    /// Zero if no file backs it.
    pub inode: u64,
    pub path: PathBuf,
}

/// `None` if the thread has ended.
pub fn executable_mappings(thread: u32) -> Option<Vec<Mapping>> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let ((start, end), _) = (field()?.split_once('-')?, field().filter(|it| it.contains('x'))?);
        let (offset, _device, inode) = (field()?, field()?, field()?.parse().ok()?);
        let [start, end, offset] = [start, end, offset].map(|it| u64::from_str_radix(it, 16).ok());
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Mapping { range: start?..end?, offset: offset?, inode, path })
    };
    let maps = std::fs::read(format!("/proc/{thread}/maps")).ok().filter(|it| !it.is_empty())?;
    Some(maps.split(|&byte| byte == b'\n').filter_map(parse).collect())
}
