//! The part of `unwind-cursor.h` that gives names, files and lines.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex};

use unwind_cursor::symbolize::Symbolizer;

use crate::cancellation::postponed;

/// Drops what does not fit in the buffer, as `snprintf` does.
struct Clipped<'a> {
    buffer: &'a mut [u8],
    /// Of all that was written, whether or not it fitted.
    len: usize,
}

impl Write for Clipped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.buffer.iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
        }
        self.len += text.len();
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_demangle(
    name: *const c_char,
    buffer: *mut c_char,
    size: usize,
) -> usize {
    // SAFETY: The caller vouches for the pointers.
    let (name, buffer) = unsafe { (CStr::from_ptr(name), crate::abi::bytes(buffer, size)) };
    let mut out = Clipped { buffer, len: 0 };
    let _ = write!(out, "{}", unwind_cursor::demangle(name.to_bytes()));
    let Clipped { buffer, len } = out;
    if size > 0 {
        buffer[len.min(size - 1)] = 0;
    }
    len
}

#[repr(C)]
struct Call {
    function: *const c_char,
    file: *const c_char,
    line: u32,
    column: u32,
    is_inlined: c_int,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_resolve(
    address: u64,
    visit: unsafe extern "C" fn(&Call, *mut c_void),
    data: *mut c_void,
) -> c_int {
    static SHARED: LazyLock<Mutex<Symbolizer>> = LazyLock::new(Mutex::default);
    let calls = postponed(|| {
        SHARED.lock().unwrap_or_else(std::sync::PoisonError::into_inner).resolve(address)
    });
    for call in &calls {
        let texts = [
            call.function().map(Vec::from),
            call.file.clone().map(|file| file.into_os_string().into_vec()),
        ];
        let texts = texts.map(|text| CString::new(text?).ok());
        let [function, file] = texts
            .each_ref()
            .map(|text| text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()));
        let (line, column) = (call.line.unwrap_or(0), call.column.unwrap_or(0));
        // SAFETY: The caller vouches for its function.
        postponed(|| unsafe {
            visit(&Call { function, file, line, column, is_inlined: call.is_inlined.into() }, data)
        });
    }
    calls.len() as c_int
}
