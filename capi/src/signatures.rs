//! Which bits of a return address are a signature. No accessor tells.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use unwind_cursor::__internals::native_signature_bits;

/// By the argument for the accessors. A core may come from another machine.
static OF_CORES: Mutex<BTreeMap<usize, u64>> = Mutex::new(BTreeMap::new());

pub fn of_cores() -> MutexGuard<'static, BTreeMap<usize, u64>> {
    OF_CORES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Any other target is taken to run on this kernel.
pub fn bits_for(argument: usize) -> u64 {
    of_cores().get(&argument).copied().unwrap_or_else(native_signature_bits)
}
