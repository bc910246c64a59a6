//! Any bytes as a DWARF expression.

#![no_main]

use unwind_cursor::__internals::evaluate;
use unwind_cursor::{Error, Register, aarch64::Aarch64, x86_64::X86_64};

libfuzzer_sys::fuzz_target!(|code: &[u8]| {
    let register = |register: Register| match register.dwarf_number() {
        3 => Err(Error::UnknownRegister(register)),
        number => Ok(u64::MAX << (number % 64)),
    };
    let memory = |address: u64| match address % 8 {
        1 => Err(Error::UnreadableMemory(address)),
        _ => Ok(address.rotate_left(13)),
    };
    let _ = evaluate::<X86_64>(code, None, &register, &memory);
    let _ = evaluate::<Aarch64>(code, Some(1 << 63), &register, &memory);
});
