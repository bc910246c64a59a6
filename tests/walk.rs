//! Walks against a shadow stack with planted registers, and against libgcc.

use support::chain::{self, Link, QSORT, SIGNAL, SIGNAL_ON_ALTERNATE_STACK, Tables};
use support::fixture::{Library, Mapping};
use support::{signal, walk};
use unwind_cursor::{Context, FoundBy, UnwindCursor, getcontext, native};

const FRAME_POINTERS: [&str; 2] = ["-fomit-frame-pointer", "-fno-omit-frame-pointer"];
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables -fno-exceptions";

fn check_exact(links: &[Link]) {
    chain::run(links, |shadow| {
        let context = getcontext();
        chain::check(&context, shadow, Tables::Present);
        assert_eq!(walk::agreed(&context).ips()[1..], walk::libgcc_callers());
    });
}

fn with_room_for_huge_frames(body: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(16 << 20)
            .spawn_scoped(scope, body)
            .unwrap()
            .join()
            .unwrap();
    });
}

fn for_each_build(compilers: &[&str], flag_sets: &[&str], check: impl Fn(&[Link]) + Sync) {
    for compiler in compilers {
        for level in ["-O0", "-O2"] {
            for flags in flag_sets {
                let command_line = format!("{compiler} {level} {flags}");
                println!("{command_line}");
                with_room_for_huge_frames(|| {
                    let library = Library::build("links.c", &command_line);
                    check(&chain::fixture_links(&library));
                });
            }
        }
    }
}

fn check_without_tables(links: &[Link]) {
    for (index, &link) in links.iter().enumerate() {
        // Here gcc puts a copy of the return address in the record, and the real one further up.
        let is_realigned_by_gcc = cfg!(target_arch = "x86_64") && index == 5;
        chain::run(&[link, link], |shadow| {
            if is_realigned_by_gcc {
                let walk = walk::agreed(&getcontext());
                let link =
                    walk.frames.iter().position(|frame| frame.ip == shadow[2].caller.0).unwrap();
                assert_eq!(
                    (walk.frames[link + 1].ip, walk.frames[link + 1].is_guessed),
                    (shadow[1].own.0, true)
                );
            } else {
                chain::check(&getcontext(), shadow, Tables::Absent);
            }
        });
    }
}

#[test]
fn rust_frames_match_the_shadow_stack() {
    check_exact(&chain::rust_links().repeat(3));
}

#[test]
fn gcc_frames_match_the_shadow_stack() {
    for_each_build(&["gcc", "g++"], &FRAME_POINTERS, check_exact);
}

#[test]
#[ignore = "needs clang: tests/run"]
fn clang_frames_match_the_shadow_stack() {
    let compilers = ["clang", "clang++ -xc++", "clang-19", "clang++-19 -xc++"];
    for_each_build(&compilers, &FRAME_POINTERS, check_exact);
}

#[test]
fn gcc_frames_without_tables_match_the_shadow_stack() {
    let flags = FRAME_POINTERS.map(|flag| format!("{NO_TABLES} {flag}"));
    for_each_build(&["gcc"], &flags.each_ref().map(String::as_str), check_without_tables);
}

#[test]
#[ignore = "needs clang: tests/run"]
fn clang_frames_without_tables_match_the_shadow_stack() {
    let flags = FRAME_POINTERS.map(|flag| format!("{NO_TABLES} {flag}"));
    for_each_build(&["clang-19"], &flags.each_ref().map(String::as_str), |links| {
        chain::run(links, |shadow| chain::check(&getcontext(), shadow, Tables::Absent));
    });
}

#[test]
fn walks_cross_callbacks_from_libc() {
    check_exact(&[QSORT, chain::rust_links()[1], QSORT]);
}

#[test]
fn walks_cross_nested_signal_frames_and_alternate_stacks() {
    let rust = chain::rust_links();
    with_room_for_huge_frames(|| {
        check_exact(&[
            rust[1],
            SIGNAL,
            rust[2],
            SIGNAL,
            QSORT,
            SIGNAL_ON_ALTERNATE_STACK,
            rust[1],
            SIGNAL,
            rust[3],
        ]);
    });
}

#[test]
fn threads_walk_at_once() {
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..5).for_each(|_| check_exact(&[QSORT, chain::rust_links()[1], SIGNAL]))
            });
        }
    });
}

#[test]
fn the_trampoline_is_the_signal_frame_and_the_next_frame_is_exact() {
    signal::in_handler(|ucontext| {
        let interrupted = Context::from_signal(ucontext);
        let mut cursor = UnwindCursor::new(&getcontext());
        while !cursor.is_signal_frame() {
            assert!(!cursor.ip_is_exact());
            assert_eq!(cursor.step(), Ok(true));
        }
        assert!(!cursor.ip_is_exact());
        assert_eq!(cursor.cfa(), interrupted.get_reg(native::SP));
        assert_eq!(cursor.step(), Ok(true));
        assert_eq!(
            (cursor.found_by(), cursor.ip_is_exact(), cursor.is_signal_frame()),
            (FoundBy::SignalFrame, true, false)
        );

        let direct = UnwindCursor::new(&interrupted);
        assert_eq!((direct.found_by(), direct.ip_is_exact()), (FoundBy::Context, true));
        for &register in native::ALL {
            assert_eq!(cursor.get_reg(register), direct.get_reg(register), "{register}");
            assert_eq!(cursor.reg_location(register), direct.reg_location(register), "{register}");
        }
    });
}

#[test]
fn a_walk_starts_from_a_handlers_context() {
    chain::run(&chain::rust_links(), |shadow| {
        signal::in_handler(|ucontext| {
            chain::check(&Context::from_signal(ucontext), shadow, Tables::Present)
        });
    });
}

#[test]
fn a_walk_starts_from_a_suspended_libc_context() {
    chain::run(&chain::rust_links(), |shadow| {
        signal::on_fiber(&Mapping::new(1 << 20), |suspended| {
            let context = Context::from_getcontext(suspended);
            assert!(!UnwindCursor::new(&context).ip_is_exact());
            assert!(context.get_reg(native::ALL[0]).is_err(), "a call does not keep this register");
            chain::check(&context, shadow, Tables::Present);
        });
    });
}

#[test]
fn a_fiber_ends_at_its_entry() {
    let stack = Mapping::new(1 << 20);
    signal::on_fiber(&stack, |_| {
        chain::run(&chain::rust_links(), |shadow| {
            chain::check(&getcontext(), shadow, Tables::Present);
            let walk = walk::agreed(&getcontext());
            assert!(walk.frames.iter().all(|frame| (stack.start..=stack.end).contains(&frame.sp)));
        });
    });
}

#[test]
fn the_cursor_stays_put_at_the_end() {
    let mut cursor = UnwindCursor::new(&getcontext());
    while cursor.step().unwrap() {}
    let last = format!("{cursor:?}");
    assert_eq!(cursor.step(), Ok(false));
    assert_eq!(format!("{cursor:?}"), last);
}

#[test]
fn traces_skip_frames_and_say_when_the_buffer_was_too_small() {
    chain::run(&[chain::rust_links()[2], SIGNAL, QSORT], |_| {
        let context = getcontext();
        let walk = walk::agreed(&context);
        for skip in 0..walk.frames.len() + 2 {
            for capacity in 0..walk.frames.len() + 2 {
                walk::check_trace(&context, &walk, skip, capacity);
            }
        }
    });
}

#[test]
fn a_trace_begins_in_its_caller() {
    let mut ips = [0; 128];
    let trace = unwind_cursor::trace(&mut ips);
    let name = unwind_cursor::proc_name(ips[0] as u64 - 1, &mut [0; 512]).unwrap().to_string();
    assert!(name.contains("a_trace_begins_in_its_caller") || name.contains("call_once"), "{name}");
    assert_eq!(
        ips[1..trace.len].iter().map(|&ip| ip as u64).collect::<Vec<_>>(),
        walk::libgcc_callers()
    );
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use super::*;
    use unwind_cursor::aarch64::{PC, VG};
    use unwind_cursor::{Error, Location};

    #[test]
    fn signed_return_addresses_are_stripped() {
        for_each_build(
            &["gcc"],
            &["-mbranch-protection=pac-ret", "-mbranch-protection=pac-ret+b-key"],
            |links| {
                check_exact(links);
                chain::run(links, |_| {
                    let (mut cursor, mut signed) = (UnwindCursor::new(&getcontext()), 0);
                    while cursor.step().unwrap() {
                        let Ok(Location::Memory(slot)) = cursor.reg_location(PC) else { continue };
                        // SAFETY: The slot is on this stack, and the write is refused.
                        unsafe {
                            if *(slot as *const u64) != cursor.ip() {
                                signed += 1;
                                assert_eq!(cursor.write_reg(PC, 0), Err(Error::NotWritable(PC)));
                            }
                        }
                    }
                    assert!(signed > 0, "this processor does not sign pointers");
                });
            },
        );
    }

    #[test]
    fn signed_frame_records_are_stripped() {
        let flags = format!("{NO_TABLES} -fno-omit-frame-pointer -mbranch-protection=pac-ret");
        for_each_build(&["gcc"], &[&flags], check_without_tables);
    }

    #[test]
    #[ignore = "needs clang and SVE: tests/run"]
    fn frames_sized_by_the_vector_length_match_the_shadow_stack() {
        for compiler in ["gcc", "clang-19"] {
            for frame_pointers in FRAME_POINTERS {
                let library = Library::build(
                    "links.c",
                    &format!("{compiler} -O2 -march=armv8.2-a+sve {frame_pointers}"),
                );
                let vector_sized = chain::link(&library, "vector_sized");
                chain::run(&[vector_sized, SIGNAL, vector_sized], |shadow| {
                    chain::check(&getcontext(), shadow, Tables::Present);
                });
            }
        }
        const PR_SVE_GET_VL: i32 = 51;
        // SAFETY: This only reads a setting.
        let bytes = unsafe { libc::prctl(PR_SVE_GET_VL) } & 0xffff;
        assert_eq!(UnwindCursor::new(&getcontext()).get_reg(VG), Ok(bytes as u64 / 8));
    }
}
