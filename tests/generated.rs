//! Code that a JIT registers and withdraws.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use support::chain::{self, Link, Tables};
use support::fixture::{Library, Mapping};
use support::generated::link as generate;
use support::{process, walk};
use unwind_cursor::jit::{GeneratedCode, RegistrationError};
use unwind_cursor::{Error, UnwindCursor, getcontext, proc_name};

fn check_link(link: Link, name: &str) {
    chain::run(&[link, link], |shadow| {
        chain::check(&getcontext(), shadow, Tables::Present);
        walk::step_to(&mut UnwindCursor::new(&getcontext()), name);
    });
}

fn check_generations(memory: &Mapping, callers: &[Link]) {
    for (size, name) in [(32, "first"), (96, "second"), (48, "third")] {
        let (link, registration) = generate(memory, size, name);
        check_link(link, name);
        chain::run(&[&[link], callers, &[link], callers].concat(), |shadow| {
            chain::check(&getcontext(), shadow, Tables::Present);
        });
        drop(registration);
        assert_eq!(proc_name(memory.start, &mut []), Err(Error::NoName(memory.start)));
    }
}

#[test]
fn other_code_at_the_same_address_gets_its_own_rules_and_name() {
    check_generations(&Mapping::new(4096), &[]);
}

#[test]
fn code_generated_into_a_librarys_array_is_not_taken_for_the_librarys() {
    let library = Library::build("links.c", "gcc -O2 -DWITH_ARENA");
    let start = library.address("arena").next_multiple_of(4096);
    let arena = ManuallyDrop::new(Mapping { start, end: start + 4096 });
    check_generations(&arena, &[chain::link(&library, "plain")]);
}

#[test]
fn code_comes_and_goes_while_other_threads_walk() {
    let is_over = AtomicBool::new(false);
    let churn = |rounds: &mut dyn Iterator<Item = usize>| {
        let memory = Mapping::new(4096);
        for round in rounds {
            let name = format!("generation {round}");
            let (link, _registration) = generate(&memory, 16 + 16 * (round % 6) as u8, &name);
            check_link(link, &name);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| churn(&mut (0..).take_while(|_| !is_over.load(Relaxed))));
        }
        let last = scope.spawn(|| churn(&mut (0..process::scaled(4000)))).join();
        is_over.store(true, Relaxed);
        last.unwrap();
    });
}

#[test]
fn each_of_100_000_ranges_has_its_name_until_it_is_withdrawn() {
    let count = if cfg!(debug_assertions) { 10_000 } else { 100_000 };
    let memory = Mapping::new(count * 16);
    let starts = || (memory.start..memory.end).step_by(16);
    let register = |start: u64| {
        GeneratedCode::new(start..start + 12)
            .name(start..start + 12, format!("{start:x}"))
            .register()
    };
    let mut registrations: Vec<_> = starts().map(|start| register(start).unwrap()).collect();

    let mut is_kept = [true, false].into_iter().cycle();
    registrations.retain(|_| is_kept.next().unwrap());
    for (index, start) in starts().enumerate() {
        let name_at =
            |address: u64| proc_name(address, &mut [0; 16]).ok().map(|name| name.to_string());
        assert_eq!(name_at(start + 11), (index % 2 == 0).then(|| format!("{start:x}")));
        assert_eq!(name_at(start + 12), None);
    }
}

#[test]
fn bad_descriptions_are_refused_by_their_cause() {
    let memory = Mapping::new(4096);
    let at = |start: u64, end: u64| memory.start + start..memory.start + end;
    let refusal = |code: GeneratedCode| code.register().unwrap_err();
    let _first = GeneratedCode::new(at(64, 128)).register().unwrap();
    assert_eq!(refusal(GeneratedCode::new(at(8, 8))), RegistrationError::BadRange);
    assert_eq!(refusal(GeneratedCode::new(at(0, 65))), RegistrationError::Overlap(at(64, 128)));
    assert_eq!(
        refusal(GeneratedCode::new(at(0, 64)).eh_frame(&[1, 2, 3])),
        RegistrationError::NoFde
    );
    let overlapping = GeneratedCode::new(at(0, 64)).name(at(0, 9), "a").name(at(8, 16), "b");
    assert_eq!(refusal(overlapping), RegistrationError::MisplacedName("b".into()));
}
