//! libunwind's types and error codes. Where 1.8 has enlarged a type, this has only the part that
//! 1.6 has too.

use std::ffi::{CStr, c_char, c_int, c_void};

use unwind_cursor::{Error, ProcInfo};

/// `Err` is a negated code, which may be an accessor's own.
pub type Status<T = ()> = Result<T, c_int>;

pub const EUNSPEC: c_int = -1;
pub const ENOMEM: c_int = -2;
pub const EBADREG: c_int = -3;
pub const EREADONLYREG: c_int = -4;
pub const ESTOPUNWIND: c_int = -5;
pub const EBADFRAME: c_int = -7;
pub const EINVAL: c_int = -8;
pub const EBADVERSION: c_int = -9;
pub const ENOINFO: c_int = -10;

pub fn code_of(error: Error) -> c_int {
    match error {
        Error::UnreadableMemory(_) | Error::EndOfCopy(_) => EINVAL,
        Error::NoUnwindInfo(_) | Error::NoModule(_) | Error::NoName(_) => ENOINFO,
        Error::BadUnwindInfo(_) => EBADVERSION,
        Error::NullReturnAddress | Error::NoProgress | Error::JumpInProgress => EBADFRAME,
        Error::UnknownRegister(_) | Error::ForeignRegister(_) => EBADREG,
        Error::NotWritable(_) => EREADONLYREG,
        Error::BufferTooSmall(_) => ENOMEM,
        _ => EUNSPEC,
    }
}

/// Runs `body`, which can use `?`, and returns zero or its error code to C.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Status) -> c_int {
    match body() {
        Ok(()) => 0,
        Err(code) => code,
    }
}

/// Turns an accessor's result into a `Status`. Some accessors fail with a positive number.
pub fn check(code: c_int) -> Status {
    match code {
        0 => Ok(()),
        ..0 => Err(code),
        _ => Err(EUNSPEC),
    }
}

#[unsafe(export_name = common!("strerror"))]
extern "C" fn strerror(code: c_int) -> *const c_char {
    const MESSAGES: [&CStr; 11] = [
        c"no error",
        c"the cause is not known",
        c"not enough memory, or too small a buffer",
        c"no such register, or its value is not known",
        c"the register cannot be written",
        c"an accessor has ended the walk",
        c"the instruction pointer is not valid",
        c"the frame is not valid",
        c"bad argument or unreadable memory",
        c"the unwind information is damaged or unsupported",
        c"there is no unwind information or name",
    ];
    MESSAGES.get(code.unsigned_abs() as usize).unwrap_or(&c"unknown error code").as_ptr()
}

#[repr(C)]
pub struct RawProcInfo {
    pub start: u64,
    pub end: u64,
    pub lsda: u64,
    pub handler: u64,
    pub gp: u64,
    pub flags: u64,
    pub format: c_int,
    pub unwind_info_size: c_int,
    pub unwind_info: *mut c_void,
}

impl RawProcInfo {
    // SAFETY: It is all numbers and a pointer.
    pub const EMPTY: Self = unsafe { std::mem::zeroed() };
}

impl From<ProcInfo> for RawProcInfo {
    fn from(info: ProcInfo) -> Self {
        let (lsda, handler) = (info.lsda.unwrap_or(0), info.personality.unwrap_or(0));
        Self {
            start: info.range.start,
            end: info.range.end,
            lsda,
            handler,
            format: TABLE,
            ..Self::EMPTY
        }
    }
}

/// The formats of unwind information.
pub const TABLE: c_int = 1;
pub const REMOTE_TABLE: c_int = 2;
pub const IP_OFFSET: c_int = 4;

#[repr(C)]
pub struct DynInfo {
    links: [usize; 2],
    pub start: u64,
    pub end: u64,
    gp: u64,
    pub format: c_int,
    load_offset: u64,
    /// Every format begins with this. The rest is for the tables.
    pub name: *const c_char,
    pub segment_base: u64,
    /// The number of entries. Each is one word: a pair of 32-bit offsets.
    pub table_len: u64,
    pub table: u64,
}

/// The last argument of every accessor.
pub type Argument = *mut c_void;
/// A `long double`.
pub type FloatingPoint = [u64; 2];

/// # Safety
///
/// `buffer` must have `len` bytes. It may be null if that is zero.
pub unsafe fn bytes<'a>(buffer: *mut c_char, len: usize) -> &'a mut [u8] {
    // SAFETY: The caller vouches for them.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(buffer.cast(), len) } }
}

/// A client's buffer for a name, and its variable for an offset.
pub struct NameOut<'a> {
    buffer: &'a mut [u8],
    offset: *mut u64,
}

impl NameOut<'_> {
    /// # Safety
    ///
    /// `buffer` must have `len` bytes, and `offset` be null or writable.
    pub unsafe fn new(buffer: *mut c_char, len: usize, offset: *mut u64) -> Self {
        // SAFETY: The caller vouches for them.
        Self { buffer: unsafe { bytes(buffer, len) }, offset }
    }

    /// `find` copies as much of a name as fits. It returns the length copied, whether that is the
    /// whole name, and the offset.
    pub fn fill(self, find: impl FnOnce(&mut [u8]) -> Result<(usize, bool, u64), Error>) -> c_int {
        let Some(room) = self.buffer.len().checked_sub(1) else { return ENOMEM };
        let found = find(&mut self.buffer[..room]);
        self.buffer[found.map_or(0, |(len, ..)| len)] = 0;
        status(|| {
            let (_, is_whole, offset) = found.map_err(code_of)?;
            // SAFETY: `new`'s caller vouched for it.
            if let Some(place) = unsafe { self.offset.as_mut() } {
                *place = offset;
            }
            if is_whole { Ok(()) } else { Err(ENOMEM) }
        })
    }

    pub fn procedure(
        self,
        find: impl FnOnce(&mut [u8]) -> Result<unwind_cursor::ProcName<'_>, Error>,
    ) -> c_int {
        self.fill(|buffer| {
            find(buffer).map(|name| (name.raw().len(), !name.is_truncated(), name.offset()))
        })
    }

    pub fn file(self, found: Result<(&std::path::Path, u64), Error>) -> c_int {
        self.fill(|buffer| {
            let (path, offset) = found?;
            let path = path.as_os_str().as_encoded_bytes();
            let len = path.len().min(buffer.len());
            buffer[..len].copy_from_slice(&path[..len]);
            Ok((len, len == path.len(), offset))
        })
    }
}
