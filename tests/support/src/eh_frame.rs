//! Assembles `.eh_frame` sections byte by byte, and made-up stacks to run them on.

use std::ops::Range;

use unwind_cursor::jit::{GeneratedCode, Registration};
use unwind_cursor::{Context, getcontext, native};

use crate::fixture::Mapping;

/// The DWARF number of the return address's column.
pub const RA: u8 = if cfg!(target_arch = "x86_64") { 16 } else { 30 };

/// A section with one FDE for `code`, with absolute addresses. Its code factor is 1, its data
/// factor -8, and its CIE has no instructions.
pub fn section(augmentation: &str, code: Range<u64>, instructions: &[u8]) -> Vec<u8> {
    let entry = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes()[..], &body].concat();
    let cie = entry([&[0, 0, 0, 0, 1], augmentation.as_bytes(), &[0, 1, 0x78, RA, 0]].concat());
    let back_to_cie = (cie.len() as u32 + 4).to_le_bytes();
    let range = [code.start.to_le_bytes(), (code.end - code.start).to_le_bytes()].concat();
    [cie, entry([&back_to_cie[..], &range, &[0], instructions].concat())].concat()
}

/// Code that is never run, with CFI of a test's choice, and a stack whose word `n` holds `0x1000 + n`.
pub struct Rig {
    /// Zeros.
    pub code: Mapping,
    /// The frame's stack pointer is at its start.
    pub stack: Mapping,
    registration: Option<Registration>,
}

impl Rig {
    /// With these instructions in the FDE.
    pub fn new(augmentation: &str, instructions: &[u8]) -> Self {
        let (code, stack) = (Mapping::new(4096), Mapping::new(4096));
        stack.write(
            stack.start,
            &(0x1000..0x1200u64).flat_map(u64::to_le_bytes).collect::<Vec<u8>>(),
        );
        let section = section(augmentation, code.start..code.end, instructions);
        let registration =
            GeneratedCode::new(code.start..code.end).eh_frame(&section).register().ok();
        Self { code, stack, registration }
    }

    /// A frame in a call that ends `offset` bytes into the code. The callee-saved register with
    /// DWARF number `n` holds `0x100 + n`.
    pub fn context(&self, offset: u64) -> Context {
        let mut context = getcontext();
        for &register in native::CALLEE_SAVED {
            context.set_reg(register, 0x100 + u64::from(register.dwarf_number())).unwrap();
        }
        context.set_reg(native::IP, self.code.start + offset).unwrap();
        context.set_reg(native::SP, self.stack.start).unwrap();
        context
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // Before another test can be given the same addresses.
        self.registration.take();
    }
}
