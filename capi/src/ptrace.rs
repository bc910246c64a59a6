//! `libunwind-ptrace`: accessors for a thread that the client has stopped.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use unwind_cursor::Register;
use unwind_cursor::remote::{AddressSpace, Process, Registers, RemoteModule};

use crate::abi::{self, FloatingPoint, NameOut, RawProcInfo, Status, status};
use crate::accessors::{access_in, describe_in, file_in, name_in};
use crate::cancellation::postponed;
use crate::machine;
use crate::space::Space;

pub struct Tracee {
    thread: u32,
    /// Opened on first use, since a client may create a `Tracee` before the thread can be read.
    process: Option<Arc<Mutex<Process>>>,
    /// The space's epoch when the modules were last listed.
    epoch: Option<u64>,
}

/// Clients make a `Tracee` for each thread. Those of one process share its modules.
fn open_shared(thread: u32) -> Option<Arc<Mutex<Process>>> {
    static OPEN: Mutex<BTreeMap<u32, Weak<Mutex<Process>>>> = Mutex::new(BTreeMap::new());
    let process = Process::open(thread).ok()?;
    let (id, mut open) = (process.id(), lock(&OPEN));
    if let Some(shared) = open.get(&id).and_then(Weak::upgrade) {
        return Some(shared);
    }
    let shared = Arc::new(Mutex::new(process));
    open.retain(|_, other| other.strong_count() > 0);
    open.insert(id, Arc::downgrade(&shared));
    Some(shared)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracee {
    fn refreshed(&mut self, space: Option<&Space>) -> Status<MutexGuard<'_, Process>> {
        self.epoch = space.and_then(Space::epoch);
        if self.process.is_none() {
            self.process = postponed(|| open_shared(self.thread));
        }
        let mut process = lock(self.process.as_ref().ok_or(abi::EUNSPEC)?);
        postponed(|| process.refresh()).map_err(|_| abi::EUNSPEC)?;
        Ok(process)
    }

    fn module_at(&mut self, space: Option<&Space>, address: u64) -> Option<RemoteModule> {
        let is_current = self.epoch.is_some() && self.epoch == space.and_then(Space::epoch);
        if is_current
            && let Some(process) = &self.process
            && let Some(module) = lock(process).module_at(address)
        {
            return Some(module);
        }
        self.refreshed(space).ok()?.module_at(address)
    }

    /// # Safety
    ///
    /// `value` must be valid.
    unsafe fn access(
        &self,
        register: Option<Register>,
        value: *mut u64,
        is_write: c_int,
    ) -> Status {
        if is_write != 0 && register == Some(unwind_cursor::aarch64::VG) {
            return Err(abi::EREADONLYREG);
        }
        let mut registers = Registers::of_tracee(self.thread).map_err(|_| abi::EBADREG)?;
        // SAFETY: The caller vouches for it.
        unsafe { access_in(&mut registers, register, value, is_write) }?;
        if is_write == 0 {
            Ok(())
        } else {
            registers.write_to_tracee(self.thread).map_err(|_| abi::EBADREG)
        }
    }
}

#[unsafe(export_name = "_UC_UPT_create")]
extern "C" fn create(thread: libc::pid_t) -> Box<Tracee> {
    Box::new(Tracee { thread: thread as u32, process: None, epoch: None })
}

#[unsafe(export_name = "_UC_UPT_destroy")]
extern "C" fn destroy(tracee: Option<Box<Tracee>>) {
    postponed(|| drop(tracee));
}

#[unsafe(export_name = "_UC_UPT_find_proc_info")]
unsafe extern "C" fn find_proc_info(
    space: Option<&Space>,
    ip: u64,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
    tracee: &mut Tracee,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe { describe_in(&*tracee.refreshed(space)?, ip, out, needs_unwind_info) })
}

/// Memory is never cached, since the client does not tell us when it lets the thread run.
#[unsafe(export_name = "_UC_UPT_access_mem")]
unsafe extern "C" fn access_mem(
    _: &Space,
    address: u64,
    value: *mut u64,
    is_write: c_int,
    tracee: &Tracee,
) -> c_int {
    // SAFETY: The caller vouches for the pointer. The raw call stores the word that it reads there.
    let result = unsafe {
        let (request, data) = if is_write == 0 {
            (libc::PTRACE_PEEKDATA, value as u64)
        } else {
            (libc::PTRACE_POKEDATA, *value)
        };
        libc::syscall(libc::SYS_ptrace, i64::from(request), u64::from(tracee.thread), address, data)
    };
    if result == 0 { 0 } else { abi::EINVAL }
}

#[unsafe(export_name = "_UC_UPT_access_reg")]
unsafe extern "C" fn access_reg(
    _: &Space,
    number: c_int,
    value: *mut u64,
    is_write: c_int,
    tracee: &Tracee,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe { tracee.access(machine::integer_register(number), value, is_write) })
}

#[unsafe(export_name = "_UC_UPT_access_fpreg")]
unsafe extern "C" fn access_fpreg(
    _: &Space,
    number: c_int,
    value: *mut FloatingPoint,
    is_write: c_int,
    tracee: &Tracee,
) -> c_int {
    // SAFETY: The caller vouches for the pointer.
    status(|| unsafe {
        tracee.access(machine::floating_point_register(number), value.cast(), is_write)
    })
}

#[unsafe(export_name = "_UC_UPT_resume")]
extern "C" fn resume(_: &Space, _: *mut c_void, tracee: &Tracee) -> c_int {
    // SAFETY: No memory is involved.
    let result = unsafe { libc::ptrace(libc::PTRACE_CONT, tracee.thread, 0usize, 0usize) };
    if result == 0 { 0 } else { abi::EINVAL }
}

#[unsafe(export_name = "_UC_UPT_get_proc_name")]
unsafe extern "C" fn get_proc_name(
    space: Option<&Space>,
    address: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    tracee: &mut Tracee,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    name_in(tracee.module_at(space, address), address, unsafe { NameOut::new(buffer, len, offset) })
}

#[unsafe(export_name = "_UC_UPT_get_elf_filename")]
unsafe extern "C" fn get_elf_filename(
    space: Option<&Space>,
    address: u64,
    buffer: *mut c_char,
    len: usize,
    offset: *mut u64,
    tracee: &mut Tracee,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    file_in(tracee.module_at(space, address), address, unsafe { NameOut::new(buffer, len, offset) })
}
