//! Perf events, and the descriptors for them.
//!
//! The thread that watches the others has a table of descriptors of its own. The program can then
//! neither close ours nor get their numbers, and its children inherit none.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{
    self as perf, perf_event_attr, perf_event_header, perf_event_mmap_page,
};

use crate::signals::{self, Mask, check};
use crate::sys;

/// Ends a [`Notices::wait`]. It is blocked on that thread, and harmless on any other.
pub(super) const WAKE_SIGNAL: c_int = libc::SIGWINCH;

/// # Safety
///
/// `status` must be an error, or a descriptor that nothing else owns.
unsafe fn adopt(status: impl Into<i64>) -> io::Result<File> {
    // SAFETY: The caller vouches for it.
    check(status).map(|descriptor| unsafe { File::from_raw_fd(descriptor as RawFd) })
}

/// Gives the calling thread an empty table of descriptors, for good.
pub(super) fn leave_programs_descriptors() -> io::Result<()> {
    // SAFETY: Only this thread's new copies are closed, and it owns none of them.
    unsafe {
        // From Linux 5.9.
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 {
            return Ok(());
        }
        let mut open = Vec::new();
        sys::threads::list(c"/proc/thread-self/fd", |_| ()).map_err(io::Error::other)?;
        check(libc::unshare(libc::CLONE_FILES))?;
        // A full table leaves no number for the listing.
        libc::close(0);
        let listed =
            sys::threads::list(c"/proc/thread-self/fd", |descriptor| open.push(descriptor));
        open.into_iter().for_each(|descriptor| _ = libc::close(descriptor as RawFd));
        listed.map_err(io::Error::other)
    }
}

/// A software event on one thread. One that counted in the kernel would need privileges, and its
/// signals would break `poll` with EINTR.
fn open(thread: u32, config: u32, set: impl FnOnce(&mut perf_event_attr)) -> io::Result<File> {
    let mut attributes = perf_event_attr::default();
    (attributes.type_, attributes.config) = (perf::PERF_TYPE_SOFTWARE, config.into());
    attributes.size = size_of::<perf_event_attr>() as u32;
    attributes.set_exclude_kernel(1);
    set(&mut attributes);
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: The kernel uses only the attributes, and returns a new descriptor.
    unsafe {
        adopt(perf_event_open_sys::perf_event_open(&mut attributes, thread as i32, -1, -1, flags))
    }
}

/// Signals a thread for each period of its user time. Its signals carry its descriptor.
pub(super) struct ClockEvent(File);

impl ClockEvent {
    /// It sends no signal yet. `_notices` shows that the descriptor will be private.
    pub fn open(_notices: &Notices, thread: u32, period: Duration) -> io::Result<Self> {
        let set =
            |attributes: &mut perf_event_attr| attributes.sample_period = period.as_nanos() as u64;
        open(thread, perf::PERF_COUNT_SW_TASK_CLOCK, set).map(Self)
    }

    pub fn descriptor(&self) -> usize {
        self.0.as_raw_fd() as usize
    }

    pub fn send_to(&self, thread: u32, signal: c_int) -> io::Result<()> {
        const F_SETOWN_EX: c_int = 15;
        const F_OWNER_TID: c_int = 0;
        /// `struct f_owner_ex`
        #[repr(C)]
        struct Owner {
            kind: c_int,
            thread: u32,
        }
        signals::io_signal(self.0.as_raw_fd(), Some(signal))?;
        // SAFETY: The descriptor is ours, and the kernel only reads the owner.
        unsafe {
            check(libc::fcntl(
                self.0.as_raw_fd(),
                F_SETOWN_EX,
                &Owner { kind: F_OWNER_TID, thread },
            ))?;
            check(libc::fcntl(self.0.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }

    /// The thread's CPU time since this was opened, even after its end, in nanoseconds.
    pub fn count(&self) -> Option<u64> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count).ok().map(|()| u64::from_le_bytes(count))
    }
}

/// Says at once when a watched thread starts another, or ends.
pub(super) struct Notices {
    epoll: File,
    _wake: File,
}

/// Where the kernel writes the notices of one thread.
pub(super) struct Ring(MmapRaw);

pub(super) enum Notice {
    Started(u32),
    Ended,
}

impl Notices {
    /// For a thread that has left the program's table of descriptors.
    pub fn new() -> io::Result<Self> {
        let mask = Mask::of(&[WAKE_SIGNAL]);
        // SAFETY: The kernel only reads the mask, and both descriptors are new.
        let (epoll, wake) = unsafe {
            let wake =
                libc::syscall(libc::SYS_signalfd4, -1, &mask, size_of::<Mask>(), libc::SFD_CLOEXEC);
            (adopt(libc::epoll_create1(libc::EPOLL_CLOEXEC))?, adopt(wake)?)
        };
        // It is never read, which would take the program's signals.
        Self::add(&epoll, &wake, 0)?;
        Ok(Self { epoll, _wake: wake })
    }

    fn add(epoll: &File, file: &File, thread: u32) -> io::Result<()> {
        let mut event = libc::epoll_event {
            events: (libc::EPOLLIN | libc::EPOLLET) as u32,
            u64: thread.into(),
        };
        // SAFETY: The kernel only reads the event.
        check(unsafe {
            libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, file.as_raw_fd(), &mut event)
        })
        .map(drop)
    }

    /// The ring keeps its event alive, so this needs no descriptor.
    pub fn watch(&self, thread: u32) -> io::Result<Ring> {
        let event = open(thread, perf::PERF_COUNT_SW_DUMMY, |attributes| {
            attributes.set_task(1);
            attributes.set_watermark(1);
            attributes.wakeup_watermark = 1;
        })?;
        let ring = MmapOptions::new().len(2 * page_size()).map_raw(&event)?;
        Self::add(&self.epoll, &event, thread).map(|()| Ring(ring))
    }

    /// The threads whose rings have news, after at most `limit`.
    pub fn wait(&self, limit: Duration) -> Vec<u32> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        let limit = limit.as_micros().div_ceil(1000).min(1000) as c_int;
        // SAFETY: The kernel writes within the array.
        let count = unsafe {
            libc::epoll_wait(
                self.epoll.as_raw_fd(),
                events.as_mut_ptr(),
                events.len() as c_int,
                limit,
            )
        };
        events[..count.max(0) as usize].iter().map(|event| event.u64 as u32).collect()
    }
}

fn page_size() -> usize {
    sys::auxiliary_value(libc::AT_PAGESZ) as usize
}

impl Ring {
    pub fn take(&mut self) -> Vec<Notice> {
        /// The start of `PERF_RECORD_FORK` and of `PERF_RECORD_EXIT`.
        #[repr(C)]
        struct TaskRecord {
            header: perf_event_header,
            process: u32,
            _parent_process: u32,
            thread: u32,
            _parent_thread: u32,
        }
        // SAFETY: Callers pass aligned offsets inside the mapping.
        let word =
            |offset: usize| unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) };
        let head = word(std::mem::offset_of!(perf_event_mmap_page, data_head)).load(Acquire);
        let tail = word(std::mem::offset_of!(perf_event_mmap_page, data_tail));
        let (mut position, mut notices, size) = (tail.load(Relaxed), Vec::new(), self.0.len() / 2);
        while position < head {
            let words: [u64; 3] = std::array::from_fn(|index| {
                word(size + (position as usize + 8 * index) % size).load(Relaxed)
            });
            // SAFETY: It is nothing but numbers.
            let record = unsafe { std::mem::transmute::<[u64; 3], TaskRecord>(words) };
            match record.header.type_ {
                perf::PERF_RECORD_FORK if record.process == std::process::id() => {
                    notices.push(Notice::Started(record.thread))
                }
                perf::PERF_RECORD_EXIT => notices.push(Notice::Ended),
                _ => {}
            }
            position += u64::from(record.header.size.max(8));
        }
        tail.store(head, Release);
        notices
    }
}
