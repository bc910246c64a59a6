//! How `find_proc_info` hands over unwind information. libunwind keeps the format private, so a
//! client can only pass on what one of our functions has filled in. Ours is a boxed module.

use std::ffi::c_int;

use unwind_cursor::remote::{AddressSpace, RemoteModule};
use unwind_cursor::{Context, Error, Native, UnwindCursor};

use crate::abi::{self, RawProcInfo, Status, code_of};

/// The value of `unwind_info_size` which marks `unwind_info` as a `Box<RemoteModule>`.
const IS_MODULE: c_int = -0x1dec;

/// A space with one module. Its memory is needed to follow an indirect pointer to a personality.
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
        // Even if this address has no FDE, the module is cached and serves its other addresses.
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
    if info.unwind_info_size != IS_MODULE {
        return None;
    }
    info.unwind_info_size = 0;
    // SAFETY: `describe` made the box, and nothing else leads to it.
    Some(*unsafe { Box::from_raw(std::mem::take(&mut info.unwind_info).cast()) })
}
