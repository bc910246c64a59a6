//! Any bytes as a core file.

#![no_main]

use unwind_cursor::__internals::read_core;
use unwind_cursor::remote::{Core, Registers};
use unwind_cursor::{Architecture, Context, UnwindCursor};

fn walk<A: Architecture>(core: &Core, context: &Context<A>) {
    let mut cursor = UnwindCursor::remote(core, context);
    for _ in 0..64 {
        let _ = (cursor.proc_name(&mut [0; 64]), cursor.proc_info(), cursor.cfa());
        if cursor.step() != Ok(true) {
            break;
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The paths in it must lead only to the seed's own files.
    let sysroot = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/sysroot");
    let Some(core) = read_core(data.into(), sysroot.as_ref()) else { return };
    for thread in core.threads().iter().take(4) {
        match &thread.registers {
            Some(Registers::X86_64(context)) => walk(&core, context),
            Some(Registers::Aarch64(context)) => walk(&core, context),
            _ => {}
        }
    }
});
