//! Whole stacks at once, and glibc's way of printing them.

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

use arrayvec::ArrayVec;
use unwind_cursor::{Context, Module};

use crate::cancellation::postponed;
use crate::context::context_by_flags;

/// # Safety
///
/// `ips` must have room for `capacity` addresses.
#[inline(always)]
pub unsafe fn trace(context: &Context, ips: *mut usize, capacity: c_int) -> c_int {
    if capacity <= 0 {
        return 0;
    }
    // SAFETY: The caller vouches for the buffer, which is only written.
    let ips = unsafe { std::slice::from_raw_parts_mut(ips, capacity as usize) };
    unwind_cursor::trace_from(context, 0, ips).len as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unw_backtrace2(
    ips: *mut usize,
    capacity: c_int,
    context: *mut c_void,
    flags: c_int,
) -> c_int {
    if capacity <= 0 {
        return 0;
    }
    // SAFETY: The caller vouches for the pointers.
    unsafe {
        if context.is_null() {
            let ips = std::slice::from_raw_parts_mut(ips, capacity as usize);
            return unwind_cursor::trace_from(&unwind_cursor::getcontext(), 1, ips).len as c_int;
        }
        match context_by_flags(context, flags) {
            Ok(context) => trace(&context, ips, capacity),
            Err(_) => 0,
        }
    }
}

/// Gives `emit` the pieces of `path(name+0xOFFSET)`, `space` and `[0xIP]`. A handler's stack may be
/// small, so the path and the name share one buffer.
fn describe(ip: u64, space: &str, mut emit: impl FnMut(&[u8])) {
    let (mut buffer, mut numbers) = ([0; 1024], ArrayVec::<u8, 48>::new());
    let mut add = |text: std::fmt::Arguments<'_>| _ = numbers.write_fmt(text);
    let in_call = ip.wrapping_sub(1);
    let module = Module::containing(in_call);
    if let Ok(module) = &module
        && let Ok(path) = module.path(&mut buffer)
    {
        emit(path.as_os_str().as_encoded_bytes());
    }
    let name = unwind_cursor::proc_name(in_call, &mut buffer);
    let offset = match (name, module) {
        (Ok(name), _) => Some(name.offset() + 1),
        (_, Ok(module)) => Some(module.relative_address(ip)),
        _ => None,
    };
    if let Some(offset) = offset {
        emit(b"(");
        emit(name.map_or(b"", |name| name.raw()));
        add(format_args!("+{offset:#x}){space}"));
    }
    add(format_args!("[{ip:#x}]"));
    emit(&numbers);
}

/// # Safety
///
/// `ips` must have `count` addresses.
unsafe fn addresses<'a>(ips: *const u64, count: c_int) -> &'a [u64] {
    // SAFETY: The caller vouches for them.
    if count > 0 { unsafe { std::slice::from_raw_parts(ips, count as usize) } } else { &[] }
}

#[unsafe(export_name = "_UC_backtrace_symbols_fd")]
unsafe extern "C" fn symbols_fd(ips: *const u64, count: c_int, descriptor: c_int) {
    if descriptor < 0 {
        return;
    }
    // SAFETY: The caller vouches for the addresses, and the descriptor is not closed.
    let (ips, mut out) =
        unsafe { (addresses(ips, count), ManuallyDrop::new(File::from_raw_fd(descriptor))) };
    let mut line = ArrayVec::<u8, 512>::new();
    for &ip in ips {
        // A line goes out whole unless it is long, so that two threads' lines do not mix.
        let mut emit = |piece: &[u8]| {
            if line.try_extend_from_slice(piece).is_err() {
                let _ =
                    postponed(|| out.write_all(&line.take()).and_then(|()| out.write_all(piece)));
            }
        };
        describe(ip, "", &mut emit);
        emit(b"\n");
        let _ = postponed(|| out.write_all(&line));
        line.clear();
    }
}

/// Returns one block from `malloc`, as glibc does: the pointers, and then the strings.
#[unsafe(export_name = "_UC_backtrace_symbols")]
unsafe extern "C" fn symbols(ips: *const u64, count: c_int) -> *mut *mut c_char {
    let (mut text, mut starts) = (Vec::new(), Vec::new());
    // SAFETY: The caller vouches for the addresses, and the block has room for all that is written.
    unsafe {
        for &ip in addresses(ips, count) {
            starts.push(text.len());
            describe(ip, " ", |piece| text.extend(piece));
            text.push(0);
        }
        let block = libc::malloc(size_of_val(&starts[..]) + text.len()).cast::<*mut c_char>();
        if !block.is_null() {
            let strings = block.add(starts.len()).cast::<c_char>();
            strings.copy_from(text.as_ptr().cast(), text.len());
            for (index, &start) in starts.iter().enumerate() {
                block.add(index).write(strings.add(start));
            }
        }
        block
    }
}
