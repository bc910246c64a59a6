//! What each writer makes of a profile, as other programs read it.

use std::fs::File;

use support::chain;
use support::fixture::{Library, Mapping, Scratch};
use unwind_cursor::Module;
use unwind_cursor::jit::GeneratedCode;
use unwind_cursor::profile::{Entry, Profile};

use crate::folded;

const NAMES: [&str; 5] = ["a;b", "<script>&\"'", "two\nlines", "query 17", "# note"];

/// A stack for each of the odd names, with weights 100, 200 and so on, and one through C.
fn odd_profile(library: &Library) -> Profile {
    let (code, mut profile) = (Mapping::new(4096), Profile::new("alloc_space", "bytes"));
    let starts = (code.start..).step_by(16);
    let named = starts
        .clone()
        .zip(NAMES)
        .fold(GeneratedCode::new(code.start..code.end), |code, (start, name)| {
            code.name(start..start + 16, name)
        });
    let _registration = named.register().unwrap();
    for (number, start) in (1..6).zip(starts) {
        profile.add(
            Entry::new(&[start as usize], 100 * number).interrupted().count(2).thread(7, "w<\n"),
        );
    }
    chain::run(&[chain::link(library, "plain")], |shadow| {
        profile.add(Entry::new(&[shadow[1].caller.0 as usize], 500))
    });
    profile
}

#[test]
fn names_stay_single_frames_in_folded_stacks() {
    let profile = odd_profile(&Library::build("links.c", "gcc -O2 -g"));
    let expected = [
        ("#\u{a0}note", 500),
        ("<script>&\"'", 200),
        ("a；b", 100),
        ("plain", 500),
        ("query\u{a0}17", 400),
        (r"two\x0alines", 300),
    ];
    assert_eq!(folded(&profile), expected.map(|(name, weight)| (name.into(), weight)));
    assert_eq!(profile.total(), 2000);
}

#[test]
#[ignore = "needs xmllint: tests/run"]
fn names_stay_text_in_a_flame_graph() {
    let (directory, profile) =
        (Scratch::directory(), odd_profile(&Library::build("links.c", "gcc -O2 -g")));
    profile.write_flame_graph(File::create(directory.0.join("odd.svg")).unwrap()).unwrap();
    for title in [
        "<script>&\"' (200 bytes",
        "a；b (100 bytes",
        "query\u{a0}17 (400 bytes",
        "all (2,000 bytes",
    ] {
        let titles = "for n in 1 2 3 4 5 6 7; do xmllint --xpath \"string((//*[local-name()='title'])[$n])\" odd.svg; done";
        assert!(directory.run(titles).contains(title), "{title}");
    }
    Profile::new("<", "&")
        .write_flame_graph(File::create(directory.0.join("empty.svg")).unwrap())
        .unwrap();
    directory.run("xmllint --noout empty.svg");
}

#[test]
#[ignore = "needs golang-go: tests/run"]
fn pprof_reads_the_same_totals_names_lines_and_labels() {
    let (directory, library) = (Scratch::directory(), Library::build("links.c", "gcc -O2 -g"));
    odd_profile(&library)
        .write_pprof(File::create(directory.0.join("odd.pb.gz")).unwrap())
        .unwrap();
    let pprof =
        |options: &str| directory.run(&format!("HOME=$PWD go tool pprof {options} odd.pb.gz"));

    let top = pprof("-top -unit=B");
    assert!(
        top.contains("of 2000B total")
            && pprof("-top -sample_index=samples").contains("of 11 total"),
        "{top}"
    );
    for (name, weight) in NAMES.iter().zip(1..) {
        let is_its = |line: &str| {
            line.ends_with(&name.replace('\n', r"\x0a")) && line.contains(&format!(" {weight}00B "))
        };
        assert!(top.lines().any(is_its), "{name}\n{top}");
    }
    let (raw, module) = (pprof("-raw"), Module::containing(library.address("plain")).unwrap());
    let build_id: String =
        module.build_id().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
    for part in [&*build_id, "links.c:", "thread:[w<\\x0a]", "thread_id:[7]"] {
        assert!(raw.contains(part), "{part}\n{raw}");
    }
}
