//! Searches of a target's `.eh_frame_hdr`, from which clients build their own `find_proc_info`.

use std::ffi::c_int;

use unwind_cursor::remote::SearchTable;

use crate::abi::{self, Argument, DynInfo, RawProcInfo, code_of, status};
use crate::space::Space;
use crate::target::Target;
use crate::unwind_info::describe;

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
        if !(start..end).contains(&ip) {
            return Err(abi::EINVAL);
        }
        let target = Target::new(space, argument);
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
