//! Code as a JIT makes it.

use unwind_cursor::jit::{GeneratedCode, Registration};

use crate::chain::{Function, Link};
use crate::eh_frame::{self, RA};
use crate::fixture::Mapping;

const DEF_CFA: u8 = 0x0c;
const OFFSET_EXTENDED: u8 = 0x05;

/// Writes a link without a frame pointer, whose frame has `size` bytes, and registers it.
pub fn link(memory: &Mapping, size: u8, name: &str) -> (Link, Registration) {
    let (code, slot) = if cfg!(target_arch = "x86_64") {
        // sub rsp, N; call [rdi]; add rsp, N; ret
        (vec![0x48, 0x83, 0xec, size - 8, 0xff, 0x17, 0x48, 0x83, 0xc4, size - 8, 0xc3], 1)
    } else {
        // str x30, [sp, -N]!; ldr x1, [x0]; blr x1; ldr x30, [sp], N; ret
        let (down, up) = ((512 - u32::from(size)) << 12, u32::from(size) << 12);
        let words = [0xf800_0ffe | down, 0xf940_0001, 0xd63f_0020, 0xf840_07fe | up, 0xd65f_03c0];
        (words.into_iter().flat_map(u32::to_le_bytes).collect(), size / 8)
    };
    memory.protect(libc::PROT_READ | libc::PROT_WRITE);
    memory.write(memory.start, &code);
    memory.protect(libc::PROT_READ | libc::PROT_EXEC);

    let (range, sp) = (memory.start..memory.start + 32, unwind_cursor::native::SP.dwarf_number());
    let cfi = [DEF_CFA, sp as u8, size, OFFSET_EXTENDED, RA, slot];
    let section = eh_frame::section("z", range.clone(), &cfi);
    let registration =
        GeneratedCode::new(range.clone()).eh_frame(&section).name(range, name).register();
    // SAFETY: The code has a link's signature.
    let function = unsafe { std::mem::transmute::<u64, Function>(memory.start) };
    (Link { function, is_one_frame: true }, registration.unwrap())
}
