//! Files, without the heap.

use std::ffi::CStr;
use std::os::fd::{FromRawFd, RawFd};

use super::check;
use crate::arch::machine::syscall;
use crate::error::Error;

const HERE: u64 = libc::AT_FDCWD as u64;

/// Whether another attempt may go better: the process was out of descriptors or memory.
pub(crate) fn is_shortage(error: Error) -> bool {
    use libc::{EAGAIN, EINTR, EMFILE, ENFILE, ENOMEM};
    matches!(error, Error::System(EMFILE | ENFILE | ENOMEM | EAGAIN | EINTR))
}

/// The length of the link's target, which is cut off if it fills `buffer`.
pub(crate) fn read_link(path: &CStr, buffer: &mut [u8]) -> Result<usize, Error> {
    let arguments =
        [HERE, path.as_ptr() as u64, buffer.as_mut_ptr() as u64, buffer.len() as u64, 0, 0];
    // SAFETY: The kernel reads a C string, and writes within the buffer.
    check(unsafe { syscall(libc::SYS_readlinkat, arguments) }).map(|len| len as usize)
}

/// Tells a file from all others, and from itself once it has been written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileStamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds.
    modified: i64,
}

impl FileStamp {
    /// Of the file at `path`.
    pub fn at(path: &CStr) -> Result<Self, Error> {
        Self::from_status(HERE, path, 0)
    }

    /// Of an open file.
    pub fn of(descriptor: RawFd) -> Result<Self, Error> {
        Self::from_status(descriptor as u64, c"", libc::AT_EMPTY_PATH)
    }

    #[inline(never)]
    fn from_status(directory: u64, path: &CStr, flags: i32) -> Result<Self, Error> {
        // SAFETY: Zeros are a valid `stat`, which has the kernel's layout on both architectures.
        // The kernel writes only to that.
        let status = unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            let arguments =
                [directory, path.as_ptr() as u64, &raw mut status as u64, flags as u64, 0, 0];
            check(syscall(libc::SYS_newfstatat, arguments))?;
            status
        };
        Ok(Self {
            device: status.st_dev,
            inode: status.st_ino,
            size: status.st_size as u64,
            modified: status
                .st_mtime
                .wrapping_mul(1_000_000_000)
                .wrapping_add(status.st_mtime_nsec),
        })
    }
}

/// A file open for reading. It is read, not mapped: a mapping faults once its file is truncated.
pub(crate) struct File(pub(super) u64);

impl File {
    pub fn open(path: &CStr) -> Result<Self, Error> {
        // Whatever has taken the file's place, opening it must not block.
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        let arguments = [HERE, path.as_ptr() as u64, flags as u64, 0, 0, 0];
        // SAFETY: The kernel only reads the C string.
        check(unsafe { syscall(libc::SYS_openat, arguments) }).map(Self)
    }

    pub fn stamp(&self) -> Result<FileStamp, Error> {
        FileStamp::of(self.0 as RawFd)
    }

    /// Reads on from where the last call stopped, and returns how much. Zero is the end.
    pub fn read(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let arguments = [self.0, buffer.as_mut_ptr() as u64, buffer.len() as u64, 0, 0, 0];
        // SAFETY: The kernel writes within the buffer.
        check(unsafe { syscall(libc::SYS_read, arguments) }).map(|len| len as usize)
    }

    /// Fills `buffer`. A file that ends too soon gives ENODATA.
    pub fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), Error> {
        while !buffer.is_empty() {
            let arguments = [self.0, buffer.as_mut_ptr() as u64, buffer.len() as u64, offset, 0, 0];
            // SAFETY: The kernel writes within the buffer.
            match check(unsafe { syscall(libc::SYS_pread64, arguments) }) {
                Ok(0) => return Err(Error::System(libc::ENODATA)),
                Ok(count) => (offset, buffer) = (offset + count, &mut buffer[count as usize..]),
                Err(Error::System(libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl From<File> for std::fs::File {
    fn from(file: File) -> Self {
        let descriptor = std::mem::ManuallyDrop::new(file).0 as RawFd;
        // SAFETY: The descriptor is open, and its old owner will not close it.
        unsafe { Self::from_raw_fd(descriptor) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: The descriptor is ours.
        unsafe { syscall(libc::SYS_close, [self.0, 0, 0, 0, 0, 0]) };
    }
}
