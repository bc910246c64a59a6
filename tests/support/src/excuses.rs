//! The named places where a walk may be wrong, because their CFI is.

use std::ffi::CStr;
use std::ops::Range;

use unwind_cursor::{Context, UnwindCursor};

/// The procedure that holds `address`, by its CFI.
pub fn procedure_at(address: u64) -> Range<u64> {
    UnwindCursor::new(&Context::at_instruction(address, 0)).proc_info().unwrap().range
}

/// The procedure that a loaded library exports as `name`.
pub fn exported(name: &CStr) -> Range<u64> {
    // SAFETY: The name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "nothing exports {name:?}");
    procedure_at(address as u64)
}

/// libgcc's functions that overwrite their own saved registers, to hand an exception over.
pub struct HandOver([Range<u64>; 2]);

impl HandOver {
    /// Looks them up.
    pub fn find() -> Self {
        Self([c"_Unwind_RaiseException", c"_Unwind_Resume"].map(exported))
    }

    /// Whether a stack with these addresses, innermost first, is in one of them. They do the
    /// writing through a helper that calls `memcpy`, so two frames may lie under them.
    pub fn excuses(&self, ips: impl IntoIterator<Item = u64>) -> bool {
        ips.into_iter().take(3).any(|ip| self.0.iter().any(|range| range.contains(&ip)))
    }
}
