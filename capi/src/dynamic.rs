//! Registering generated code.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use unwind_cursor::jit::{GeneratedCode, Registration};

use crate::abi::{self, DynInfo};

/// By the address of the description.
static REGISTERED: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());

/// All from the first CIE that a table leads to, up to the end of its last FDE.
///
/// # Safety
///
/// The table and its entries must be in this process.
unsafe fn eh_frame(info: &DynInfo) -> Option<&[u8]> {
    // SAFETY: The caller vouches for them.
    unsafe {
        let half = |address: u64| (address as *const u32).read_unaligned();
        let fdes = (0..info.table_len).map(|pair| {
            info.segment_base.wrapping_add_signed((half(info.table + 8 * pair + 4) as i32).into())
        });
        let start = fdes.clone().map(|fde| fde + 4 - u64::from(half(fde + 4))).min()?;
        let end = fdes.map(|fde| fde + 4 + u64::from(half(fde))).max()?;
        Some(std::slice::from_raw_parts(start as *const u8, (end - start) as usize))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _U_dyn_register(info: &DynInfo) {
    let mut code = GeneratedCode::new(info.start..info.end);
    // SAFETY: The caller vouches for the description.
    let frames = unsafe {
        if !info.name.is_null() {
            code = code.name(info.start..info.end, CStr::from_ptr(info.name).to_string_lossy());
        }
        matches!(info.format, abi::TABLE | abi::REMOTE_TABLE | abi::IP_OFFSET)
            .then(|| eh_frame(info))
            .flatten()
    };
    // This cannot report a bad table, but the name may still serve.
    let described = frames.and_then(|frames| code.clone().eh_frame(frames).register().ok());
    let registration = described.or_else(|| code.register().ok());
    let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
    registered
        .extend(registration.map(|registration| (std::ptr::from_ref(info).addr(), registration)));
}

#[unsafe(no_mangle)]
extern "C" fn _U_dyn_cancel(info: *const DynInfo) {
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner).remove(&info.addr());
}

/// There is no list for other processes to read.
#[unsafe(no_mangle)]
extern "C" fn _U_dyn_info_list_addr() -> u64 {
    0
}
