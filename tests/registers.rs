//! Reading and changing registers, writing them through, and resuming.

use std::cell::Cell;

use support::chain::{self, Link, QSORT, Relay, SIGNAL, SIGNAL_ON_ALTERNATE_STACK};
use support::fixture::Library;
use support::signal;
use unwind_cursor::{
    Context, Error, Location, Register, UnwindCursor, aarch64, getcontext, native, x86_64,
};

const RESULT: Register = native::ALL[0];
const FOREIGN: Register = if cfg!(target_arch = "x86_64") { aarch64::X19 } else { x86_64::RBX };

fn at_relay(context: &Context, relay: &Relay) -> UnwindCursor {
    let mut cursor = UnwindCursor::new(context);
    while (cursor.ip(), cursor.sp()) != relay.own {
        assert_eq!(cursor.step(), Ok(true));
    }
    cursor
}

fn new_value(register: Register) -> u64 {
    0xfeed_0000 + u64::from(register.dwarf_number())
}

fn new_values() -> Vec<u64> {
    native::CALLEE_SAVED.iter().map(|&register| new_value(register)).collect()
}

#[test]
fn a_frame_in_a_call_has_only_the_registers_that_calls_keep() {
    signal::in_handler(|ucontext| {
        let mut cursor = UnwindCursor::new(&Context::from_signal(ucontext));
        assert!(cursor.get_reg(RESULT).is_ok());
        assert_eq!(cursor.step(), Ok(true));
        for &register in native::ALL.iter().filter(|&&register| register != aarch64::VG) {
            let is_kept = native::CALLEE_SAVED.contains(&register)
                || [native::IP, native::SP].contains(&register);
            let expected = if is_kept { None } else { Some(Error::UnknownRegister(register)) };
            assert_eq!(cursor.get_reg(register).err(), expected);
            assert_eq!(cursor.reg_location(register).err(), expected);
        }
    });
}

#[test]
fn a_register_of_the_other_architecture_is_refused() {
    let mut context = getcontext();
    let mut cursor = UnwindCursor::new(&context);
    let refused = Some(Error::ForeignRegister(FOREIGN));
    assert_eq!(
        [
            cursor.get_reg(FOREIGN).err(),
            cursor.set_reg(FOREIGN, 1).err(),
            cursor.reg_location(FOREIGN).err()
        ],
        [refused; 3]
    );
    assert_eq!([context.get_reg(FOREIGN).err(), context.set_reg(FOREIGN, 1).err()], [refused; 2]);
}

#[test]
fn set_reg_changes_the_view_and_later_steps_but_not_the_stack() {
    let library = Library::build("links.c", "gcc -O2");
    let register = native::CALLEE_SAVED[0];
    let mut planted = 0;
    let returned = chain::run(&[chain::link(&library, "plain")], |shadow| {
        let mut cursor = at_relay(&getcontext(), &shadow[1]);
        let untouched = cursor.clone();
        cursor.step().unwrap();
        cursor.set_reg(register, 7).unwrap();
        assert_eq!(
            (cursor.get_reg(register), cursor.reg_location(register)),
            (Ok(7), Ok(Location::Computed))
        );
        cursor.step().unwrap();
        assert_eq!(
            (cursor.ip(), cursor.get_reg(register)),
            (shadow[0].own.0, Ok(7)),
            "`plain` does not save it"
        );

        cursor.set_reg(native::IP, untouched.ip()).unwrap();
        cursor.set_reg(native::SP, untouched.sp()).unwrap();
        cursor.step().unwrap();
        assert_eq!(
            (cursor.ip(), cursor.sp()),
            shadow[1].caller,
            "the walk goes on from the frame that was set"
        );
        planted = shadow[0].planted().next().unwrap().1;
    });
    assert_eq!(returned.callee_saved[0], planted);
}

#[test]
fn locations_name_the_slot_or_the_register_that_holds_the_value() {
    let library = Library::build("links.c", "gcc -O2");
    chain::run(&[chain::link(&library, "saves_all")], |shadow| {
        let context = getcontext();
        let mut first = UnwindCursor::new(&context);
        for &register in native::CALLEE_SAVED {
            assert_eq!(first.reg_location(register), Ok(Location::Register(register)));
            // SAFETY: The write is refused.
            assert_eq!(unsafe { first.write_reg(register, 0) }, Err(Error::NotWritable(register)));
        }
        let cursor = at_relay(&context, &shadow[0]);
        assert_eq!(cursor.reg_location(native::SP), Ok(Location::Computed));
        for (register, value) in shadow[0].planted().chain([(native::IP, shadow[0].own.0)]) {
            let Ok(Location::Memory(slot)) = cursor.reg_location(register) else {
                panic!("{register} is not saved")
            };
            assert!((shadow[1].own.1..shadow[0].own.1).contains(&slot), "{register}");
            // SAFETY: The slot is in a live frame of this stack.
            assert_eq!(unsafe { *(slot as *const u64) }, value);
        }
    });
}

#[test]
fn a_written_register_has_the_new_value_when_its_frame_goes_on() {
    let library = Library::build("links.c", "gcc -O2 -fomit-frame-pointer");
    let returned = chain::run(&[chain::link(&library, "saves_some"), QSORT], |shadow| {
        let mut cursor = at_relay(&getcontext(), &shadow[0]);
        for &register in native::CALLEE_SAVED {
            // SAFETY: The relay only reports these registers, and `saves_some` uses none that it has not saved.
            unsafe { cursor.write_reg(register, new_value(register)) }.unwrap();
            assert_eq!(cursor.get_reg(register), Ok(new_value(register)));
        }
    });
    assert_eq!(returned.callee_saved[..], new_values());
}

fn resume_outermost_relay(context: &Context, shadow: &[Relay]) {
    let mut cursor = at_relay(context, &shadow[0]);
    for &register in native::CALLEE_SAVED.iter().step_by(2).chain([&RESULT]) {
        cursor.set_reg(register, new_value(register)).unwrap();
    }
    // SAFETY: The abandoned frames only leak, and the relay only reports its registers.
    panic!("{:?}", unsafe { cursor.resume() });
}

fn check_resume(links: &[Link], resume: impl Fn(&[Relay])) {
    let mut expected = [0; native::CALLEE_SAVED.len()];
    let returned = chain::run(links, |shadow| {
        for (index, (register, planted)) in shadow[0].planted().enumerate() {
            expected[index] = if index % 2 == 0 { new_value(register) } else { planted };
        }
        resume(shadow);
    });
    assert_eq!((returned.result, returned.callee_saved), (new_value(RESULT), expected));
}

#[test]
fn an_outer_frame_resumes_with_changed_registers() {
    check_resume(&chain::rust_links(), |shadow| resume_outermost_relay(&getcontext(), shadow));
}

#[test]
fn resuming_above_signal_frames_restores_the_mask_and_leaves_the_alternate_stack() {
    support::process::isolated(|| {
        for from_handlers_context in [false, true] {
            check_resume(&chain::rust_links(), |shadow| {
                signal::catching(
                    libc::SIGURG,
                    0,
                    || signal::raise(libc::SIGURG),
                    |ucontext| {
                        assert!(signal::is_blocked(libc::SIGURG));
                        let context = if from_handlers_context {
                            Context::from_signal(ucontext)
                        } else {
                            getcontext()
                        };
                        resume_outermost_relay(&context, shadow);
                    },
                );
            });
            assert!(!signal::is_blocked(libc::SIGURG));
        }
        check_resume(&[SIGNAL, SIGNAL_ON_ALTERNATE_STACK, SIGNAL], |shadow| {
            resume_outermost_relay(&getcontext(), shadow)
        });
    });
}

#[test]
fn an_interrupted_frame_goes_on_with_a_register_written_or_resumed() {
    fn trap_and_report() -> u64 {
        let value: u64;
        // SAFETY: The handler steps over the trap.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("ud2", inout("rax") 1u64 => value);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("udf 0", inout("x0") 1u64 => value);
        }
        value
    }
    static RESUMES: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    extern "C" fn handler(_: i32, _: *mut libc::siginfo_t, ucontext: *mut libc::c_void) {
        // SAFETY: The kernel passed the context, and the trapping code expects these changes.
        unsafe {
            let mut cursor = UnwindCursor::new(&Context::from_signal(&*ucontext.cast()));
            let after_trap = cursor.ip() + if cfg!(target_arch = "x86_64") { 2 } else { 4 };
            assert_eq!(cursor.get_reg(RESULT), Ok(1));
            if RESUMES.swap(true, std::sync::atomic::Ordering::Relaxed) {
                cursor.set_reg(native::IP, after_trap).unwrap();
                cursor.set_reg(RESULT, 3).unwrap();
                cursor.resume().unwrap();
            }
            cursor.write_reg(native::IP, after_trap).unwrap();
            cursor.write_reg(RESULT, 2).unwrap();
        }
    }
    signal::install(libc::SIGILL, 0, handler);
    assert_eq!([trap_and_report(), trap_and_report()], [2, 3]);
}

#[test]
fn a_frame_whose_registers_were_lost_is_not_resumed() {
    let library = Library::build(
        "links.c",
        "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fno-omit-frame-pointer",
    );
    chain::run(&[chain::link(&library, "plain")], |shadow| {
        // SAFETY: The call is refused.
        let refusal = unsafe { at_relay(&getcontext(), &shadow[0]).resume() };
        assert_eq!(refusal, Err(Error::UnknownRegister(native::CALLEE_SAVED[0])));
    });
}

#[test]
fn a_calls_arguments_are_popped_only_on_the_way_to_a_landing_pad() {
    /// Takes the cursor at `pusher`, and the landing pad.
    type Edit = fn(&mut UnwindCursor, u64);
    thread_local!(static PLAN: Cell<Option<(Edit, u64)>> = const { Cell::new(None) });
    extern "C" fn callee() {
        let (mut cursor, (edit, pad)) = (UnwindCursor::new(&getcontext()), PLAN.get().unwrap());
        support::walk::step_to(&mut cursor, "pusher");
        edit(&mut cursor, pad);
        // SAFETY: This frame has nothing to drop, and `pusher` only measures its stack pointer.
        panic!("{:?}", unsafe { cursor.resume() });
    }
    fn set(cursor: &mut UnwindCursor, values: &[(Register, u64)]) {
        values.iter().for_each(|&(register, value)| cursor.set_reg(register, value).unwrap());
    }
    use native::{IP, SP};
    let cases: [(Edit, u64); 8] = [
        (|_, _| {}, 16),
        (|at, pad| set(at, &[(IP, pad)]), 1000),
        (|at, pad| set(at, &[(IP, pad + 4), (IP, pad)]), 1000),
        (|at, pad| set(at, &[(IP, pad), (IP, at.ip())]), 16),
        (|at, pad| set(at, &[(IP, pad), (SP, at.sp())]), 1016),
        (|at, pad| set(at, &[(SP, at.sp()), (IP, pad)]), 1016),
        // SAFETY: The frame is live, and can go on there.
        (|at, pad| unsafe { at.write_reg(IP, pad) }.unwrap(), 1000),
        (
            |at, pad| {
                set(at, &[(IP, pad)]);
                let mut caller = at.clone();
                assert_eq!((caller.step(), caller.resume_sp()), (Ok(true), Ok(caller.sp())));
            },
            1000,
        ),
    ];
    let library = Library::build("pusher.c", "gcc -O2");
    // SAFETY: That is its signature.
    let pusher: extern "C" fn(extern "C" fn()) -> u64 =
        unsafe { std::mem::transmute(library.address("pusher")) };
    for (number, (edit, expected)) in cases.into_iter().enumerate() {
        PLAN.set(Some((edit, library.address("pusher_pad"))));
        assert_eq!(pusher(callee), expected, "case {number}");
    }
}
