//! System calls, made directly so that errno stays as it was and no thread is cancelled.

use std::ffi::CStr;
use std::ptr::NonNull;

use crate::arch::machine::syscall;
use crate::error::Error;

/// The smallest page size. Where pages are larger, a probe just vouches for less than it could.
pub(super) const PAGE: u64 = 4096;

fn check(result: i64) -> Result<u64, Error> {
    if (-4095..0).contains(&result) {
        Err(Error::System(-result as i32))
    } else {
        Ok(result as u64)
    }
}

/// Whether the page that holds `address` can be read.
///
/// The kernel reads the new signal mask before it checks `how`, so with a bad `how` this changes
/// nothing and tells EINVAL from EFAULT. Unlike a pipe it needs no descriptor, and unlike
/// `process_vm_readv` it is allowed in sandboxes and works under qemu.
pub(crate) fn is_readable(address: u64) -> bool {
    // A null mask is not read at all.
    // SAFETY: The call fails either way, and writes nothing.
    address >= PAGE
        && unsafe { syscall(libc::SYS_rt_sigprocmask, [u64::MAX, address & !7, 0, 8, 0, 0]) }
            == -i64::from(libc::EINVAL)
}

/// An entry of the auxiliary vector, or zero.
pub(crate) fn auxiliary_value(key: libc::c_ulong) -> u64 {
    // SAFETY: getauxval only scans an array, and errno is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let value = libc::getauxval(key);
        *libc::__errno_location() = errno;
        value
    }
}

/// An address that no other live thread has: that of the C library's record of this one.
#[inline]
pub(super) fn thread_descriptor() -> u64 {
    // SAFETY: This only reads the thread pointer.
    unsafe { libc::pthread_self() as u64 }
}

/// The length of the link's target, which is cut off if it fills `buffer`.
pub(super) fn read_link(path: &CStr, buffer: &mut [u8]) -> Result<usize, Error> {
    let arguments = [
        libc::AT_FDCWD as u64,
        path.as_ptr() as u64,
        buffer.as_mut_ptr() as u64,
        buffer.len() as u64,
        0,
        0,
    ];
    // SAFETY: The kernel reads a C string, and writes within the buffer.
    check(unsafe { syscall(libc::SYS_readlinkat, arguments) }).map(|len| len as usize)
}

/// Zeroed memory from the kernel.
pub(super) struct Pages {
    start: NonNull<u64>,
    words: usize,
}

// SAFETY: This owns its memory, as a `Box<[u64]>` does.
unsafe impl Send for Pages {}
// SAFETY: Likewise.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn with_words(words: usize) -> Result<Self, Error> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let arguments = [
            0,
            words.max(1).saturating_mul(8) as u64,
            protection as u64,
            flags as u64,
            u64::MAX,
            0,
        ];
        // SAFETY: A new mapping, at an address of the kernel's choice, disturbs nothing.
        let start = check(unsafe { syscall(libc::SYS_mmap, arguments) })?;
        Ok(Self {
            start: NonNull::new(start as *mut u64).ok_or(Error::System(libc::ENOMEM))?,
            words,
        })
    }

    pub fn with_bytes(bytes: usize) -> Result<Self, Error> {
        Self::with_words(bytes.div_ceil(8))
    }

    pub fn words(&self) -> &[u64] {
        // SAFETY: The mapping is this long, initialised, and ours until `drop`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    pub fn words_mut(&mut self) -> &mut [u64] {
        // SAFETY: As in `words`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.words) }
    }

    pub fn bytes(&self) -> &[u8] {
        object::bytes_of_slice(self.words())
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        object::bytes_of_slice_mut(self.words_mut())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and no borrow of it is left.
        unsafe {
            syscall(
                libc::SYS_munmap,
                [self.start.as_ptr() as u64, self.words.max(1) as u64 * 8, 0, 0, 0, 0],
            )
        };
    }
}

/// A file open for reading. It is read, not mapped: a mapping faults once its file is truncated.
pub(super) struct File(u64);

impl File {
    pub fn open(path: &CStr) -> Result<Self, Error> {
        // Whatever has taken the file's place, opening it must not block.
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: The kernel only reads the C string.
        check(unsafe {
            syscall(
                libc::SYS_openat,
                [libc::AT_FDCWD as u64, path.as_ptr() as u64, flags as u64, 0, 0, 0],
            )
        })
        .map(Self)
    }

    /// Fills `buffer`. A file that ends too soon gives ENODATA.
    pub fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), Error> {
        while !buffer.is_empty() {
            // SAFETY: The kernel writes within the buffer.
            match check(unsafe {
                syscall(
                    libc::SYS_pread64,
                    [self.0, buffer.as_mut_ptr() as u64, buffer.len() as u64, offset, 0, 0],
                )
            }) {
                Ok(0) => return Err(Error::System(libc::ENODATA)),
                Ok(count) => (offset, buffer) = (offset + count, &mut buffer[count as usize..]),
                Err(Error::System(libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A copy of `len` bytes. A length that the file does not have costs no memory.
    pub fn copy(&self, offset: u64, len: u64) -> Result<Pages, Error> {
        if let Some(last) = len.checked_sub(1) {
            self.read_at(offset.saturating_add(last), &mut [0])?;
        }
        let mut pages = Pages::with_bytes(len as usize)?;
        self.read_at(offset, &mut pages.bytes_mut()[..len as usize])?;
        Ok(pages)
    }
}

impl From<File> for std::fs::File {
    fn from(file: File) -> Self {
        let descriptor = std::mem::ManuallyDrop::new(file).0 as std::os::fd::RawFd;
        // SAFETY: The descriptor is open, and its old owner will not close it.
        unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: The descriptor is ours.
        unsafe { syscall(libc::SYS_close, [self.0, 0, 0, 0, 0, 0]) };
    }
}
