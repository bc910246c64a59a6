//! Inspects a register of an outer frame, and changes it in both ways that there are.

use std::arch::asm;

use unwind_cursor::{Error, Register, UnwindCursor, getcontext, native};

#[cfg(target_arch = "x86_64")]
const REGISTER: Register = native::R12;
#[cfg(target_arch = "aarch64")]
const REGISTER: Register = native::X20;

/// Calls `callee` with `value` in the register, and returns what the register holds afterwards.
#[inline(never)]
fn call_holding(mut value: u64, callee: extern "C" fn()) -> u64 {
    // SAFETY: This is an ordinary call, after which the register may hold anything.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("call rdi", in("rdi") callee, inout("r12") value, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        asm!("blr x0", in("x0") callee, inout("x20") value, clobber_abi("C"));
    }
    value
}

/// Steps out to the innermost call of `call_holding`, and says what it finds there.
#[inline(never)]
fn find_holder(cursor: &mut UnwindCursor) -> Result<(), Error> {
    while cursor.proc_info()?.range.start != call_holding as *const () as u64 {
        assert!(cursor.step()?, "call_holding is not on the stack");
    }
    println!(
        "{REGISTER} holds {}, in {:x?}",
        cursor.get_reg(REGISTER)?,
        cursor.reg_location(REGISTER)?
    );
    Ok(())
}

/// Changes the stack slot from which the register will be restored.
extern "C" fn write_through() {
    // SAFETY: This only makes the compiler save the register, so that it has a slot.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("", out("r12") _);
        #[cfg(target_arch = "aarch64")]
        asm!("", out("x20") _);
    }
    let mut cursor = UnwindCursor::new(&getcontext());
    find_holder(&mut cursor).unwrap();
    // SAFETY: The frame is live, and takes any value.
    unsafe { cursor.write_reg(REGISTER, 2) }.unwrap();
}

/// Changes the cursor's view, and jumps to it.
extern "C" fn resume() {
    let mut cursor = UnwindCursor::new(&getcontext());
    find_holder(&mut cursor).unwrap();
    cursor.set_reg(REGISTER, 3).unwrap();
    // SAFETY: The frame is live, and this function has nothing to drop.
    unsafe { cursor.resume() }.unwrap();
}

fn main() {
    let written = call_holding(1, write_through);
    println!("after write_reg: {written}");
    let resumed = call_holding(written, resume);
    println!("after resume: {resumed}");
    assert_eq!((written, resumed), (2, 3));
}
