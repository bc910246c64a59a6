//! The flags and formats of release 0.1.0. That release wrote the samples in `released/`: add new
//! ones, and never rewrite these.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use serde_json::Value;
use support::fixture::Scratch;
use unwind_cursor::symbolize::Backtrace;

use crate::target::{Target, waiters};
use crate::{build_lines, unwind};

const BACKTRACE: &str = include_str!("released/backtrace.txt");
const CRASH_REPORT: &str = include_str!("released/crash.txt");

#[test]
fn every_flag_is_still_taken() {
    let search = "--debug-dir . --debug-dir . --sysroot . --source-map a=b --source-map c=d";
    let stacks = "--no-lines --depth 5 --json";
    // No process has this ID.
    let pid = i32::MAX.to_string();
    let long = "--addresses --functions --demangle --inlines --pretty-print --basenames --json";
    let directory = Scratch::directory();
    for (arguments, missing) in [
        ("symbolize -e absent -a -f -C -i -p -s 10 0x20".into(), "absent"),
        (format!("symbolize --exe absent {long} {search}"), "absent"),
        (format!("symbolize absent {search}"), "absent"),
        (format!("stack {pid} -r --timeout 0.5 {stacks} {search}"), &pid),
        (format!("stack {pid} --registers"), &pid),
        (format!("stack {pid} -g"), &pid),
        (format!("stack {pid} --group"), &pid),
        (format!("core absent -e app -r {stacks} {search}"), "absent"),
        ("core absent --exe app --registers".into(), "absent"),
        ("core absent -g".into(), "absent"),
        ("core absent --group".into(), "absent"),
    ] {
        // An unknown flag would end it with status 2, before it looks for its input.
        unwind(&directory.0, &arguments, "").assert_failure(&[missing]);
    }
    for (arguments, expected) in [
        ("demangle _Z1fv _Z1gv", "f()\ng()\n"),
        ("-V", "unwind "),
        ("--version", "unwind "),
        ("-h", "Usage:"),
        ("help core", "[default: 10000]"),
        ("stack --help", "[default: 2]"),
    ] {
        let out = unwind(&directory.0, arguments, "").clean();
        assert!(out.contains(expected), "{arguments}: {out}");
    }
}

/// A frame's line in a sample, read without the parser under test.
struct SampleFrame<'a> {
    path: &'a str,
    /// In the file, and inside the call unless the frame was interrupted.
    address: u64,
}

impl<'a> SampleFrame<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (path, rest) = line.strip_prefix('#')?.split_once(" [/")?.1.split_once("+0x")?;
        let (address, marks) = rest.split_once(']')?;
        let is_exact = marks.contains("(interrupted)");
        Some(Self { path, address: u64::from_str_radix(address, 16).ok()? - u64::from(!is_exact) })
    }

    /// Where its stand-in says that it is: each word of code has a line of its own.
    fn source(&self) -> String {
        format!("/{}.c:{}", self.path, self.address / 4)
    }
}

/// A sysroot with a stand-in for each file of a sample, which has its path and its build ID.
fn stand_ins(sample: &str, build_id: impl Fn(&str) -> String) -> Scratch {
    let mut files = BTreeMap::<&str, BTreeSet<u64>>::new();
    for frame in sample.lines().filter_map(SampleFrame::parse) {
        files.entry(frame.path).or_default().insert(frame.address / 4);
    }
    let root = Scratch::directory();
    for (path, words) in files {
        let start = (words.first().unwrap() * 4) & !0xfff;
        let mut source = format!(".file 1 \"/{path}.c\"\n.text\n");
        for word in words {
            writeln!(source, ".org {}\n.loc 1 {word}\nnop", word * 4 - start).unwrap();
        }
        std::fs::write(root.0.join("code.s"), source + ".skip 4\n").unwrap();
        let (folder, id) = (Path::new(path).parent().unwrap().display(), build_id(path));
        root.run(&format!(
            "mkdir -p {folder}; \
             $CXX -shared -nostdlib code.s -Wl,-Ttext={start:#x},--build-id=0x{id} -o {path}"
        ));
    }
    root
}

/// The build ID that some line of the sample gives for a file.
fn build_id_in(sample: &str, path: &str) -> String {
    let words = sample.lines().filter(|line| line.contains(path)).flat_map(|line| line.split(' '));
    let mut words = words.map(|word| word.trim_end_matches(')'));
    words.find(|word| word.len() == 40 && hex::decode(word).is_ok()).unwrap().into()
}

#[track_caller]
fn assert_is_symbolized_whole(sample: &str, frames: usize) {
    assert_eq!(sample.lines().filter_map(SampleFrame::parse).count(), frames);
    let root = stand_ins(sample, |path| build_id_in(sample, path));
    let out = unwind(&root.0, "symbolize --sysroot .", sample).clean();
    assert_eq!(out.lines().count(), sample.lines().count(), "{out}");
    for (before, after) in sample.lines().zip(out.lines()) {
        let added = after.strip_prefix(before).expect(after);
        match SampleFrame::parse(before) {
            Some(frame) => assert!(added.ends_with(&frame.source()), "{after}"),
            None => assert_eq!(added, ""),
        }
    }

    // Only the sample's build IDs can tell these from the right files.
    let root = stand_ins(sample, |_| "12345678".into());
    let refused = unwind(&root.0, "symbolize --sysroot .", sample);
    assert_eq!(refused.out, sample);
    assert_eq!(refused.err.matches("from another build").count(), 2, "{}", refused.err);
}

#[test]
fn a_stored_backtrace_is_read_whole_and_written_the_same() {
    let backtrace: Backtrace = BACKTRACE.parse().unwrap();
    assert_eq!((backtrace.frames().len(), backtrace.is_complete()), (14, true));
    assert_eq!(backtrace.stored(), BACKTRACE);
    assert_is_symbolized_whole(BACKTRACE, 14);
}

#[test]
fn a_crash_report_is_read_whole() {
    assert_is_symbolized_whole(CRASH_REPORT, 45);
}

/// For the path of each key, the types that its values have other than null.
type Shape = BTreeMap<String, BTreeSet<&'static str>>;

fn add_to_shape(value: &Value, path: &str, shape: &mut Shape) {
    let types = shape.entry(path.into()).or_default();
    match value {
        Value::Null => {}
        Value::Bool(_) => _ = types.insert("boolean"),
        Value::Number(number) if number.is_f64() => _ = types.insert("fraction"),
        Value::Number(_) => _ = types.insert("integer"),
        Value::String(text) if text.starts_with("0x") => _ = types.insert("address"),
        Value::String(_) => _ = types.insert("string"),
        Value::Array(elements) => {
            types.insert("array");
            for element in elements {
                add_to_shape(element, &format!("{path}[]"), shape);
            }
        }
        Value::Object(members) => {
            types.insert("object");
            for (key, member) in members {
                add_to_shape(member, &format!("{path}.{key}"), shape);
            }
        }
    }
}

fn shape_of(json: &str) -> Shape {
    let (document, mut shape) = (serde_json::from_str::<Value>(json).expect(json), Shape::new());
    assert_eq!(document["version"], 1);
    add_to_shape(&document, "", &mut shape);
    shape
}

/// New keys pass, and so does a value for a key that the sample has only as null.
#[track_caller]
fn assert_has_shape(json: &str, released: Shape) {
    let today = shape_of(json);
    for (path, types) in released {
        let found = today.get(&path).unwrap_or_else(|| panic!("{path} is missing from {json}"));
        assert!(types.is_empty() || *found == types, "{path} is {found:?}, and was {types:?}");
    }
}

#[test]
fn the_json_of_symbolize_keeps_its_keys() {
    let (directory, address) = build_lines("");
    let json = unwind(&directory.0, &format!("symbolize --json -e app {address}"), "").clean();
    assert_has_shape(&json, shape_of(include_str!("released/symbolize.json")));
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_the_json_of_stack_keeps_its_keys() {
    let target = Target::asleep(waiters(""), &["wait", "1"]);
    let arguments = format!("stack {} --json --registers --depth 4", target.id());
    let mut released = shape_of(include_str!("released/stack.json"));
    if !cfg!(target_arch = "x86_64") {
        // The sample has the registers of x86-64.
        released.retain(|path, _| !path.contains(".registers."));
    }
    assert_has_shape(&unwind("/".as_ref(), &arguments, "").out, released);
}

#[test]
#[ignore = "needs qemu and its compiler: tests/run"]
fn the_json_of_core_keeps_its_keys() {
    let directory = Scratch::directory();
    directory.run(
        "aarch64-linux-gnu-g++ -O2 -g -static $FIXTURES/waiters.cpp -o app; \
         ulimit -c unlimited; ! qemu-aarch64 ./app crash 1; mv qemu_app_*.core dump",
    );
    let run = unwind(&directory.0, "core dump --exe app --json --registers --depth 6", "");
    assert_has_shape(&run.out, shape_of(include_str!("released/core.json")));
}
