//! Code and stacks that go, and others that take their place.

use std::hint::black_box;
use std::path::Path;

use support::chain::{self, Tables};
use support::fixture::{self, Library, Mapping, Scratch};
use support::{process, signal, stepper, walk};
use unwind_cursor::{Context, Error, Module, TraceEnd, getcontext, native};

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

#[test]
fn a_library_has_names_that_its_stripped_copy_at_the_same_address_lacked() {
    let flags = "gcc -Wl,--build-id,-Ttext-segment=0x7d0000000 -DSIZE=32 -DNAME=private";
    let (whole, stripped) = (fixture::build_library("twin.c", flags), Scratch::unused());
    process::succeed(fixture::tool("strip").arg(&whole).arg("-o").arg(&stripped.0));
    for (path, has_name) in [(&stripped.0, false), (&whole, true), (&stripped.0, false)] {
        let library = Library::open(path);
        let mut buffer = [0; 16];
        let name = unwind_cursor::proc_name(library.address("twin") + 4, &mut buffer);
        assert_eq!(name.is_ok_and(|name| name.raw() == b"private"), has_name);
    }
}

/// The loader unmaps a library before it stops listing it, and says so in that namespace alone.
fn check_each_instruction_of_dlclose(open: fn(&Path) -> Library) {
    let path = fixture::build_library("twin.c", "gcc -nostdlib -DSIZE=32 -DNAME=first");
    let mut library = Some(open(&path));
    let (address, mut answers) = (library.as_ref().unwrap().address("twin"), Vec::with_capacity(4));
    stepper::run(&mut || drop(library.take()), &mut |_| {
        let is_named = unwind_cursor::proc_name(address, &mut []).is_ok();
        if answers.last() != Some(&is_named) {
            answers.push(is_named);
        }
    });
    assert_eq!(answers, [true, false]);
}

#[test]
fn an_address_does_no_harm_while_its_library_is_being_closed() {
    process::with_either_loader(|| check_each_instruction_of_dlclose(Library::open));
}

#[test]
fn an_address_does_no_harm_while_its_library_is_being_closed_in_another_namespace() {
    process::isolated(|| check_each_instruction_of_dlclose(Library::open_in_new_namespace));
}

/// An array that nobody has written still holds the frames that were there before.
#[test]
fn a_trace_does_not_read_a_library_that_has_left_the_stack() {
    #[repr(C)]
    struct Caller {
        next: extern "C" fn(&Caller),
        size: usize,
        header: u64,
        protection: i32,
    }
    extern "C" fn trace_with_protection(caller: &Caller) {
        // SAFETY: Nothing else reads the library's header meanwhile.
        let protect = |protection| unsafe { libc::mprotect(caller.header as _, 4096, protection) };
        assert_eq!(protect(caller.protection), 0);
        let ends = [(); 16].map(|()| unwind_cursor::trace(&mut [0; 64]).end);
        assert_eq!(protect(libc::PROT_READ | libc::PROT_EXEC), 0);
        assert_eq!(ends, [TraceEnd::Complete; 16]);
    }
    process::isolated(|| {
        let [going, staying] = ["gcc -O2", "gcc -O1"].map(|build| Library::build("links.c", build));
        let header = Module::containing(going.address("plain")).unwrap().range().start;
        let calls = [
            (going.address("plain"), libc::PROT_READ | libc::PROT_EXEC),
            (staying.address("huge_frame"), libc::PROT_NONE),
        ];
        for &(link, protection) in black_box(&calls[..]) {
            // SAFETY: A link uses only the first two fields.
            let link = unsafe { std::mem::transmute::<u64, extern "C" fn(&Caller)>(link) };
            link(&Caller { next: trace_with_protection, size: 0, header, protection });
        }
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
        signal::on_fiber(&stack, |_| stale = walk_a_chain());
        stack.protect(libc::PROT_NONE);
        assert_stack_is_gone(&stale);
    }
}

fn walk_a_chain() -> Context {
    let mut context = getcontext();
    chain::run(&chain::rust_links(), |shadow| {
        context = getcontext();
        chain::check(&context, shadow, Tables::Present);
    });
    context
}

#[test]
fn the_stack_of_a_thread_that_has_ended_is_not_trusted() {
    let (lower, upper) = Mapping::new(2 << 20).halves();
    let mut context = getcontext();
    signal::on_thread(lower.start..upper.end, || {
        context = walk_a_chain();
        context.set_reg(native::SP, lower.start + 4096).unwrap();
        context.set_reg(native::FP, lower.start + 8192).unwrap();
        walk::agreed(&context);
    });
    lower.protect(libc::PROT_NONE);
    // This thread has the same descriptor, and only the upper half of that stack.
    signal::on_thread(upper.start..upper.end, || assert_stack_is_gone(&context));
    assert_stack_is_gone(&context);
}

/// A high thread ID and the pointer after it look like the start and size of a stack.
#[test]
fn memory_next_to_a_threads_stack_is_not_taken_for_part_of_it() {
    process::isolated(|| {
        // SAFETY: No memory is involved.
        while std::thread::spawn(|| unsafe { libc::gettid() }).join().unwrap() < 8192 {}
        let (lower, upper) = Mapping::new(2 << 20).halves();
        signal::on_thread(upper.start..upper.end, || {
            let mut stale = getcontext();
            signal::on_fiber(&lower, |_| stale = walk_a_chain());
            lower.protect(libc::PROT_NONE);
            assert_stack_is_gone(&stale);
        });
    });
}
