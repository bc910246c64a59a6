//! Code and stacks that go, and others that take their place.

use support::chain::{self, Tables};
use support::fixture::{self, Library, Mapping, Scratch};
use support::{process, signal, walk};
use unwind_cursor::{Context, Error, TraceEnd, getcontext, native};

/// Two builds with the same addresses throughout, but other frames and names.
fn check_twins(flags: &str) {
    let twins = [(32, "first"), (80, "other")].map(|(size, name)| {
        (
            fixture::build_library("twin.c", &format!("gcc {flags} -DSIZE={size} -DNAME={name}")),
            name,
        )
    });
    let (path, mut places) = (Scratch::unused(), Vec::new());
    for (build, name) in twins.iter().cycle().take(8) {
        std::fs::remove_file(&path.0).ok();
        std::fs::copy(build, &path.0).unwrap();
        let library = Library::open(&path.0);
        places.push(library.address("twin"));
        chain::run(&[chain::link(&library, "twin")], |shadow| {
            for _ in 0..3 {
                chain::check(&getcontext(), shadow, Tables::Present);
            }
            let found =
                unwind_cursor::proc_name(shadow[1].caller.0, &mut [0; 16]).unwrap().to_string();
            assert_eq!(found, *name);
        });
    }
    let was_replaced = places.windows(2).any(|pair| pair[0] == pair[1]);
    // qemu does not hand an address out again.
    assert!(was_replaced || process::emulator().is_some(), "{places:x?}");
}

#[test]
fn another_library_at_the_same_address_gets_its_own_rules_and_names() {
    process::with_either_loader(|| {
        for flags in ["-Wl,--build-id", "-Wl,--build-id=none", "-Wl,--build-id,--no-eh-frame-hdr"] {
            check_twins(&format!("{flags} -Wl,-Ttext-segment=0x7e0000000"));
            check_twins(flags);
        }
    });
}

#[test]
fn a_context_that_outlived_its_library_gives_an_error() {
    process::with_either_loader(|| {
        let (library, stack) = (Library::build("links.c", "gcc -O2"), Mapping::new(4096));
        let mut context = getcontext();
        chain::run(&[chain::link(&library, "plain")], |shadow| {
            chain::check(&getcontext(), shadow, Tables::Present);
            context.set_reg(native::IP, shadow[1].caller.0).unwrap();
        });
        drop(library);
        context.set_reg(native::SP, stack.start).unwrap();
        context.set_reg(native::FP, 0).unwrap();
        let ip = context.get_reg(native::IP).unwrap();
        assert_eq!(walk::agreed(&context).end, TraceEnd::Failed(Error::NoUnwindInfo(ip - 1)));
        assert_eq!(unwind_cursor::proc_name(ip, &mut []), Err(Error::NoName(ip)));
    });
}

fn assert_stack_is_gone(context: &Context) {
    let walk = walk::agreed(context);
    assert!(matches!(walk.end, TraceEnd::Failed(Error::UnreadableMemory(_))), "{walk:x?}");
    assert_eq!(walk.frames.len(), 1);
}

#[test]
fn a_fibers_stack_may_go_and_come_back() {
    let stack = Mapping::new(1 << 20);
    for _ in 0..3 {
        let mut stale = getcontext();
        stack.protect(libc::PROT_READ | libc::PROT_WRITE);
        signal::on_fiber(&stack, |_| {
            chain::run(&chain::rust_links(), |shadow| {
                stale = getcontext();
                chain::check(&stale, shadow, Tables::Present);
            });
        });
        stack.protect(libc::PROT_NONE);
        assert_stack_is_gone(&stale);
    }
}

#[test]
fn the_stack_of_a_thread_that_has_ended_is_not_trusted() {
    extern "C" fn walk_here(context: *mut libc::c_void) -> *mut libc::c_void {
        chain::run(&chain::rust_links(), |shadow| {
            chain::check(&getcontext(), shadow, Tables::Present);
            // SAFETY: The test waits for this thread.
            unsafe { *context.cast() = getcontext() };
        });
        std::ptr::null_mut()
    }
    extern "C" fn walk_stale(context: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: Likewise.
        assert_stack_is_gone(unsafe { &*context.cast() });
        std::ptr::null_mut()
    }
    type Start = extern "C" fn(*mut libc::c_void) -> *mut libc::c_void;
    let run = |start: Start, stack: std::ops::Range<u64>, context: &mut Context| {
        // SAFETY: The stack and the context outlive the thread.
        unsafe {
            let (mut attributes, mut thread) = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstack(
                &mut attributes,
                stack.start as _,
                (stack.end - stack.start) as usize,
            );
            assert_eq!(
                libc::pthread_create(&mut thread, &attributes, start, (&raw mut *context).cast()),
                0
            );
            libc::pthread_join(thread, std::ptr::null_mut());
        }
    };
    let (memory, mut context) = (Mapping::new(2 << 20), getcontext());
    run(walk_here, memory.start..memory.end, &mut context);

    // A thread with the same descriptor, whose stack is only the upper half of the last one's.
    let middle = memory.start + (1 << 20);
    context.set_reg(native::SP, memory.start + 4096).unwrap();
    context.set_reg(native::FP, memory.start + 8192).unwrap();
    run(walk_here, memory.start..memory.end, &mut { context });
    // SAFETY: No thread is on this memory.
    assert_eq!(unsafe { libc::mprotect(memory.start as _, 1 << 20, libc::PROT_NONE) }, 0);
    run(walk_stale, middle..memory.end, &mut context);
    assert_stack_is_gone(&context);
}
