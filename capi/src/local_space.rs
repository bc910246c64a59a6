//! The accessors of `unw_local_addr_space`. A local cursor has no use for them, but clients call
//! them, and copy them into spaces of their own.

use std::ffi::{c_char, c_int, c_void};

use unwind_cursor::remote::Process;
use unwind_cursor::{Context, Register, UnwindCursor};

use crate::abi::{self, Argument, FloatingPoint, NameOut, RawProcInfo, code_of, status};
use crate::cancellation::postponed;
use crate::context::read_context;
use crate::space::{Accessors, Space};
use crate::{accessors, machine};

#[unsafe(export_name = "_UC_local_space")]
static LOCAL: Space = Space::local(Accessors {
    find_proc_info: Some(find_proc_info),
    put_unwind_info: Some(accessors::put_unwind_info),
    get_dyn_info_list_addr: Some(accessors::get_dyn_info_list_addr),
    access_mem: Some(access_mem),
    access_reg: Some(access_reg),
    access_fpreg: Some(access_fpreg),
    resume: Some(resume),
    get_proc_name: Some(get_proc_name),
});

#[unsafe(export_name = local!("local_addr_space"))]
static LOCAL_ADDR_SPACE: &Space = &LOCAL;

unsafe extern "C" fn find_proc_info(
    _: &Space,
    ip: u64,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
    _: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe {
        if needs_unwind_info == 0 {
            out.write(
                UnwindCursor::new(&Context::at_instruction(ip, 0))
                    .proc_info()
                    .map_err(code_of)?
                    .into(),
            );
            return Ok(());
        }
        postponed(|| {
            let process = Process::open(std::process::id()).map_err(|_| abi::EUNSPEC)?;
            accessors::describe_in(&process, ip, out, needs_unwind_info)
        })
    })
}

/// # Safety
///
/// Both pointers must be valid.
unsafe fn transfer(place: Option<*mut u64>, value: *mut u64, is_write: c_int) -> c_int {
    let Some(place) = place else { return abi::EBADREG };
    let (from, to) = if is_write != 0 { (value, place) } else { (place, value) };
    // SAFETY: The caller vouches for them.
    unsafe { to.write_unaligned(from.read_unaligned()) };
    0
}

unsafe extern "C" fn access_mem(
    _: &Space,
    address: u64,
    value: *mut u64,
    is_write: c_int,
    _: Argument,
) -> c_int {
    let Ok(mut word) = unwind_cursor::ThisProcess::read_word(address) else { return abi::EINVAL };
    // SAFETY: The caller vouches for `value`, and for the address if it writes.
    unsafe {
        transfer(Some(if is_write != 0 { address as *mut u64 } else { &mut word }), value, is_write)
    }
}

fn slot(context: Argument, register: Option<Register>) -> Option<*mut u64> {
    machine::slot(context, register?)
}

unsafe extern "C" fn access_reg(
    _: &Space,
    number: c_int,
    value: *mut u64,
    is_write: c_int,
    context: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    unsafe { transfer(slot(context, machine::integer_register(number)), value, is_write) }
}

unsafe extern "C" fn access_fpreg(
    _: &Space,
    number: c_int,
    value: *mut FloatingPoint,
    is_write: c_int,
    context: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    unsafe {
        transfer(slot(context, machine::floating_point_register(number)), value.cast(), is_write)
    }
}

unsafe extern "C" fn resume(_: &Space, _: *mut c_void, context: Argument) -> c_int {
    // SAFETY: `unw_resume` has written its frame's registers to the context.
    let Err(error) = unsafe { UnwindCursor::new(&read_context(context)).resume() };
    code_of(error)
}

unsafe extern "C" fn get_proc_name(
    _: &Space,
    address: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    _: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    unsafe { NameOut::new(buffer, len, offset) }
        .procedure(|buffer| unwind_cursor::proc_name(address, buffer))
}
