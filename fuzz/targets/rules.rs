//! Any bytes as an FDE's instructions. Packed rules and whole rows must give the same walk.

#![no_main]

use support::eh_frame::Rig;
use unwind_cursor::__internals::uncached_cursor;
use unwind_cursor::{UnwindCursor, native};

libfuzzer_sys::fuzz_target!(|instructions: &[u8]| {
    let rig = Rig::new("z", instructions);
    let mut context = rig.context(16);
    context.set_reg(native::FP, rig.stack.start + 64).expect("it is native");
    let (mut cached, mut uncached) = (UnwindCursor::new(&context), uncached_cursor(&context));
    for _ in 0..4 {
        assert_eq!(cached.step(), uncached.step());
        for &register in native::ALL {
            assert_eq!(cached.get_reg(register), uncached.get_reg(register), "{register}");
        }
    }
});
