//! The part of `unwind-cursor.h` that declares fibers' stacks.

#[unsafe(no_mangle)]
unsafe extern "C" fn unwind_cursor_declare_stack(start: *const u8, size: usize) {
    // SAFETY: The contract is the same.
    unsafe { unwind_cursor::declare_stack(start, size) }
}

#[unsafe(no_mangle)]
extern "C" fn unwind_cursor_withdraw_stack(start: *const u8, size: usize) {
    unwind_cursor::withdraw_stack(start, size);
}
