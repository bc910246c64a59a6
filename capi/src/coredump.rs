//! `libunwind-coredump`: accessors for a core file.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use unwind_cursor::Register;
use unwind_cursor::remote::{AddressSpace, Core, Thread};
use unwind_cursor::symbolize::{Binary, SearchPaths};

use crate::abi::{self, FloatingPoint, NameOut, RawProcInfo, Status, code_of, status};
use crate::space::Space;
use crate::{machine, procedures, ptrace};

pub struct Dump {
    path: PathBuf,
    search: SearchPaths,
    core: Core,
    selected: usize,
}

impl Dump {
    fn thread(&self) -> &Thread {
        &self.core.threads()[self.selected]
    }

    /// # Safety
    ///
    /// `value` must be writable.
    unsafe fn read(&self, register: Option<Register>, value: *mut u64, is_write: c_int) -> Status {
        let mut registers = self.thread().registers.filter(|_| is_write == 0).ok_or(abi::EINVAL)?;
        // SAFETY: The caller vouches for it.
        unsafe { ptrace::access_in(&mut registers, register, value, 0) }
    }
}

/// # Safety
///
/// It must be a C string that outlives the result.
unsafe fn path_of<'a>(text: *const c_char) -> &'a Path {
    // SAFETY: The caller vouches for it.
    OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).as_ref()
}

#[unsafe(export_name = "_UC_UCD_create")]
unsafe extern "C" fn create(path: *const c_char) -> Option<Box<Dump>> {
    // SAFETY: The caller vouches for it.
    let path = unsafe { path_of(path) };
    Some(Box::new(Dump {
        core: Core::open(path).ok()?,
        path: path.into(),
        search: SearchPaths::new(),
        selected: 0,
    }))
}

#[unsafe(export_name = "_UC_UCD_destroy")]
extern "C" fn destroy(_: Option<Box<Dump>>) {}

#[unsafe(export_name = "_UC_UCD_get_num_threads")]
extern "C" fn get_num_threads(dump: &Dump) -> c_int {
    dump.core.threads().len() as c_int
}

#[unsafe(export_name = "_UC_UCD_select_thread")]
extern "C" fn select_thread(dump: &mut Dump, number: c_int) {
    dump.selected = Some(number as usize)
        .filter(|&number| number < dump.core.threads().len())
        .unwrap_or(dump.selected);
}

#[unsafe(export_name = "_UC_UCD_get_pid")]
extern "C" fn get_pid(dump: &Dump) -> libc::pid_t {
    dump.thread().id as libc::pid_t
}

#[unsafe(export_name = "_UC_UCD_get_cursig")]
extern "C" fn get_cursig(dump: &Dump) -> c_int {
    dump.core.threads()[0].signal.unwrap_or(0)
}

/// The core says where each file was loaded, so this need only make the file known.
#[unsafe(export_name = "_UC_UCD_add_backing_file_at_vaddr")]
unsafe extern "C" fn add_backing_file(dump: &mut Dump, _: usize, path: *const c_char) -> c_int {
    // SAFETY: The caller vouches for it.
    let path = unsafe { path_of(path) };
    let Ok(file) = Binary::open(path) else { return -1 };
    let is_in_use = dump
        .core
        .modules()
        .iter()
        .any(|module| module.binary().is_ok_and(|used| used.build_id() == file.build_id()));
    if !is_in_use {
        dump.search = dump.search.clone().debug_directory(path.with_file_name(""));
        // With build IDs to go by, opening fails if the file is taken for the program and is not.
        let program =
            Some(path).filter(|_| dump.core.modules().iter().all(|module| module.is_checked()));
        let reopen =
            |program: Option<&Path>| Core::open_with(&dump.path, program, &dump.search).ok();
        let Some(core) = reopen(program).or_else(|| reopen(None)) else { return -1 };
        (dump.core, dump.selected) = (core, 0);
    }
    0
}

#[unsafe(export_name = "_UC_UCD_add_backing_file_at_segment")]
unsafe extern "C" fn add_backing_file_at_segment(
    dump: &mut Dump,
    _: c_int,
    path: *const c_char,
) -> c_int {
    // SAFETY: The contract is the same.
    unsafe { add_backing_file(dump, 0, path) }
}

#[unsafe(export_name = "_UC_UCD_find_proc_info")]
unsafe extern "C" fn find_proc_info(
    _: &Space,
    ip: u64,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
    dump: &Dump,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe { ptrace::describe_in(&dump.core, ip, out, needs_unwind_info) })
}

#[unsafe(export_name = "_UC_UCD_access_mem")]
unsafe extern "C" fn access_mem(
    _: &Space,
    address: u64,
    value: *mut [u8; 8],
    is_write: c_int,
    dump: &Dump,
) -> c_int {
    let mut word = [0; 8];
    status(|| {
        Some(dump)
            .filter(|_| is_write == 0)
            .ok_or(abi::EINVAL)?
            .core
            .read(address, &mut word)
            .map_err(code_of)?;
        // SAFETY: The caller vouches for the pointer.
        unsafe { value.write(word) };
        Ok(())
    })
}

#[unsafe(export_name = "_UC_UCD_access_reg")]
unsafe extern "C" fn access_reg(
    _: &Space,
    number: c_int,
    value: *mut u64,
    is_write: c_int,
    dump: &Dump,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe { dump.read(machine::integer_register(number), value, is_write) })
}

#[unsafe(export_name = "_UC_UCD_access_fpreg")]
unsafe extern "C" fn access_fpreg(
    _: &Space,
    number: c_int,
    value: *mut FloatingPoint,
    is_write: c_int,
    dump: &Dump,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe {
        dump.read(machine::floating_point_register(number), value.cast(), is_write)
    })
}

#[unsafe(export_name = "_UC_UCD_resume")]
extern "C" fn resume() -> c_int {
    abi::EINVAL
}

#[unsafe(export_name = "_UC_UCD_get_proc_name")]
unsafe extern "C" fn get_proc_name(
    _: &Space,
    address: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    dump: &Dump,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    ptrace::name_in(dump.core.module_at(address), address, unsafe {
        NameOut::new(buffer, len, offset)
    })
}

#[unsafe(export_name = "_UC_UCD_get_elf_filename")]
unsafe extern "C" fn get_elf_filename(
    _: &Space,
    address: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    dump: &Dump,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    procedures::remote_file(dump.core.module_at(address), address, unsafe {
        NameOut::new(buffer, len, offset)
    })
}
