//! What the local, ptrace and core file accessors have in common.

use std::ffi::c_int;

use unwind_cursor::remote::{AddressSpace, Registers, RemoteModule};
use unwind_cursor::{Error, Register};

use crate::abi::{self, Argument, NameOut, RawProcInfo, Status};
use crate::cancellation::postponed;
use crate::machine;
use crate::space::Space;
use crate::unwind_info::{describe, take_module};

#[unsafe(export_name = "_UC_put_unwind_info")]
pub unsafe extern "C" fn put_unwind_info(_: &Space, info: *mut RawProcInfo, _: Argument) {
    // SAFETY: The caller gives back what `find_proc_info` has filled in.
    unsafe { take_module(&mut *info) };
}

/// Code that a remote process has registered is walked by its frame pointer.
#[unsafe(export_name = "_UC_get_dyn_info_list_addr")]
pub extern "C" fn get_dyn_info_list_addr(_: &Space, _: *mut u64, _: Argument) -> c_int {
    abi::ENOINFO
}

/// # Safety
///
/// `value` must be valid.
pub unsafe fn access_in(
    registers: &mut Registers,
    register: Option<Register>,
    value: *mut u64,
    is_write: c_int,
) -> Status {
    let (context, register) = machine::context_in(registers).zip(register).ok_or(abi::EBADREG)?;
    // SAFETY: The caller vouches for it.
    unsafe {
        match is_write {
            0 => context.get_reg(register).map(|found| value.write(found)),
            _ => context.set_reg(register, value.read()),
        }
    }
    .map_err(abi::code_of)
}

/// # Safety
///
/// `out` must be writable.
pub unsafe fn describe_in(
    space: &dyn AddressSpace,
    ip: u64,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
) -> Status {
    // SAFETY: The caller vouches for it.
    postponed(|| unsafe {
        describe(space, space.module_at(ip).ok_or(abi::ENOINFO)?, ip, out, needs_unwind_info)
    })
}

pub fn name_in(module: Option<RemoteModule>, address: u64, out: NameOut<'_>) -> c_int {
    postponed(|| {
        out.procedure(|buffer| module.ok_or(Error::NoName(address))?.proc_name(address, buffer))
    })
}

pub fn file_in(module: Option<RemoteModule>, ip: u64, out: NameOut<'_>) -> c_int {
    match &module {
        // A module that was made from a client's table has no file.
        Some(module) if module.path().is_absolute() || postponed(|| module.binary().is_ok()) => {
            out.file(Ok((module.path(), module.relative_address(ip))))
        }
        _ => out.file(Err(Error::NoModule(ip))),
    }
}
