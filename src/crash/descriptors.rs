//! Files, for a process that may have no descriptor left and nobody who reads its output.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::signals::{self, check, timespec};

/// A descriptor that is kept only to be given up, and its inode: the program may close it, and get
/// the same number for a file of its own.
static RESERVE: AtomicI32 = AtomicI32::new(-1);
static RESERVE_INODE: AtomicU64 = AtomicU64::new(0);

/// Takes a new descriptor that a call has returned.
///
/// # Safety
///
/// Nothing else may own it.
unsafe fn adopt(status: impl Into<i64>) -> io::Result<OwnedFd> {
    // SAFETY: The caller vouches for it.
    check(status).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}

fn inode(descriptor: RawFd) -> Option<u64> {
    // SAFETY: Zeros are a valid `stat`, and the call writes only to that.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0)
            .then_some(status.st_ino ^ status.st_dev.rotate_left(32))
    }
}

pub(super) fn reserve() {
    // SAFETY: The kernel only reads the name, and the descriptor is new.
    let file = unsafe {
        adopt(libc::syscall(libc::SYS_memfd_create, c"crash reserve".as_ptr(), libc::MFD_CLOEXEC))
    };
    // In the place of a closed standard stream, it would soak up that stream's output.
    if let Ok(file) = file.and_then(above_standard_streams) {
        RESERVE_INODE.store(inode(file.as_raw_fd()).unwrap_or(0), Relaxed);
        RESERVE.store(file.into_raw_fd(), Relaxed);
    }
}

pub(super) fn above_standard_streams(file: OwnedFd) -> io::Result<OwnedFd> {
    if file.as_raw_fd() > 2 { Ok(file) } else { file.try_clone() }
}

/// Names and the list of threads each need a descriptor for a moment.
pub(super) fn with_one_free(body: impl FnOnce()) {
    if !open(c"/", libc::O_PATH).is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE)) {
        return body();
    }
    let (limits, reserved) = (signals::descriptor_limits(), RESERVE.swap(-1, Relaxed));
    let is_ours = inode(reserved) == Some(RESERVE_INODE.load(Relaxed));
    // SAFETY: The kernel only reads the limits, and the descriptor is still the one that we opened.
    unsafe {
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limits.rlim_max, ..limits });
        is_ours.then(|| libc::close(reserved));
        body();
        is_ours.then(reserve);
        libc::setrlimit(libc::RLIMIT_NOFILE, &limits);
    }
}

fn open(path: &CStr, flags: c_int) -> io::Result<OwnedFd> {
    // SAFETY: The kernel only reads the path, and the descriptor is new.
    unsafe {
        adopt(libc::syscall(
            libc::SYS_openat,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags | libc::O_CLOEXEC,
        ))
    }
}

pub(super) fn read(descriptor: RawFd, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: The kernel writes within the buffer.
    check(unsafe { libc::syscall(libc::SYS_read, descriptor, buffer.as_mut_ptr(), buffer.len()) })
        .map(|len| len as usize)
}

pub(super) fn read_start(path: &CStr, buffer: &mut [u8]) -> io::Result<usize> {
    read(open(path, libc::O_RDONLY)?.as_raw_fd(), buffer)
}

/// Waits until one of `events` is possible, or for `limit`.
pub(super) fn wait_for(descriptor: RawFd, events: libc::c_short, limit: Duration) {
    let (mut watched, mut limit) =
        (libc::pollfd { fd: descriptor, events, revents: 0 }, timespec(limit));
    // SAFETY: The kernel touches only these two.
    unsafe {
        libc::syscall(libc::SYS_ppoll, &raw mut watched, 1usize, &raw mut limit, 0usize, 0usize)
    };
}

/// The signal that comes with a failed write must be blocked. It is discarded, since it would end
/// the process in the wrong way.
pub(super) fn write(descriptor: RawFd, bytes: &[u8]) -> io::Result<usize> {
    // SAFETY: The kernel only reads the bytes.
    let written =
        check(unsafe { libc::syscall(libc::SYS_write, descriptor, bytes.as_ptr(), bytes.len()) });
    let signal = match written.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::EPIPE)) => libc::SIGPIPE,
        Err(Some(libc::EFBIG)) => libc::SIGXFSZ,
        _ => return written.map(|len| len as usize),
    };
    let (set, at_once) = (1u64 << (signal - 1), timespec(Duration::ZERO));
    // SAFETY: The kernel only reads the set and the time.
    unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &set, 0usize, &at_once, size_of_val(&set)) };
    written.map(|len| len as usize)
}
