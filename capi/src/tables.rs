//! How `find_proc_info` hands over unwind information. What it points at is libunwind's secret, so
//! a client can only get it from one of these functions. Here it is a module.

use std::ffi::c_int;

use unwind_cursor::remote::{AddressSpace, RemoteModule, SearchTable};
use unwind_cursor::{Context, Error, Native, UnwindCursor};

use crate::abi::{self, Argument, DynInfo, RawProcInfo, Status, code_of, status};
use crate::space::{Space, Target};

/// As `unwind_info_size`, it says that `unwind_info` is a box.
const IS_MODULE: c_int = -0x1dec;

/// Memory for the pointer to a personality, and one module.
struct WithModule<'a>(&'a dyn AddressSpace, &'a RemoteModule);

impl AddressSpace for WithModule<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.0.read(address, buffer)
    }

    fn module_at(&self, _: u64) -> Option<RemoteModule> {
        Some(self.1.clone())
    }
}

/// What a `find_proc_info` does once it has found the `module` for `address`.
///
/// # Safety
///
/// `out` must be writable.
pub unsafe fn describe(
    memory: &dyn AddressSpace,
    module: RemoteModule,
    address: u64,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
) -> Status {
    let found = UnwindCursor::remote(
        &WithModule(memory, &module),
        &Context::<Native>::at_instruction(address, 0),
    )
    .proc_info();
    let info = match found.map(RawProcInfo::from) {
        found if needs_unwind_info == 0 => found.map_err(code_of)?,
        // The module's other procedures have their uses, whatever this one lacks.
        found => RawProcInfo {
            format: abi::REMOTE_TABLE,
            unwind_info_size: IS_MODULE,
            unwind_info: Box::into_raw(Box::new(module)).cast(),
            ..found.unwrap_or(RawProcInfo::EMPTY)
        },
    };
    // SAFETY: The caller vouches for it.
    unsafe { out.write(info) };
    Ok(())
}

/// # Safety
///
/// If `info` is from [`describe`], this must be its only copy.
pub unsafe fn take_module(info: &mut RawProcInfo) -> Option<RemoteModule> {
    (info.unwind_info_size == IS_MODULE).then(|| {
        info.unwind_info_size = 0;
        // SAFETY: `describe` made the box, and nothing else leads to it.
        *unsafe { Box::from_raw(std::mem::take(&mut info.unwind_info).cast()) }
    })
}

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

#[unsafe(export_name = local!("dwarf_search_unwind_table"))]
unsafe extern "C" fn search_unwind_table(
    space: &'static Space,
    ip: u64,
    table: &DynInfo,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
    argument: Argument,
) -> c_int {
    let mut search = SearchTable::new(table.segment_base, table.table, table.table_len);
    match table.format {
        abi::REMOTE_TABLE => {}
        abi::IP_OFFSET => search.code_base = table.start,
        _ => return abi::EINVAL,
    }
    // SAFETY: The caller vouches for the pointers.
    status(|| unsafe {
        let target = Target::new(space, argument);
        describe(
            &target,
            search.procedure_at(&target, ip).map_err(code_of)?,
            ip,
            out,
            needs_unwind_info,
        )
    })
}

#[unsafe(export_name = local!("get_proc_info_in_range"))]
unsafe extern "C" fn get_proc_info_in_range(
    start: u64,
    end: u64,
    header: u64,
    _header_len: u64,
    _arm_table: u64,
    _arm_table_len: u64,
    space: &'static Space,
    ip: u64,
    out: *mut RawProcInfo,
    needs_unwind_info: c_int,
    argument: Argument,
) -> c_int {
    // SAFETY: The caller vouches for the pointers.
    status(|| unsafe {
        let target = Some(Target::new(space, argument))
            .filter(|_| (start..end).contains(&ip))
            .ok_or(abi::EINVAL)?;
        let search = SearchTable::from_header(&target, header).map_err(code_of)?;
        describe(
            &target,
            search.procedure_at(&target, ip).map_err(code_of)?,
            ip,
            out,
            needs_unwind_info,
        )
    })
}

/// perf imports this on aarch64. Zero says that nothing was found.
#[unsafe(export_name = local!("dwarf_find_debug_frame"))]
extern "C" fn find_debug_frame() -> c_int {
    0
}

#[unsafe(export_name = local!("dwarf_find_unwind_table"))]
extern "C" fn find_unwind_table() -> c_int {
    abi::ENOINFO
}
