//! Any bytes as code without tables, of both architectures.

#![no_main]

use unwind_cursor::__internals::{Code, RegisterRule, shape};
use unwind_cursor::{Architecture, aarch64::Aarch64, x86_64::X86_64};

fn read_at<A: Architecture>(code: &Code<'_>, address: u64) {
    for shape in
        [true, false].into_iter().filter_map(|is_exact| shape::<A>(code, address, is_exact))
    {
        assert!(shape.above_sp.is_some() || shape.above_fp.is_some());
        for register in A::callee_saved() {
            assert!(!matches!(shape.rule(register), RegisterRule::Offset(0..)));
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[low, high, place], bytes)) = input.split_first_chunk() else { return };
    let len = bytes.len() as u64;
    let start = [0, 0x40_0000, (u64::MAX - len) & !3][usize::from(place % 3)];
    let read = |address: u64| {
        let rest = bytes.get(address.checked_sub(start)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    };
    let code = Code { range: start..start + len, read: &read };
    let address = start + u64::from(u16::from_le_bytes([low, high])) % (len + 1);
    read_at::<X86_64>(&code, address);
    read_at::<Aarch64>(&code, address & !3);
});
