//! What a stripped program writes, resolved where only its debug file is.

use std::ffi::c_void;
use std::fs::File;

use support::fixture::{self, Library, Scratch};
use support::{process, signal};
use unwind_cursor::profile::{Entry, Profile};
use unwind_cursor::symbolize::{Backtrace, Style, Symbolizer};
use unwind_cursor::{Context, native};

use crate::{Run, assert_in_order, feed, unwind, victim};

/// A stripped build of `private.c`, which is loaded but has been deleted. `symbols` has its debug
/// file, and `whole` the library as it was built.
pub struct Shipped {
    pub directory: Scratch,
    library: Library,
}

impl Shipped {
    pub fn new(flags: &str) -> Self {
        let built = fixture::build_library("private.c", &format!("gcc -O2 -g {flags}"));
        let directory = Scratch::directory();
        directory.run(&format!(
            "mkdir symbols whole; cp {} whole/lib.so; $OBJCOPY -S whole/lib.so lib.so; \
             $OBJCOPY --only-keep-debug whole/lib.so symbols/lib.so.debug",
            built.display()
        ));
        Self { library: Library::open(&directory.0.join("lib.so")), directory }
    }

    /// The library's two frames.
    fn backtrace(&self) -> Backtrace {
        type Callback = extern "C" fn(&mut Option<Backtrace>);
        extern "C" fn capture(backtrace: &mut Option<Backtrace>) {
            *backtrace = Some(Backtrace::capture_with(1, 2));
        }
        let (exported, mut backtrace) = (self.library.address("exported"), None);
        // SAFETY: That is its signature.
        let exported: extern "C" fn(Callback, &mut Option<Backtrace>) =
            unsafe { std::mem::transmute(exported as *const c_void) };
        exported(capture, &mut backtrace);
        backtrace.unwrap()
    }

    pub fn profile(&self) -> Profile {
        let ips = Vec::from_iter(self.backtrace().frames().iter().map(|frame| frame.ip as usize));
        let mut profile = Profile::new("alloc_space", "bytes");
        profile.add(Entry::new(&ips, 700).count(3).thread(7, "worker"));
        profile
    }

    fn symbolize(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        self.directory.run("rm -f lib.so");
        unwind(&self.directory.0, &format!("symbolize {arguments}"), input)
    }
}

pub fn places() -> [String; 3] {
    ["call of callback", "call of tucked_in", "call of unexported"]
        .map(|marker| format!("private.c:{}", fixture::line_of("private.c", marker)))
}

#[test]
fn a_printed_backtrace_is_resolved_in_every_style() {
    let shipped = Shipped::new("");
    let resolved = shipped.backtrace().resolve(&mut Symbolizer::new());
    for style in [Style::short(), Style::full(), Style::short().color(true)] {
        let printed = resolved.display(style).to_string();
        assert!(!printed.contains("private.c"), "{printed}");
        let log: String = printed.lines().map(|row| format!("job 3: [/api] {row}\n")).collect();
        let out = shipped.symbolize("--debug-dir symbols", log).clean();
        let [inner, middle, outer] = &places();
        let parts =
            [" in tucked_in", inner, "inlined by unexported", middle, " in exported", outer];
        assert_in_order(&out, &parts);
    }
}

#[test]
fn a_printed_frame_says_that_it_was_interrupted() {
    let (shipped, mut printed) = (Shipped::new(""), String::new());
    signal::in_handler(|ucontext| {
        let mut context = Context::from_signal(ucontext);
        context.set_reg(native::IP, shipped.library.address("exported")).unwrap();
        printed = Backtrace::from_context(&context, 0, 1).to_string();
    });
    let out = shipped.symbolize("--debug-dir symbols", printed).clean();
    assert!(out.contains(" in exported at "), "{out}");
}

#[test]
fn the_panic_of_a_stripped_program_is_resolved() {
    let directory = Scratch::directory();
    directory
        .run(&format!("mkdir home; ln -s {0} home/app; $OBJCOPY -S {0} app", victim().display()));
    let log = feed(process::command(directory.0.join("app")).arg("hooked-panic"), b"").err;
    assert!(log.contains("given up") && !log.contains("victim::die"), "{log}");
    directory.run("rm app");
    // libc's debug information is slow to read.
    let own: String = log.split_inclusive('\n').filter(|row| !row.contains("libc.so")).collect();
    let out = unwind(&directory.0, "symbolize --debug-dir home", own).clean();
    assert_in_order(&out, &["given up", "victim::die", "victim::main"]);
}

#[test]
fn folded_stacks_get_the_names_that_they_lack() {
    let (shipped, mut folded) = (Shipped::new(""), Vec::new());
    shipped.profile().write_folded(&mut folded).unwrap();
    assert!(folded.starts_with(b"exported;lib.so+0x"));
    let out = shipped.symbolize("--debug-dir symbols", &folded).clean();
    assert_eq!(out, "exported;unexported;tucked_in 700\n");
    let without = shipped.symbolize("", &folded);
    assert!(without.bytes == folded && without.err.contains("lib.so: no such file"));
}

#[test]
#[ignore = "needs golang-go and lld: tests/run"]
fn a_pprof_profile_gets_its_names_and_lines() {
    // In the second, the code's offset is not its address. The third has two segments of code.
    let layouts = ["", "-Wl,-z,noseparate-code,-Ttext-segment=0x7d0000000", "-Wl,-Ttext=0x34560"];
    // lld's code begins in the file's first page. The cross compiler does not find lld.
    for flags in layouts.into_iter().chain(process::emulator().is_none().then_some("-fuse-ld=lld"))
    {
        let shipped = Shipped::new(flags);
        let path = |name: &str| shipped.directory.0.join(name);
        let pprof = |options: &str| {
            shipped.directory.run(&format!("HOME=$PWD go tool pprof -raw {options}"))
        };
        shipped.profile().write_pprof(File::create(path("field.pb.gz")).unwrap()).unwrap();
        let before = pprof("-symbolize=none field.pb.gz");
        assert!(!before.contains("[FN]") && !before.contains("unexported"), "{before}");

        let [inner, middle, outer] = &places();
        for directory in ["symbols", "whole"] {
            let run = shipped.symbolize(&format!("--debug-dir {directory} field.pb.gz"), "");
            std::fs::write(path("home.pb.gz"), &run.bytes).unwrap();
            run.clean();
            let after = pprof("-symbolize=none home.pb.gz");
            let parts = [
                "tucked_in ",
                inner,
                "unexported ",
                middle,
                " exported ",
                outer,
                "[FN][FL][LN][IN]",
            ];
            assert_in_order(&after, &parts);
            let samples = |raw: &str| raw.split_once("Locations").unwrap().0.to_owned();
            assert_eq!(samples(&after), samples(&before));
        }
        // With nothing claimed, pprof looks for itself, by the mapping's start. Go 1.19's can do
        // that only for code that begins a page, which lld's does not.
        if !flags.contains("lld") {
            assert_in_order(
                &pprof("whole/lib.so field.pb.gz"),
                &["unexported ", inner, " exported "],
            );
        }
    }
}

#[test]
fn a_pprof_profile_is_not_resolved_by_another_build_nor_if_it_is_damaged() {
    let (shipped, mut profile) = (Shipped::new(""), Vec::new());
    shipped.profile().write_pprof(&mut profile).unwrap();
    let other = fixture::build_library("private.c", "gcc -O1 -g");
    shipped.directory.run(&format!("mkdir other; cp {} other/lib.so", other.display()));
    let refused = shipped.symbolize("--debug-dir other", &profile);
    assert!(refused.err.contains("from another build"), "{}", refused.err);
    assert!(refused.bytes == profile);

    let cut_short = shipped.symbolize("", &profile[..profile.len() - 20]);
    cut_short.assert_failure(&["not readable as a pprof profile"]);
}
