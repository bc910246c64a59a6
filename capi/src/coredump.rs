//! `libunwind-coredump`: accessors for a core file.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use unwind_cursor::Register;
use unwind_cursor::remote::{AddressSpace, Core, Thread};
use unwind_cursor::symbolize::SearchPaths;

use crate::abi::{self, FloatingPoint, NameOut, RawProcInfo, Status, code_of, status};
use crate::accessors::{access_in, describe_in, file_in, name_in};
use crate::cancellation::postponed;
use crate::space::Space;
use crate::{machine, signatures};

pub struct Dump {
    path: PathBuf,
    core: Core,
    selected: usize,
}

impl Dump {
    fn thread(&self) -> &Thread {
        &self.core.threads()[self.selected]
    }

    /// Finds the module for a file by its build ID, or else by `address`, or else by its name.
    fn add_file(&mut self, path: &Path, address: Option<u64>) -> bool {
        let modules = self.core.modules().to_vec();
        // Without the program, qemu's cores do not say where anything else is.
        if matches!(&modules[..], [only] if only.binary().is_err()) {
            let reopened = Core::open_with(&self.path, Some(path), &SearchPaths::new());
            let Ok(core) = reopened else { return false };
            self.core = core;
            return true;
        }
        let (checked, unchecked): (Vec<_>, Vec<_>) =
            modules.iter().partition(|module| module.is_checked());
        let at_address = unchecked
            .iter()
            .filter(|module| address.is_some_and(|address| module.contains(address)));
        let by_name =
            unchecked.iter().filter(|module| module.path().file_name() == path.file_name());
        let mut candidates = checked.iter().chain(at_address).chain(by_name);
        candidates.any(|module| self.core.replace_file(module.range().start, path).is_ok())
    }

    /// # Safety
    ///
    /// `value` must be writable.
    unsafe fn read(&self, register: Option<Register>, value: *mut u64, is_write: c_int) -> Status {
        if is_write != 0 {
            return Err(abi::EINVAL);
        }
        let mut registers = self.thread().registers.ok_or(abi::EINVAL)?;
        // SAFETY: The caller vouches for it.
        unsafe { access_in(&mut registers, register, value, 0) }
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
    let dump = Box::new(Dump {
        core: postponed(|| Core::open(path)).ok()?,
        path: path.into(),
        selected: 0,
    });
    signatures::of_cores().insert((&raw const *dump).addr(), dump.core.signature_bits());
    Some(dump)
}

#[unsafe(export_name = "_UC_UCD_destroy")]
extern "C" fn destroy(dump: Option<Box<Dump>>) {
    dump.inspect(|dump| _ = signatures::of_cores().remove(&(&raw const **dump).addr()));
}

#[unsafe(export_name = "_UC_UCD_get_num_threads")]
extern "C" fn get_num_threads(dump: &Dump) -> c_int {
    dump.core.threads().len() as c_int
}

#[unsafe(export_name = "_UC_UCD_select_thread")]
extern "C" fn select_thread(dump: &mut Dump, number: c_int) {
    if (number as usize) < dump.core.threads().len() {
        dump.selected = number as usize;
    }
}

#[unsafe(export_name = "_UC_UCD_get_pid")]
extern "C" fn get_pid(dump: &Dump) -> libc::pid_t {
    dump.thread().id as libc::pid_t
}

#[unsafe(export_name = "_UC_UCD_get_cursig")]
extern "C" fn get_cursig(dump: &Dump) -> c_int {
    dump.core.threads()[0].signal.unwrap_or(0)
}

#[unsafe(export_name = "_UC_UCD_add_backing_file_at_vaddr")]
unsafe extern "C" fn add_backing_file_at_vaddr(
    dump: &mut Dump,
    address: u64,
    path: *const c_char,
) -> c_int {
    // SAFETY: The caller vouches for it.
    if postponed(|| dump.add_file(unsafe { path_of(path) }, Some(address))) { 0 } else { -1 }
}

#[unsafe(export_name = "_UC_UCD_add_backing_file_at_segment")]
unsafe extern "C" fn add_backing_file_at_segment(
    dump: &mut Dump,
    _: c_int,
    path: *const c_char,
) -> c_int {
    // SAFETY: The caller vouches for it.
    if postponed(|| dump.add_file(unsafe { path_of(path) }, None)) { 0 } else { -1 }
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
    status(|| unsafe { describe_in(&dump.core, ip, out, needs_unwind_info) })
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
        if is_write != 0 {
            return Err(abi::EINVAL);
        }
        postponed(|| dump.core.read(address, &mut word)).map_err(code_of)?;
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
    name_in(dump.core.module_at(address), address, unsafe { NameOut::new(buffer, len, offset) })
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
    file_in(dump.core.module_at(address), address, unsafe { NameOut::new(buffer, len, offset) })
}
