//! What a frame's procedure is called, where it lies, and in which file.

use std::ffi::{c_char, c_int, c_void};

use unwind_cursor::{Error, Module};

use crate::abi::{self, Argument, NameOut, RawProcInfo, code_of, status};
use crate::accessors::file_in;
use crate::cancellation::postponed;
use crate::cursor::{Cursor, Inner, either};
use crate::space::Space;
use crate::target::Target;

#[unsafe(export_name = local!("get_proc_name"))]
unsafe extern "C" fn get_proc_name(
    cursor: &Cursor,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    unsafe {
        match &cursor.inner {
            Inner::Local(inner, _) => {
                NameOut::new(buffer, len, offset).procedure(|buffer| inner.proc_name(buffer))
            }
            Inner::Remote(inner) => {
                let (address, mut found) = (postponed(|| inner.lookup_address()), 0);
                let code = inner.space().name(address, buffer, len, &mut found);
                if let Some(offset) = offset.as_mut() {
                    *offset = found + inner.ip().wrapping_sub(address);
                }
                code
            }
        }
    }
}

#[unsafe(export_name = local!("get_proc_name_by_ip"))]
unsafe extern "C" fn get_proc_name_by_ip(
    space: &'static Space,
    ip: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    argument: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    unsafe { Target::new(space, argument).name(ip, buffer, len, offset.as_mut().unwrap_or(&mut 0)) }
}

#[unsafe(export_name = local!("get_proc_info"))]
unsafe extern "C" fn get_proc_info(cursor: &Cursor, info: *mut RawProcInfo) -> c_int {
    status(|| {
        let found = match either!(cursor, inner => (inner.ip(), inner.proc_info())) {
            // Clients stop walking if this fails, so libunwind succeeds for code without tables.
            (ip, Err(Error::NoUnwindInfo(_) | Error::NoModule(_))) => {
                RawProcInfo { start: ip, end: ip.wrapping_add(1), ..RawProcInfo::EMPTY }
            }
            (_, found) => found.map_err(code_of)?.into(),
        };
        // SAFETY: The caller vouches for the pointer.
        unsafe { info.write(found) };
        Ok(())
    })
}

#[unsafe(export_name = local!("get_proc_info_by_ip"))]
unsafe extern "C" fn get_proc_info_by_ip(
    space: &'static Space,
    ip: u64,
    info: *mut RawProcInfo,
    argument: Argument,
) -> c_int {
    let Some(find) = space.accessors.find_proc_info else { return abi::ENOINFO };
    // SAFETY: The caller vouches for the pointers.
    postponed(|| unsafe { find(space, ip, info, 0, argument) })
}

#[unsafe(export_name = local!("get_elf_filename"))]
unsafe extern "C" fn get_elf_filename(
    cursor: &Cursor,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    let out = unsafe { NameOut::new(buffer, len, offset) };
    match &cursor.inner {
        Inner::Local(inner, _) => local_file(inner.module(), inner.ip(), out),
        Inner::Remote(inner) => file_in(inner.module().ok(), inner.ip(), out),
    }
}

#[unsafe(export_name = local!("get_elf_filename_by_ip"))]
unsafe extern "C" fn get_elf_filename_by_ip(
    space: &'static Space,
    ip: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    argument: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    let (out, target) =
        unsafe { (NameOut::new(buffer, len, offset), Target::new(space, argument)) };
    if space.is_local() {
        return local_file(Module::containing(ip), ip, out);
    }
    space.begin_walk();
    file_in(target.module(ip).ok(), ip, out)
}

fn local_file(module: Result<Module, Error>, ip: u64, out: NameOut<'_>) -> c_int {
    let mut path = [0; libc::PATH_MAX as usize];
    out.file(module.and_then(|module| Ok((module.path(&mut path)?, module.relative_address(ip)))))
}

#[unsafe(export_name = local!("is_plt_entry"))]
extern "C" fn is_plt_entry(cursor: &Cursor) -> c_int {
    either!(cursor, inner => inner.is_in_stub()).into()
}

type StateCallback = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u64, u64) -> c_int;

/// States let a client cache rules for speed. The engine has its own cache, so there is one state
/// for the whole procedure, which holds nothing: applying it is a step.
#[unsafe(export_name = local!("reg_states_iterate"))]
unsafe extern "C" fn reg_states_iterate(
    cursor: &Cursor,
    callback: StateCallback,
    token: *mut c_void,
) -> c_int {
    let info = match either!(cursor, inner => inner.proc_info()) {
        Ok(info) => info,
        Err(error) => return code_of(error),
    };
    let mut state = 0u64;
    // SAFETY: The caller vouches for its callback.
    postponed(|| unsafe {
        callback(
            token,
            (&raw mut state).cast(),
            size_of_val(&state),
            info.range.start,
            info.range.end,
        )
    })
}

#[unsafe(export_name = local!("apply_reg_state"))]
extern "C" fn apply_reg_state(cursor: &mut Cursor, _: *mut c_void) -> c_int {
    crate::cursor::step(cursor)
}
