//! System calls, made directly so that errno stays as it was and no thread is cancelled, and
//! memory that does not come from the heap. All of it is signal-safe.

mod copy;
mod file;
mod growing_table;
mod pages;
mod scratch;
mod tags;
#[cfg(any(feature = "crash", feature = "profile", feature = "remote"))]
pub(crate) mod threads;

#[cfg(feature = "remote")]
pub(crate) use copy::copy_from_process;
pub(crate) use copy::copy_memory;
pub(crate) use file::{File, FileStamp, is_shortage, read_link};
pub(crate) use growing_table::{GrowingTable, Zeroable};
pub(crate) use pages::Pages;
pub(crate) use scratch::Scratch;
pub(crate) use tags::{has_memory_tags, ignoring_tags, is_readable_with_some_tag};

use crate::arch::machine::{is_under_valgrind, syscall};
use crate::error::Error;

/// The smallest page size. Where pages are larger, a probe just vouches for less than it could.
pub(crate) const PAGE: u64 = 4096;

fn check(result: i64) -> Result<u64, Error> {
    if (-4095..0).contains(&result) {
        Err(Error::System(-result as i32))
    } else {
        Ok(result as u64)
    }
}

/// Whether the page that holds `address` can be read. Where [`tags`] are checked, it may also say no
/// if the address lacks its memory's.
pub(crate) fn is_readable(address: u64) -> bool {
    if is_under_valgrind() { probe_by_copy(address) } else { probe_by_signal_mask(address & !7) }
}

/// Whether this `page` and the next can be read. One probe can lie in both.
pub(crate) fn are_both_readable(page: u64) -> bool {
    let Some(next) = page.checked_add(PAGE) else { return false };
    if is_under_valgrind() {
        probe_by_copy(page) && probe_by_copy(next)
    } else {
        probe_by_signal_mask(next - 4)
    }
}

/// valgrind warns of a bad `how`, and checks the bytes of a mask. It does not check what is read
/// from "another" process.
#[cold]
#[inline(never)]
fn probe_by_copy(address: u64) -> bool {
    match copy::copy_from_process(thread_id(), address, &mut [0]) {
        Err(Error::System(_)) => probe_by_signal_mask(address & !7),
        outcome => outcome.is_ok(),
    }
}

/// The kernel reads the new signal mask before it checks `how`, so with a bad `how` this changes
/// nothing and tells EINVAL from EFAULT. Unlike a pipe it needs no descriptor, and unlike
/// `process_vm_readv` it is allowed in sandboxes and works under qemu.
#[inline(always)]
fn probe_by_signal_mask(address: u64) -> bool {
    // A null mask is not read at all.
    // SAFETY: The call fails either way, and writes nothing.
    address >= PAGE
        && unsafe { syscall(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8, 0, 0]) }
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
pub(crate) fn thread_descriptor() -> u64 {
    // SAFETY: This only reads the thread pointer.
    unsafe { libc::pthread_self() as u64 }
}

/// As from `gettid`.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: No memory is involved.
    unsafe { syscall(libc::SYS_gettid, [0; 6]) as u32 }
}
