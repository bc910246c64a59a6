//! What the kernel says of a process's mapped files.

use std::ops::Range;

/// Part of a file in memory: a line of `/proc/PID/maps`, an entry of a core's notes, or a record of
/// perf's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping<'a> {
    pub range: Range<u64>,
    pub offset: u64,
    /// False also if that is not known.
    pub is_executable: bool,
    /// Zero if it is not known. The device is left out: under overlayfs and btrfs, `stat` gives another.
    pub inode: u64,
    pub path: &'a [u8],
    /// Whether the file is no longer at its path.
    pub is_deleted: bool,
}

impl<'a> Mapping<'a> {
    /// `path` is as the kernel gives it.
    pub fn new(range: Range<u64>, offset: u64, path: &'a [u8]) -> Self {
        let undeleted = without_deleted(path);
        let (path, is_deleted) = (undeleted.unwrap_or(path), undeleted.is_some());
        Self { range, offset, is_executable: false, inode: 0, path, is_deleted }
    }

    /// Reads `START-END PERMISSIONS OFFSET DEVICE INODE   PATH`. The path may be empty.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let number = |digits: &[u8], radix: u32| {
            u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
        };
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut ends = fields.next()?.split(|&byte| byte == b'-');
        let range = number(ends.next()?, 16)?..number(ends.next()?, 16)?;
        let is_executable = fields.next()?.contains(&b'x');
        let (offset, inode) = (number(fields.next()?, 16)?, number(fields.nth(1)?, 10)?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self { is_executable, inode, ..Self::new(range, offset, path) })
    }
}

/// The path that a file had, if the kernel's `path` says that it has lost it.
pub(crate) fn without_deleted(path: &[u8]) -> Option<&[u8]> {
    path.strip_suffix(b" (deleted)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_each_field() {
        let line = b"7f00a000-7f00c000 r-xp 00026000 fe:01 1234     /opt/my app/lib.so (deleted)";
        let expected = Mapping {
            range: 0x7f00_a000..0x7f00_c000,
            offset: 0x26000,
            is_executable: true,
            inode: 1234,
            path: b"/opt/my app/lib.so",
            is_deleted: true,
        };
        assert_eq!(Mapping::parse(line), Some(expected));
    }

    #[test]
    fn anonymous_memory_has_no_path_and_half_a_line_is_nothing() {
        for line in ["1000-2000 rw-p 00000000 00:00 0", "1000-2000 rw-p 00000000 00:00 0 "] {
            assert_eq!(Mapping::parse(line.as_bytes()), Some(Mapping::new(0x1000..0x2000, 0, b"")));
        }
        for line in ["", "1000-2000 rw-p 0", "1000 rw-p 0 00:00 0", "x-y rw-p 0 00:00 0"] {
            assert_eq!(Mapping::parse(line.as_bytes()), None, "{line}");
        }
    }
}
