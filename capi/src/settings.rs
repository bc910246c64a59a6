//! What the crash handler and the profiler share: structs that can grow, and errors with a cause.

use std::ffi::{c_char, c_int};
use std::{fmt, io, ptr, slice};

/// A struct of `unwind-cursor.h` that begins with its own size.
///
/// # Safety
///
/// It must begin with a `usize`, have no padding, and be valid when all zero.
pub unsafe trait Growable: Sized {
    /// The size that it was first released with. No client's is smaller.
    const FIRST_SIZE: usize;
}

/// No struct will grow beyond this, so a larger size is a field that was never set.
const MAX_SIZE: usize = 4096;

fn check_size<T: Growable>(size: usize) -> Result<(), Failure> {
    if (T::FIRST_SIZE..=MAX_SIZE).contains(&size) {
        Ok(())
    } else {
        Err(Failure::invalid(format_args!("`size` is {size}: set it to the size of the struct")))
    }
}

/// Copies a client's settings, which may be older or newer than ours. What they lack is zero.
///
/// # Safety
///
/// `theirs` must be null, or point to a struct of some release with no larger a `size` than it has.
pub unsafe fn read<T: Growable>(theirs: *const T) -> Result<T, Failure> {
    // SAFETY: `Growable` promises that zeros are valid.
    let mut ours: T = unsafe { std::mem::zeroed() };
    if theirs.is_null() {
        return Ok(ours);
    }
    // SAFETY: It is asked only for the first release's size, or for the one that the caller vouches for.
    let bytes = |len| unsafe { slice::from_raw_parts(theirs.cast::<u8>(), len) };
    let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    // SAFETY: Every release begins with the size.
    let size = unsafe { theirs.cast::<usize>().read() };
    if size == 0 && is_zero(bytes(T::FIRST_SIZE)) {
        return Ok(ours);
    }
    check_size::<T>(size)?;
    let (known, unknown) = bytes(size).split_at(size.min(size_of::<T>()));
    if !is_zero(unknown) {
        return Err(Failure::new(libc::E2BIG, "a setting is newer than this library"));
    }
    // SAFETY: `known` is no longer than `ours`, and holds whole fields of the same types.
    unsafe { ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut ours).cast(), known.len()) };
    Ok(ours)
}

/// Fills a client's struct but for its size. Fields that are newer than ours become zero.
///
/// # Safety
///
/// `theirs` must point to a struct of some release with no larger a `size` than it has.
pub unsafe fn write<T: Growable>(theirs: *mut T, ours: &T) -> Result<(), Failure> {
    // SAFETY: Every release begins with the size, and nothing beyond that size is written.
    unsafe {
        let size = theirs.cast::<usize>().read();
        check_size::<T>(size)?;
        theirs.cast::<u8>().write_bytes(0, size);
        theirs.cast::<u8>().copy_from(ptr::from_ref(ours).cast(), size.min(size_of::<T>()));
        theirs.cast::<usize>().write(size);
    }
    Ok(())
}

/// The items of a C array, up to the one that equals `end`. A null array is empty.
///
/// # Safety
///
/// `array` must be null, or have such an item.
pub unsafe fn list<T: Copy + PartialEq>(array: *const T, end: T) -> Vec<T> {
    if array.is_null() {
        return Vec::new();
    }
    // SAFETY: Reading stops at the end, for which the caller vouches.
    (0..).map(|index| unsafe { array.add(index).read() }).take_while(|&item| item != end).collect()
}

/// `unwind_cursor_error`.
#[repr(C)]
pub struct ErrorOut {
    message: [c_char; 256],
}

/// Why a call failed.
pub struct Failure {
    errno: c_int,
    message: String,
}

impl Failure {
    pub fn new(errno: c_int, message: impl fmt::Display) -> Self {
        Self { errno, message: message.to_string() }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(libc::EINVAL, message)
    }

    pub fn system(attempt: impl fmt::Display, error: &io::Error) -> Self {
        Self::new(errno_of(error), format_args!("cannot {attempt}: {error}"))
    }
}

pub fn errno_of(error: &io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// Runs the body of a C function that returns zero or an errno value, and explains it in `error`.
///
/// # Safety
///
/// `error` must be null or writable.
pub unsafe fn status(error: *mut ErrorOut, body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    let outcome = crate::cancellation::postponed(body);
    let Failure { errno, message } = outcome.err().unwrap_or_else(|| Failure::new(0, ""));
    if !error.is_null() {
        let mut out = ErrorOut { message: [0; 256] };
        let last = out.message.len() - 1;
        for (place, byte) in out.message[..last].iter_mut().zip(message.bytes()) {
            *place = byte as c_char;
        }
        // SAFETY: The caller vouches for it.
        unsafe { error.write(out) };
    }
    errno
}
