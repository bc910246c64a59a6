//! Registering generated code.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use unwind_cursor::jit::{GeneratedCode, Registration};

use crate::abi::{self, DynInfo};

/// The key is the address of the client's `unw_dyn_info_t`.
static REGISTERED: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());

/// Adds each FDE of the table.
///
/// # Safety
///
/// The table and its entries must be in this process.
unsafe fn with_fdes(mut code: GeneratedCode, info: &DynInfo) -> GeneratedCode {
    for pair in 0..info.table_len {
        // SAFETY: The caller vouches for them. An FDE and its CIE lie in one section.
        unsafe {
            let read_u32 = |address: u64| (address as *const u32).read_unaligned();
            let fde = info
                .segment_base
                .wrapping_add_signed((read_u32(info.table + 8 * pair + 4) as i32).into());
            let (cie, end) =
                (fde + 4 - u64::from(read_u32(fde + 4)), fde + 4 + u64::from(read_u32(fde)));
            let section = std::slice::from_raw_parts(cie as *const u8, (end - cie) as usize);
            code = code.fde(section, fde.wrapping_sub(cie) as usize);
        }
    }
    code
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _U_dyn_register(info: &DynInfo) {
    let mut code = GeneratedCode::new(info.start..info.end);
    // SAFETY: The caller vouches for the description.
    let described = unsafe {
        if !info.name.is_null() {
            code = code.name(info.start..info.end, CStr::from_ptr(info.name).to_string_lossy());
        }
        match info.format {
            abi::TABLE | abi::REMOTE_TABLE | abi::IP_OFFSET => with_fdes(code.clone(), info),
            _ => code.clone(),
        }
    };
    // There is no way to report a bad table, and the name is of use without one.
    let registration = described.register().or_else(|_| code.register());
    if let Ok(registration) = registration {
        let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        registered.insert(std::ptr::from_ref(info).addr(), registration);
    }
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
