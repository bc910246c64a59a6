//! Frames that have no CFI: bad calls, generated code, and trampolines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use support::chain::{self, Function, Link, Tables};
use support::fixture::{Library, Mapping};
use support::{process, signal, walk};
use unwind_cursor::{Context, FoundBy, TraceEnd, UnwindCursor, getcontext, native};

#[test]
fn a_call_through_a_bad_pointer_leads_back_to_its_caller() {
    static TARGET: AtomicU64 = AtomicU64::new(0);
    static RETURN_ADDRESS: AtomicU64 = AtomicU64::new(0);
    static NOT_CODE: AtomicU64 = AtomicU64::new(0x5555_5555);

    #[inline(never)]
    fn call_target() {
        let (target, noted) = (TARGET.load(Relaxed), RETURN_ADDRESS.as_ptr());
        // SAFETY: The handler makes the call return.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("lea rax, [rip + 2f]", "mov [rsi], rax", "call rdi", "2:", in("rdi") target, in("rsi") noted, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("adr x2, 2f", "str x2, [x1]", "blr x0", "2:", in("x0") target, in("x1") noted, clobber_abi("C"));
        }
    }
    extern "C" fn handler(_: i32, _: *mut libc::siginfo_t, ucontext: *mut libc::c_void) {
        // SAFETY: The kernel passed it.
        let context = Context::from_signal(unsafe { &*ucontext.cast() });
        let (from_context, from_here) = (walk::agreed(&context), walk::agreed(&getcontext()));
        assert!(from_here.ips().ends_with(&from_context.ips()));
        assert_eq!(from_context.ips()[..2], [TARGET.load(Relaxed), RETURN_ADDRESS.load(Relaxed)]);
        assert_eq!(from_context.end, TraceEnd::Complete);

        let mut cursor = UnwindCursor::new(&context);
        cursor.step().unwrap();
        assert_eq!((cursor.found_by(), cursor.is_guessed()), (FoundBy::ReturnAddress, true));
        // SAFETY: This returns from the bad call, with the registers that it was made with.
        panic!("{:?}", unsafe { cursor.resume() });
    }
    process::isolated(|| {
        signal::install(libc::SIGSEGV, 0, handler);
        let heap = [0u64; 8];
        for target in [0, 0x10, 0x7e57_0000_0000, NOT_CODE.as_ptr() as u64, heap.as_ptr() as u64] {
            TARGET.store(target, Relaxed);
            call_target();
        }
    });
}

/// A link with a frame record, that calls `chain->next(chain)`.
const GENERATED_LINK: &[u8] = if cfg!(target_arch = "x86_64") {
    // push rbp; mov rbp, rsp; sub rsp, 48; call [rdi]; leave; ret
    &[0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x30, 0xff, 0x17, 0xc9, 0xc3]
} else {
    // stp x29, x30, [sp, -48]!; mov x29, sp; ldr x1, [x0]; blr x1; ldp x29, x30, [sp], 48; ret
    b"\xfd\x7b\xbd\xa9\xfd\x03\x00\x91\x01\x00\x40\xf9\x20\x00\x3f\xd6\xfd\x7b\xc3\xa8\xc0\x03\x5f\xd6"
};

#[test]
fn unregistered_generated_code_is_crossed_by_its_frame_pointer() {
    let code = Mapping::new(4096);
    code.write(code.start, GENERATED_LINK);
    code.protect(libc::PROT_READ | libc::PROT_EXEC);
    // SAFETY: The code has a link's signature.
    let function = unsafe { std::mem::transmute::<u64, Function>(code.start) };
    let link = Link { function, is_one_frame: true };
    chain::run(&[link, link], |shadow| chain::check(&getcontext(), shadow, Tables::Absent));
}

#[test]
fn a_handler_without_cfi_leads_to_its_signal_frame() {
    extern "C" fn callee(ucontext: *mut libc::c_void) {
        // SAFETY: The kernel passed it.
        let interrupted = walk::agreed(&Context::from_signal(unsafe { &*ucontext.cast() }));
        let whole = walk::agreed(&getcontext());
        assert_eq!(whole.end, TraceEnd::Complete);
        assert!(whole.ips().ends_with(&interrupted.ips()));
        assert_eq!(
            whole.frames[whole.frames.len() - interrupted.frames.len()].found_by,
            FoundBy::SignalFrame
        );
        CALLS.fetch_add(1, Relaxed);
    }
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let library = Library::build(
        "odd_frames.c",
        "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fno-omit-frame-pointer",
    );
    // SAFETY: These are the fixture's types.
    unsafe {
        *(library.address("callee") as *mut extern "C" fn(*mut libc::c_void)) = callee;
        signal::install(
            libc::SIGWINCH,
            0,
            std::mem::transmute::<u64, signal::Handler>(library.address("handler")),
        );
    }
    signal::raise(libc::SIGWINCH);
    assert_eq!(CALLS.load(Relaxed), 1);
}

#[test]
fn a_trampoline_without_cfi_is_a_signal_frame() {
    const SA_RESTORER: u64 = 0x0400_0000;
    static CALLS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn handler(_: i32, _: *mut libc::siginfo_t, ucontext: *mut libc::c_void) {
        let mut cursor = UnwindCursor::new(&getcontext());
        walk::step_to(&mut cursor, "bare_trampoline");
        assert!(cursor.is_signal_frame());
        assert_eq!(cursor.step(), Ok(true));
        // SAFETY: The kernel passed it.
        let interrupted = Context::from_signal(unsafe { &*ucontext.cast() });
        assert_eq!(Ok(cursor.ip()), interrupted.get_reg(native::IP));
        assert_eq!(walk::agreed(&getcontext()).end, TraceEnd::Complete);
        CALLS.fetch_add(1, Relaxed);
    }
    let library = Library::build("odd_frames.c", "gcc -O2");
    let action = [
        handler as *const () as u64,
        SA_RESTORER | libc::SA_SIGINFO as u64,
        library.address("bare_trampoline"),
        0,
    ];
    // SAFETY: That is the kernel's `struct sigaction`.
    assert_eq!(unsafe { libc::syscall(libc::SYS_rt_sigaction, libc::SIGIO, &action, 0, 8) }, 0);
    signal::raise(libc::SIGIO);
    assert_eq!(CALLS.load(Relaxed), 1);
}

#[test]
fn a_call_that_ends_its_function_belongs_to_that_function() {
    let library = Library::build("odd_frames.c", "gcc -O2");
    chain::run(&[chain::link(&library, "ends_in_call")], |shadow| {
        chain::check(&getcontext(), shadow, Tables::Present);
        let mut cursor = UnwindCursor::new(&getcontext());
        walk::step_to(&mut cursor, "ends_in_call");
        assert_eq!(cursor.ip(), library.address("follows_the_call"));
        assert_eq!(cursor.proc_info().unwrap().range, library.address("ends_in_call")..cursor.ip());
    });
}
