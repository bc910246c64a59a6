//! `/tmp/perf-PID.map`, in which node, the JVM, Python and .NET list their code: a line of
//! `START SIZE NAME` for each procedure, with numbers in hexadecimal.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Of a longer map only the end is read, which has the newest code.
const MAX_LEN: u64 = 64 << 20;
const MAX_NAME: usize = 4096;

pub(crate) struct PerfMap {
    path: PathBuf,
    /// Anyone can write to `/tmp`, so the file must belong to this user or to root.
    owner: u32,
    /// An older file is from another process that had the same ID.
    earliest: SystemTime,
    /// The file's inode, and how much of it has been read.
    progress: (u64, u64),
    /// The last bytes of that. They tell a file that has grown from one that has been written anew.
    tail: Vec<u8>,
    /// Each procedure's end and name, by its start. They do not overlap.
    procedures: BTreeMap<u64, (u64, Box<[u8]>)>,
}

impl PerfMap {
    /// That of a process that has ended, under the `root` that it had.
    pub fn under(root: PathBuf, process: &str, owner: u32) -> Self {
        let path = root.join(format!("tmp/perf-{process}.map"));
        let (progress, tail, procedures) = Default::default();
        Self { path, owner, tail, earliest: SystemTime::UNIX_EPOCH, progress, procedures }
    }

    /// That of the process with this `thread`, in its own namespaces.
    pub fn of_live(thread: &str) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let last_of = |key: &str| {
            status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next_back()
        };
        let process = last_of("NStgid:").or(last_of("Tgid:"))?;
        // The way through `/proc` ends with the process, and some write their map last of all.
        let inode = |path: &Path| path.metadata().map(|it| (it.dev(), it.ino())).ok();
        let root = PathBuf::from(format!("/proc/{thread}/root"));
        let root =
            if inode(&root.join("tmp")) == inode("/tmp".as_ref()) { "/".into() } else { root };
        Some(Self {
            earliest: start_time(last_of("Tgid:")?).unwrap_or(SystemTime::UNIX_EPOCH),
            ..Self::under(root, process, last_of("Uid:")?.parse().ok()?)
        })
    }

    /// Reads the lines that are new. A map that cannot be read has none.
    pub fn update(&mut self) {
        let Ok(lines) = self.new_lines() else { return };
        for (start, end, name) in lines.split(|&byte| byte == b'\n').filter_map(parse) {
            // Whatever was there has been freed.
            while let Some((&old, &(old_end, _))) = self.procedures.range(..end).next_back()
                && old_end > start
            {
                self.procedures.remove(&old);
            }
            self.procedures.insert(start, (end, name.into()));
        }
    }

    fn new_lines(&mut self) -> io::Result<Vec<u8>> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let mut file = File::options().read(true).custom_flags(flags).open(&self.path)?;
        let status = file.metadata()?;
        let is_own = [0, self.owner].contains(&status.uid());
        if !status.is_file() || !is_own || status.modified()? < self.earliest {
            return Ok(Vec::new());
        }
        let mut tail = self.tail.clone();
        let has_tail =
            file.read_exact_at(&mut tail, self.progress.1 - self.tail.len() as u64).is_ok();
        if status.ino() != self.progress.0 || !has_tail || tail != self.tail {
            (self.progress, self.tail, self.procedures) =
                ((status.ino(), 0), Vec::new(), BTreeMap::new());
        }
        let (start, mut bytes) =
            (self.progress.1.max(status.len().saturating_sub(MAX_LEN)), Vec::new());
        file.seek(io::SeekFrom::Start(start))?;
        file.take(MAX_LEN).read_to_end(&mut bytes)?;
        // The last line may be half written, and the first half skipped.
        let after = |newline: Option<usize>| newline.map_or(0, |at| at + 1);
        bytes.truncate(after(bytes.iter().rposition(|&byte| byte == b'\n')));
        let has_skipped = start != self.progress.1;
        if bytes.is_empty() {
            return Ok(bytes);
        }
        self.progress.1 = start + bytes.len() as u64;
        self.tail = bytes[bytes.len().saturating_sub(64)..].into();
        if has_skipped {
            bytes.drain(..after(bytes.iter().position(|&byte| byte == b'\n')));
        }
        Ok(bytes)
    }

    /// The start and name of the procedure that holds `address`.
    pub fn name_at(&self, address: u64) -> Option<(u64, &[u8])> {
        let (&start, (end, name)) = self.procedures.range(..=address).next_back()?;
        (address < *end).then_some((start, name))
    }
}

fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line.trim_ascii();
    let mut number = || {
        let (word, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number().filter(|&size| size != 0)?);
    Some((start, start.checked_add(size)?, &rest[..rest.len().min(MAX_NAME)]))
}

/// A little early, since the clock may have been set meanwhile.
fn start_time(process: &str) -> Option<SystemTime> {
    const TICKS_PER_SECOND: f64 = 100.0;
    const SLACK: f64 = 60.0;
    let read = |path: &str| Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned());
    let (status, uptime) = (read(&format!("/proc/{process}/stat"))?, read("/proc/uptime")?);
    let ticks: f64 = status.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    let age = uptime.split(' ').next()?.parse::<f64>().ok()? - ticks / TICKS_PER_SECOND;
    SystemTime::now().checked_sub(Duration::try_from_secs_f64(age + SLACK).ok()?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_newest_whole_line_counts_and_a_huge_map_is_read_from_its_end() {
        let root = std::env::temp_dir().join(format!("perf-map-{}", std::process::id()));
        std::fs::create_dir_all(root.join("tmp")).unwrap();
        let mut map = PerfMap::under(root.clone(), "7", root.metadata().unwrap().uid());
        let mut file = File::create(&map.path).unwrap();
        let mut names_after = |file: &mut File, text: &str| {
            file.write_all(text.as_bytes()).unwrap();
            map.update();
            [0x100, 0x118, 0x200]
                .map(|at| map.name_at(at).map(|(_, name)| name.escape_ascii().to_string()))
        };
        let names =
            |names: [&str; 3]| names.map(|name| (!name.is_empty()).then(|| name.to_owned()));
        let text = "100 20 old\nnonsense\nffffffffffffffff 9 wraps\n0x0200 0x8 void a.b(int) \r\n110 10 ne";
        assert_eq!(names_after(&mut file, text), names(["old", "old", "void a.b(int)"]));
        assert_eq!(names_after(&mut file, "w\n"), names(["", "new", "void a.b(int)"]));
        file.rewind().unwrap();
        let again = format!("110 10 new\n200 8 void a.b(int)\n100 8 again\n{:99}\n", "");
        assert_eq!(names_after(&mut file, &again), names(["again", "new", "void a.b(int)"]));
        file.seek(io::SeekFrom::Start(1 << 32)).unwrap();
        assert_eq!(
            names_after(&mut file, "\n100 8 last\n"),
            names(["last", "new", "void a.b(int)"])
        );
        std::fs::remove_dir_all(root).unwrap();
    }
}
