//! The threads of a process, from `/proc`.
#![allow(dead_code, reason = "each feature uses only some")]

use std::ffi::CStr;
use std::fmt::Write;

use arrayvec::ArrayString;

use super::check;
use super::file::File;
use crate::arch::machine::syscall;
use crate::error::Error;

/// Gives `visit` each number in a directory, such as `task`. `opendir` would allocate.
pub(crate) fn list(directory: &CStr, mut visit: impl FnMut(u32)) -> Result<(), Error> {
    const LENGTH: usize = std::mem::offset_of!(libc::dirent64, d_reclen);
    const NAME: usize = std::mem::offset_of!(libc::dirent64, d_name);
    let (directory, mut buffer) = (File::open(directory)?, [0u8; 8192]);
    loop {
        let arguments = [directory.0, buffer.as_mut_ptr() as u64, buffer.len() as u64, 0, 0, 0];
        // SAFETY: The kernel writes within the buffer.
        let len = check(unsafe { syscall(libc::SYS_getdents64, arguments) })?;
        let mut entries = &buffer[..len as usize];
        if entries.is_empty() {
            return Ok(());
        }
        while entries.len() > NAME {
            let name = CStr::from_bytes_until_nul(&entries[NAME..]).unwrap_or_default();
            if let Ok(id) = name.to_str().unwrap_or_default().parse() {
                visit(id);
            }
            entries = &entries[u16::from_le_bytes([entries[LENGTH], entries[LENGTH + 1]]).into()..];
        }
    }
}

/// A thread of this process.
#[derive(Clone, Copy)]
pub(crate) struct OwnThread {
    /// As from `gettid`.
    pub id: u32,
    /// Its name under `/proc`, which differs where that belongs to an outer PID namespace.
    id_in_proc: u32,
}

impl OwnThread {
    pub fn list(mut visit: impl FnMut(Self)) -> Result<(), Error> {
        let (mut link, mut expected) = ([0; 32], ArrayString::<32>::new());
        let _ = write!(expected, "{}/task/{}", std::process::id(), super::thread_id());
        let is_outer = super::read_link(c"/proc/thread-self", &mut link)
            .is_ok_and(|len| &link[..len] != expected.as_bytes());
        list(c"/proc/self/task", |id_in_proc| {
            let thread = Self { id: id_in_proc, id_in_proc };
            if !is_outer {
                visit(thread);
            } else if let Some(id) = thread.innermost_id() {
                visit(Self { id, id_in_proc });
            }
        })
    }

    fn innermost_id(self) -> Option<u32> {
        let mut buffer = super::Scratch::new().ok()?;
        let mut lines = self.read("status", &mut buffer).split(|&byte| byte == b'\n');
        let ids = lines.find_map(|line| line.strip_prefix(b"NSpid:"))?;
        str::from_utf8(ids).ok()?.split_whitespace().next_back()?.parse().ok()
    }

    /// A main thread that has ended stays listed, and takes signals that it never handles.
    pub fn is_zombie(self) -> bool {
        let mut buffer = [0; 128];
        let after_name = self.read("stat", &mut buffer).rsplit(|&byte| byte == b')').next();
        after_name.is_some_and(|fields| fields.starts_with(b" Z"))
    }

    /// The start of one of its files. It is empty if that cannot be read.
    pub fn read<'a>(self, name: &str, buffer: &'a mut [u8]) -> &'a [u8] {
        let mut path = ArrayString::<48>::new();
        let _ = write!(path, "/proc/self/task/{}/{name}\0", self.id_in_proc);
        let path = CStr::from_bytes_until_nul(path.as_bytes()).unwrap_or_default();
        let len = File::open(path).and_then(|file| file.read(buffer)).unwrap_or(0);
        &buffer[..len]
    }
}
