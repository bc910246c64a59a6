//! Files, for a process that may have no descriptor left and nobody who reads its output.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Error;
use crate::signals::{self, check, timespec};
use crate::sys::File;

/// What a descriptor leads to.
#[derive(Clone, Copy)]
struct Status {
    /// Its device and inode.
    file: u64,
    kind: libc::mode_t,
    size: i64,
    flags: i32,
}

impl Status {
    fn of(descriptor: RawFd) -> Option<Self> {
        // SAFETY: Zeros are a valid `stat`, and the calls write only to that.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            check(libc::fstat(descriptor, &mut status)).ok()?;
            Some(Self {
                file: status.st_ino ^ status.st_dev.rotate_left(32),
                kind: status.st_mode & libc::S_IFMT,
                size: status.st_size,
                flags: libc::fcntl(descriptor, libc::F_GETFL),
            })
        }
    }

    fn is_same_file(self, descriptor: RawFd) -> bool {
        Self::of(descriptor).is_some_and(|other| other.file == self.file)
    }
}

/// The descriptor to which reports go. Programs close all of theirs, and get the same numbers for
/// other files, so it is checked before each write.
pub(super) struct KeptFile {
    number: RawFd,
    /// With the signal that it raises for I/O.
    identity: OnceLock<Option<(Status, i64)>>,
}

impl KeptFile {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self { number: descriptor.into_raw_fd(), identity: OnceLock::new() }
    }

    /// A new file can get the inode of a deleted one, so this marks the open file itself. Naming
    /// the signal that is the default anyway changes nothing else.
    pub fn mark(&self) {
        let descriptor = self.number;
        if matches!(signals::io_signal(descriptor, None), Ok(0)) {
            let _ = signals::io_signal(descriptor, Some(libc::SIGIO));
        }
        let _ = self
            .identity
            .set(Status::of(descriptor).zip(signals::io_signal(descriptor, None).ok()));
    }

    /// `None` if the program has closed it.
    pub fn descriptor(&self) -> Option<RawFd> {
        let (descriptor, (status, mark)) = (self.number, (*self.identity.get()?)?);
        (status.is_same_file(descriptor) && signals::io_signal(descriptor, None).ok() == Some(mark))
            .then_some(descriptor)
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        if self.identity.get().is_none() || self.descriptor().is_some() {
            // SAFETY: It is still the descriptor that we were given.
            unsafe { libc::close(self.number) };
        }
    }
}

/// For a thread of ours that has a table of descriptors of its own, and is about to die: gives it
/// the program's standard streams and the report's `file`, under their numbers.
pub(super) fn import_programs(file: Option<&KeptFile>) {
    /// Those that [`standard_error`] looks at.
    const LOW_NUMBERS: RawFd = 64;
    let wanted = (0..3).chain(file.map(|file| file.number));
    // SAFETY: No memory is involved, and the thread has no more use for its own descriptors.
    unsafe {
        (0..LOW_NUMBERS).for_each(|number| _ = libc::close(number));
        for number in wanted {
            let process = libc::syscall(libc::SYS_pidfd_open, std::process::id(), 0) as RawFd;
            let copy = libc::syscall(libc::SYS_pidfd_getfd, process, number, 0) as RawFd;
            libc::close(process);
            if copy != number {
                libc::dup2(copy, number);
                libc::close(copy);
            }
        }
    }
}

/// Standard input and standard error, when the handler was installed.
static STREAMS: OnceLock<[Option<Status>; 2]> = OnceLock::new();
/// A descriptor that is kept only to be given up, and its file.
static RESERVE: AtomicI32 = AtomicI32::new(-1);
static RESERVE_FILE: AtomicU64 = AtomicU64::new(0);

pub(super) fn prepare() {
    STREAMS.get_or_init(|| [libc::STDIN_FILENO, libc::STDERR_FILENO].map(Status::of));
    reserve();
}

/// Descriptor 2, unless it has been closed and a file with some other purpose has got its number.
///
/// Nothing records whether a file came there by `dup2` or by `open`, so this goes by its looks.
pub(super) fn standard_error() -> Option<RawFd> {
    const ERRORS: RawFd = libc::STDERR_FILENO;
    let (now, [old_input, old]) = (Status::of(ERRORS)?, STREAMS.get().copied().unwrap_or_default());
    let mode = |status: Status| (status.file, status.flags & libc::O_ACCMODE);
    if old.map(mode) == Some(mode(now)) || now.kind == libc::S_IFCHR {
        return Some(ERRORS);
    }
    // SAFETY: These only ask.
    let (offset, closes_on_exec) = unsafe {
        (libc::lseek(ERRORS, 0, libc::SEEK_CUR), libc::fcntl(ERRORS, libc::F_GETFD) != 0)
    };
    let appends = now.flags & libc::O_APPEND != 0;
    // `dup2` clears that flag.
    if closes_on_exec || (now.kind == libc::S_IFREG && !appends && offset < now.size) {
        return None;
    }
    let is_duplicate = (0..64).any(|other| other != ERRORS && now.is_same_file(other));
    // `open` fills the lowest numbers first.
    let has_lost_input = Status::of(libc::STDIN_FILENO).is_some_and(|input| {
        input.kind != libc::S_IFCHR && old_input.is_some_and(|old| old.file != input.file)
    });
    let is_like_a_log = appends || now.flags & libc::O_ACCMODE == libc::O_WRONLY;
    let is_like_a_journal = now.kind == libc::S_IFSOCK && reserved().is_some();
    let is_meant = is_duplicate || (!has_lost_input && (is_like_a_log || is_like_a_journal));
    is_meant.then_some(ERRORS)
}

fn reserve() {
    // A high number leaves the program those that it would have got. Any higher than this
    // would make the kernel enlarge its table, and be of no use under a limit that is set later.
    let lowest = signals::descriptor_limits().rlim_cur.clamp(4, 64) - 1;
    // SAFETY: The kernel only reads the name, and the descriptor is new.
    let number = unsafe {
        let created =
            libc::syscall(libc::SYS_memfd_create, c"crash reserve".as_ptr(), libc::MFD_CLOEXEC);
        let Ok(file) = check(created).map(|file| OwnedFd::from_raw_fd(file as RawFd)) else {
            return;
        };
        match libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) {
            // In the place of a closed standard stream, it would soak up that stream's output.
            -1 if file.as_raw_fd() > 2 => file.into_raw_fd(),
            number => number,
        }
    };
    if let Some(status) = Status::of(number) {
        RESERVE_FILE.store(status.file, Relaxed);
        RESERVE.store(number, Relaxed);
    }
}

/// `None` if the program has closed it.
fn reserved() -> Option<RawFd> {
    let number = RESERVE.load(Relaxed);
    (Status::of(number)?.file == RESERVE_FILE.load(Relaxed)).then_some(number)
}

pub(super) fn above_standard_streams(file: OwnedFd) -> io::Result<OwnedFd> {
    if file.as_raw_fd() > 2 { Ok(file) } else { file.try_clone() }
}

/// Names and the list of threads each need a descriptor for a moment.
pub(super) fn with_one_free(body: impl FnOnce()) {
    if !matches!(File::open(c"/"), Err(Error::System(libc::EMFILE))) {
        return body();
    }
    let (limits, reserved) = (signals::descriptor_limits(), reserved());
    // SAFETY: The kernel only reads the limits, and the descriptor is still the one that we opened.
    unsafe {
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limits.rlim_max, ..limits });
        if let Some(number) = reserved {
            libc::close(number);
        }
        body();
        libc::setrlimit(libc::RLIMIT_NOFILE, &limits);
    }
    if reserved.is_some() {
        reserve();
    }
}

pub(super) fn read(descriptor: RawFd, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: The kernel writes within the buffer.
    check(unsafe { libc::syscall(libc::SYS_read, descriptor, buffer.as_mut_ptr(), buffer.len()) })
        .map(|len| len as usize)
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
