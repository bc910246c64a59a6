//! A profile's stacks: put in, read back, merged, limited and viewed.

use std::collections::BTreeMap;
use std::time::Duration;

use unwind_cursor::Error;
use unwind_cursor::profile::{Clock, Entry, Profile, Statistics, View};
use unwind_cursor::remote::{AddressSpace, RemoteModule};

use crate::folded;

/// Generated code, with a name for each 16 bytes from 16 on.
struct Named<'a>(&'a [&'a str]);

impl AddressSpace for Named<'_> {
    fn read(&self, address: u64, _: &mut [u8]) -> Result<(), Error> {
        Err(Error::UnreadableMemory(address))
    }

    fn module_at(&self, _: u64) -> Option<RemoteModule> {
        None
    }

    fn generated_name(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        let name = self.0.get((address as usize / 16).checked_sub(1)?)?;
        Some((address & !15, name.as_bytes().into()))
    }
}

/// `stack` is as a folded line has it.
fn add(profile: &mut Profile, stack: &str, weight: u64, thread: u32) {
    let names: Vec<&str> = stack.split(';').collect();
    let ips: Vec<usize> = (1..=names.len()).rev().map(|number| 16 * number + 8).collect();
    profile.add_remote(&Named(&names), Entry::new(&ips, weight).thread(thread, "worker"));
}

fn text(view: View<'_>) -> String {
    let mut text = Vec::new();
    view.write_folded(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn merged_profiles_have_the_stacks_of_a_plain_map() {
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let mut halves = [(); 2].map(|()| Profile::new("events", "count"));
    for _ in 0..2000 {
        let names: Vec<&str> =
            (0..random.usize(1..6)).map(|_| ["a", "b", "c"][random.usize(..3)]).collect();
        let (stack, weight, thread) = (names.join(";"), random.u64(1..9), random.u32(1..3));
        add(&mut halves[random.usize(..2)], &stack, weight, thread);
        let (count, sum) = expected.entry((stack, thread)).or_insert((0, 0));
        (*count, *sum) = (*count + 1, *sum + weight);
    }
    let [mut profile, other] = halves;
    profile.merge(&other).unwrap();
    let read = profile.stacks().map(|stack| {
        let mut names: Vec<&str> = stack.calls().map(|call| call.name).collect();
        names.reverse();
        ((names.join(";"), stack.thread().unwrap().0), (stack.count(), stack.weight()))
    });
    assert_eq!(BTreeMap::from_iter(read), expected);

    let error =
        profile.merge(&Profile::of_time(Clock::Wall, Duration::from_millis(1))).unwrap_err();
    assert_eq!(
        error.to_string(),
        "a profile of events in count cannot take in one of wall in nanoseconds"
    );
}

#[test]
fn statistics_add_up_and_show_the_time_that_has_no_stack() {
    let mut profile = Profile::of_time(Clock::Cpu, Duration::from_millis(1));
    let mut statistics = Statistics::default();
    (statistics.sampled, statistics.unsampled) = (Duration::from_secs(1), Duration::from_millis(9));
    profile.add_statistics(statistics);
    assert_eq!(profile.total(), 0);

    (statistics.lost, statistics.unsampled) = (7, Duration::from_millis(30));
    profile.add_statistics(statistics);
    assert_eq!(text(profile.view()), "(lost) 7\n(not sampled) 30\n");
    assert_eq!(profile.statistics().unwrap().unsampled, Duration::from_millis(39));
}

#[test]
fn past_the_limit_light_calls_give_way_and_no_weight_is_lost() {
    let mut profile = Profile::new("events", "count").with_memory_limit(100_000);
    profile.add_statistics(Default::default());
    for number in 0..10_000 {
        add(&mut profile, &format!("main;cold;rare{number};rarer"), 1, number + 2);
        add(&mut profile, if number < 5000 { "main;early" } else { "main;late" }, 3, 1);
    }
    assert!(profile.stacks().count() < 1000 && profile.statistics().unwrap().dropped > 9000);
    let lines = BTreeMap::from_iter(folded(&profile));
    assert_eq!(
        (lines["main;early"], lines["main;late"], profile.total()),
        (15_000, 15_000, 40_000)
    );
    assert!(lines["main;cold;(dropped)"] > 9000);
    assert!(text(profile.view().by_thread(true)).contains("worker (1);main;late 15000\n"));

    let mut crowd = Profile::new("events", "count").with_memory_limit(100_000);
    (0..5000).for_each(|thread| add(&mut crowd, "main;serve;work", 1, thread));
    assert_eq!(text(crowd.view()), "main;serve;work 5000\n");

    let mut least = Profile::new("events", "count").with_memory_limit(0);
    add(&mut least, "main;work", 5, 1);
    assert_eq!(text(least.view()), "(dropped) 5\n");
}

#[test]
fn a_stack_can_be_cut_short_or_missing_or_named_late() {
    let mut profile = Profile::of_time(Clock::Cpu, Duration::from_nanos(10));
    for process in [1, 2] {
        profile.add_remote(
            &Named(&[]),
            Entry::new(&[24], 20).interrupted().cut_short().process(process),
        );
    }
    profile.add(Entry::without_stack("(lost)", 30));
    profile.name_generated_code(2, &Named(&["late"]));
    assert_eq!(text(profile.view()), "(cut short);0x18 2\n(cut short);late 2\n(lost) 3\n");
    let cut = profile.stacks().filter(|stack| stack.is_cut_short());
    assert_eq!(Vec::from_iter(cut.map(|stack| stack.process())), [Some(1), Some(2)]);
}

#[test]
fn a_view_can_leave_out_each_runtimes_outer_frames() {
    for (runtime, own) in [
        ("app+0x1040;__libc_start_main_impl;__libc_start_call_main", "main;start;clone"),
        ("app+0x1040;__libc_start_main;libc.so.6+0x271ca", "main;libc.so.6+0x100"),
        (
            "clone3;start_thread;execute_native_thread_routine;void std::__invoke_impl<void>()",
            "work",
        ),
        (
            "main;std::rt::lang_start;std::sys::backtrace::__rust_begin_short_backtrace;core::ops::function::FnOnce::call_once",
            "app::main",
        ),
        ("runtime.goexit.abi0;runtime.main", "main.main"),
        ("_start", "__libc_start_main"),
    ] {
        let mut profile = Profile::new("events", "count");
        for thread in [1, 2] {
            add(&mut profile, &format!("{runtime};{own}"), 1, thread);
        }
        let view = profile.view().runtime_frames(false);
        assert_eq!(text(view), format!("{own} 2\n"));
        assert_eq!(text(view.by_thread(true)), format!("worker (1);{own} 1\nworker (2);{own} 1\n"));
    }
}

#[test]
fn a_flame_graph_has_both_ends_of_a_very_deep_stack_unless_that_is_a_hair() {
    for (others, expected) in [(1, [1, 998, 1, 1]), (1000, [1, 49, 1, 0])] {
        let (mut profile, mut svg) = (Profile::new("events", "count"), Vec::new());
        add(&mut profile, &format!("first;{}last", "again;".repeat(5000)), 1, 1);
        add(&mut profile, "first;other", others, 1);
        profile.write_flame_graph(&mut svg).unwrap();
        let svg = String::from_utf8(svg).unwrap();
        let boxes = |name: &str| svg.matches(&format!("<title>{name} (")).count();
        assert_eq!(["first", "again", "(more frames)", "last"].map(boxes), expected);
    }
}
