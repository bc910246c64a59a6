//! Frames that have no CFI: bad calls, generated code, and trampolines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use support::chain::{self, Function, Link, Tables};
use support::fixture::{Library, Mapping};
use support::{process, signal, walk};
use unwind_cursor::{
    Context, Error, FoundBy, Location, TraceEnd, UnwindCursor, getcontext, native,
};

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
    let (_code, link) = generate(GENERATED_LINK);
    chain::run(&[link, link], |shadow| chain::check(&getcontext(), shadow, Tables::Generated));
}

/// The code as a link, with an unreadable page before it. The mappings must outlive it.
fn generate(code: &[u8]) -> ([Mapping; 2], Link) {
    let (before, mapping) = Mapping::new(2 << 16).halves();
    before.protect(libc::PROT_NONE);
    mapping.write(mapping.start, code);
    mapping.protect(libc::PROT_READ | libc::PROT_EXEC);
    // SAFETY: The code has a link's signature.
    let function = unsafe { std::mem::transmute::<u64, Function>(mapping.start) };
    ([before, mapping], Link { function, is_one_frame: true })
}

#[test]
fn generated_code_without_a_frame_pointer_is_crossed_by_its_instructions() {
    let (_code, link) = generate(if cfg!(target_arch = "x86_64") {
        // push rbx; sub rsp, 32; call [rdi]; add rsp, 32; pop rbx; ret
        b"\x53\x48\x83\xec\x20\xff\x17\x48\x83\xc4\x20\x5b\xc3"
    } else {
        // str x30, [sp, -48]!; ldr x1, [x0]; blr x1; ldr x30, [sp], 48; ret
        b"\xfe\x0f\x1d\xf8\x01\x00\x40\xf9\x20\x00\x3f\xd6\xfe\x07\x43\xf8\xc0\x03\x5f\xd6"
    });
    chain::run(&[link, link], |shadow| chain::check(&getcontext(), shadow, Tables::Absent));
}

#[test]
fn a_chain_is_followed_through_pushed_return_addresses_but_only_in_executable_memory() {
    let (outer, resumes_at): (&[u8], u64) = if cfg!(target_arch = "x86_64") {
        // push rbp; mov rbp, rsp; lea rax, [rip + 3]; push rax; jmp +2; pop rbp; ret
        (b"\x55\x48\x89\xe5\x48\x8d\x05\x03\0\0\0\x50\xeb\x02\x5d\xc3", 14)
    } else {
        // stp x29, x30, [sp, -16]!; mov x29, sp; adr x30, +8; b +12; ldp x29, x30, [sp], 16; ret
        (b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x5e\0\0\x10\x03\0\0\x14\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6", 16)
    };
    let (([_before, code], link), data) =
        (generate(&[outer, GENERATED_LINK].concat()), vec![0u64; 8]);
    chain::run(&[link], |shadow| {
        let (context, pushed) = (getcontext(), code.start + resumes_at);
        let walk = walk::agreed(&context);
        assert!(walk.ips().windows(2).any(|pair| pair == [pushed, shadow[0].own.0]));
        assert_eq!(walk.end, TraceEnd::Complete);

        let mut cursor = UnwindCursor::new(&context);
        while cursor.step().unwrap() && cursor.ip() != pushed {}
        let Ok(Location::Memory(slot)) = cursor.reg_location(native::IP) else { panic!() };
        let before = walk.ips().iter().position(|&ip| ip == pushed).unwrap();
        let damaged = with_word(slot, data[4..].as_ptr() as u64, || walk::agreed(&context));
        assert_eq!(damaged.ips(), walk.ips()[..before]);
    });
}

/// Runs `body` while the stack holds `word` at `slot`.
fn with_word<T>(slot: u64, word: u64, body: impl FnOnce() -> T) -> T {
    // SAFETY: The slot's frame is at rest, and gets its word back before it goes on.
    unsafe {
        let old = (slot as *const u64).read_volatile();
        (slot as *mut u64).write_volatile(word);
        let result = body();
        (slot as *mut u64).write_volatile(old);
        result
    }
}

#[test]
fn instructions_lead_only_to_an_address_after_a_call_that_could_have_led_there() {
    let flags = "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fomit-frame-pointer";
    let (links, odd) =
        (Library::build("links.c", flags), Library::build("odd_frames.c", "gcc -O2"));
    chain::run(&[chain::link(&links, "plain")], |_| {
        let mut cursor = UnwindCursor::new(&getcontext());
        walk::step_to(&mut cursor, "plain");
        cursor.set_reg(native::FP, 0).unwrap();
        let mut caller = cursor.clone();
        assert_eq!((caller.step(), caller.found_by()), (Ok(true), FoundBy::Instructions));
        let Ok(Location::Memory(slot)) = caller.reg_location(native::IP) else { panic!() };
        let refusal = Err(Error::NoUnwindInfo(cursor.ip() - 1));
        for decoy in [0, slot, odd.address("calls_a_leaf") + 4, odd.address("after_the_leaf")] {
            assert_eq!(with_word(slot, decoy, || cursor.clone().step()), refusal, "{decoy:#x}");
        }
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs libboost-context-dev: tests/run"]
fn a_boost_fibers_entry_is_the_end_of_its_stack() {
    #[repr(C)]
    struct Transfer(u64, u64);
    type Jump = extern "C" fn(u64, u64) -> Transfer;
    extern "C" fn entry(Transfer(from, jump): Transfer) {
        let mut ips = [0; 8];
        let trace = unwind_cursor::trace(&mut ips);
        let is_whole = (trace.len, trace.end, trace.first_guess) == (2, TraceEnd::Complete, None);
        // SAFETY: The test has passed it.
        (unsafe { std::mem::transmute::<u64, Jump>(jump) })(from, is_whole.into());
    }
    let (boost, stack) = (Library::open("libboost_context.so".as_ref()), Mapping::new(1 << 20));
    let [make, jump] = ["make_fcontext", "jump_fcontext"].map(|name| boost.address(name));
    // SAFETY: These are their signatures.
    let Transfer(_, is_whole) = unsafe {
        let make: extern "C" fn(u64, usize, extern "C" fn(Transfer)) -> u64 =
            std::mem::transmute(make);
        std::mem::transmute::<u64, Jump>(jump)(make(stack.end, 1 << 20, entry), jump)
    };
    assert_eq!(is_whole, 1);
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
