//! What it takes to read a stack: a declared fiber's, another fiber's, and one with a huge frame.

use std::hint::black_box;

use fastrand::Rng;
use support::fixture::Mapping;
use support::{process, signal, walk};
use unwind_cursor::{
    Context, Error, TraceEnd, declare_stack, getcontext, native, trace, trace_from, withdraw_stack,
};

const PAGE: u64 = 4096;

fn declare(start: u64, end: u64) {
    // SAFETY: Each test withdraws what it makes unreadable.
    unsafe { declare_stack(start as *const u8, (end - start) as usize) };
}

fn withdraw(start: u64, end: u64) {
    withdraw_stack(start as *const u8, (end - start) as usize);
}

#[inline(never)]
fn under_frames(count: usize, body: &mut dyn FnMut()) {
    let mut locals = [0u8; 1000];
    black_box(&mut locals);
    if count == 0 {
        body()
    } else {
        under_frames(count - 1, body)
    }
    black_box(&locals);
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_warm_walk_on_a_declared_stack_makes_no_system_call() {
    let status = |prepare: fn(&Mapping)| {
        process::forked(|| {
            let stack = Mapping::new(2 << 20);
            prepare(&stack);
            signal::on_fiber(&stack, |_| {
                under_frames(600, &mut || {
                    for number in 0..4 {
                        if number == 3 {
                            process::forbid_all();
                        }
                        assert!(trace(&mut [0; 1000]).len > 600);
                    }
                    // SAFETY: This is a forked child.
                    unsafe { libc::_exit(0) }
                });
            });
            false
        })
    };
    process::isolated(|| {
        assert_eq!(status(|stack| declare(stack.start + 24, stack.end)), 0);
        assert_eq!(status(|_| ()) & 0x7f, libc::SIGSYS);
        let declare_and_withdraw = |stack: &Mapping| {
            declare(stack.start, stack.end);
            withdraw(stack.start, stack.end);
        };
        assert_eq!(status(declare_and_withdraw) & 0x7f, libc::SIGSYS);
    });
}

/// The walk from a frame of this test's whose stack is said to be at `sp`.
fn end_of_walk_at(mut context: Context, sp: u64) -> TraceEnd {
    context.set_reg(native::SP, sp).unwrap();
    context.set_reg(native::FP, sp).unwrap();
    walk::agreed(&context);
    trace_from(&context, 0, &mut [0; 64]).end
}

#[test]
fn a_declaration_covers_no_page_beyond_its_bytes_and_ends_with_its_withdrawal() {
    const UNIT: u64 = 64 << 10;
    let (memory, mut random) = (Mapping::new(32 * UNIT as usize), Rng::with_seed(1));
    let protect = |start: u64, end: u64, protection: i32| {
        // SAFETY: It is part of the mapping.
        assert_eq!(unsafe { libc::mprotect(start as _, (end - start) as usize, protection) }, 0);
    };
    let is_unreadable = |sp: u64| {
        matches!(end_of_walk_at(getcontext(), sp), TraceEnd::Failed(Error::UnreadableMemory(_)))
    };
    for _ in 0..200 {
        let first = random.u64(1..30);
        let [start, end] =
            [first, random.u64(first + 1..31)].map(|unit| memory.start + unit * UNIT);
        memory.protect(libc::PROT_NONE);
        protect(start, end, libc::PROT_READ);
        let declared = (start + random.u64(..PAGE), end - random.u64(..PAGE));
        declare(declared.0, declared.1);
        assert!(is_unreadable(start - 4 * PAGE) && is_unreadable(end) && is_unreadable(end - 8));
        assert!(!is_unreadable(start));
        withdraw(declared.0, declared.1);
        memory.protect(libc::PROT_NONE);
        assert!(is_unreadable(start) && is_unreadable(end - 4 * PAGE));
    }
}

#[test]
fn a_fiber_is_walked_to_the_end_of_its_last_page() {
    let (stack, above) = Mapping::new(4 << 20).halves();
    above.protect(libc::PROT_NONE);
    for frames in 0..12 {
        signal::on_fiber(&stack, |_| {
            under_frames(frames, &mut || {
                assert_eq!(walk::agreed(&getcontext()).end, TraceEnd::Complete)
            });
        });
    }
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_walk_leaves_a_huge_frame_untouched() {
    let library =
        support::fixture::Library::build("links.c", "gcc -O2 -fno-stack-clash-protection");
    #[repr(C)]
    struct Descent {
        next: extern "C" fn(&mut Descent),
        size: usize,
    }
    extern "C" fn walk_here(_: &mut Descent) {
        let callers = walk::libgcc_callers();
        assert!(walk::agreed(&getcontext()).ips().ends_with(&callers[1..]));
    }
    // SAFETY: A link uses only these two fields.
    let with_alloca = unsafe {
        std::mem::transmute::<u64, extern "C" fn(&mut Descent)>(library.address("with_alloca"))
    };
    for size in [6 << 20, 256 << 20] {
        let stack = Mapping::new(size + (1 << 20));
        // SAFETY: It only keeps the kernel from mapping more than is touched.
        unsafe { libc::madvise(stack.start as _, size + (1 << 20), libc::MADV_NOHUGEPAGE) };
        signal::on_thread(stack.start..stack.end, || {
            with_alloca(&mut Descent { next: walk_here, size })
        });
        let mut pages = vec![0; (size + (1 << 20)) / PAGE as usize];
        // SAFETY: There is a byte for each page.
        let status =
            unsafe { libc::mincore(stack.start as _, size + (1 << 20), pages.as_mut_ptr()) };
        assert_eq!(status, 0);
        let touched = pages.iter().filter(|&&page| page & 1 != 0).count();
        assert!(touched < 512, "{touched} pages under {size} bytes");
    }
}
