//! Walks and names in programs and libraries of every linker and layout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use object::{Object, ObjectSection};
use support::chain::{self, Tables};
use support::fixture::{self, Library, Scratch};
use support::process::{self, succeed};
use unwind_cursor::getcontext;

static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--package", "probe"]).current_dir(fixture::root());
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.args(process::emulator().map(|_| "--target=aarch64-unknown-linux-gnu"));
    succeed(&mut cargo);
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("libprobe.a")
});

fn link(command_line: &str) -> PathBuf {
    fixture::build("probe.c", &format!("{command_line} -O2 -Wl,--gc-sections"), &[&PROBE])
}

#[track_caller]
fn check_program(program: &Path) {
    assert_eq!(succeed(&mut process::command(program)), "walked\n");
}

fn check_layouts(linker: &str, layouts: &[&str]) {
    for layout in layouts {
        println!("{layout}");
        check_program(&link(&format!("{linker} {layout}")));
    }
}

const LAYOUTS: [&str; 4] = ["-pie -fPIE", "-no-pie", "-static", "-static-pie -fPIE"];

#[test]
fn programs_linked_by_bfd_walk() {
    check_layouts("gcc -fuse-ld=bfd", &LAYOUTS);
}

#[test]
#[ignore = "needs gold: tests/run"]
fn programs_linked_by_gold_walk() {
    // gold cannot link a static PIE.
    check_layouts("gcc -fuse-ld=gold", &LAYOUTS[..3]);
}

#[test]
#[ignore = "needs clang and lld: tests/run"]
fn programs_linked_by_lld_walk() {
    check_layouts("clang-19 -fuse-ld=lld", &LAYOUTS);
}

#[test]
#[ignore = "needs clang and mold: tests/run"]
fn programs_linked_by_mold_walk() {
    check_layouts("clang-19 -fuse-ld=mold", &LAYOUTS);
}

#[test]
fn a_program_without_an_eh_frame_header_walks() {
    check_layouts("gcc -Wl,--no-eh-frame-hdr", &LAYOUTS[..2]);
}

/// As a linker leaves the header when it cannot sort some FDE.
fn drop_search_table(bytes: &mut [u8]) {
    const OMITTED: u8 = 0xff;
    let file = object::File::parse(&*bytes).unwrap();
    let (start, len) = file.section_by_name(".eh_frame_hdr").unwrap().file_range().unwrap();
    let header = &mut bytes[start as usize..][..len as usize];
    header[2..4].fill(OMITTED);
    header[8..].fill(0);
}

#[test]
fn a_program_without_a_search_table_walks() {
    check_program(&Scratch::edited_copy(&link("gcc"), |bytes| drop_search_table(bytes)).0);
}

#[test]
fn libraries_without_a_search_table_or_a_header_are_walked() {
    let whole = fixture::build_library("links.c", "gcc -O2");
    let without_table = Scratch::edited_copy(&whole, |bytes| drop_search_table(bytes));
    let without_header = fixture::build_library("links.c", "gcc -O2 -Wl,--no-eh-frame-hdr");
    for path in [&without_table.0, &without_header] {
        let library = Library::open(path);
        let links =
            ["saves_all", "with_alloca", "early_exits"].map(|name| chain::link(&library, name));
        chain::run(&links, |shadow| chain::check(&getcontext(), shadow, Tables::Present));
    }
}

#[test]
fn the_library_leaves_the_exception_unwinder_alone() {
    let symbols = succeed(fixture::tool("nm").arg("--defined-only").arg(&*PROBE));
    assert!(symbols.contains("trace_from") && !symbols.contains(" _Unwind_"));
}
