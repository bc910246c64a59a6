//! The command, run as its users run it.

mod addresses;
mod cores;
mod crashes;
mod debuginfod;
mod demangle;
// It has programs of both architectures.
#[cfg(target_arch = "x86_64")]
mod go;
mod live;
mod loggers;
mod logs;
mod modules;
mod record;
mod released;
#[cfg(target_arch = "x86_64")]
mod runtimes;
mod scene;
mod snapshots;
mod storage;
mod stripped;
mod target;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use support::fixture::{self, Scratch};
use support::process;

struct Run {
    status: Option<i32>,
    bytes: Vec<u8>,
    out: String,
    err: String,
}

fn command() -> Command {
    process::command(env!("CARGO_BIN_EXE_unwind"))
}

fn victim() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_unwind")).with_file_name("examples/victim")
}

/// Runs `unwind` in `directory`, with `arguments` split at spaces.
fn unwind(directory: &Path, arguments: &str, input: impl AsRef<[u8]>) -> Run {
    feed(command().args(arguments.split_whitespace()).current_dir(directory), input.as_ref())
}

fn feed(command: &mut Command, input: &[u8]) -> Run {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().expect("tests/run installs the tools");
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let [out, err] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
    Run { status: output.status.code(), bytes: output.stdout, out, err }
}

impl Run {
    /// The output of a run that had nothing to complain of.
    #[track_caller]
    fn clean(self) -> String {
        assert_eq!((self.status, &*self.err), (Some(0), ""), "{}", self.out);
        self.out
    }

    /// Checks that the run failed with one line, which holds each of `words`.
    #[track_caller]
    fn assert_failure(&self, words: &[&str]) {
        assert_eq!((self.status, self.err.lines().count()), (Some(1), 1), "{}", self.err);
        assert!(words.iter().all(|word| self.err.contains(word)), "{}", self.err);
    }
}

/// A directory with `lines.cpp` built as `app`, and the address of its landmark.
fn build_lines(flags: &str) -> (Scratch, String) {
    let directory = Scratch::directory();
    let symbols = directory.run(&format!(
        "cp $FIXTURES/lines.cpp . && $CXX -O1 -g {flags} -c lines.cpp && $CXX {flags} lines.o -o app && $NM app"
    ));
    let line = symbols.lines().find(|line| line.ends_with(" landmark")).unwrap();
    (directory, line[..16].into())
}

/// A directory with a Go fixture built as `whole`, and stripped as `bare`.
fn build_go(source: &str) -> Scratch {
    let directory = Scratch::directory();
    directory.run(&format!(
        "export GOCACHE=$PWD/cache
        go build -o whole $FIXTURES/{source}
        go build -ldflags='-s -w' -o bare $FIXTURES/{source}"
    ));
    directory
}

fn place(marker: &str) -> String {
    format!("lines.cpp:{}", fixture::line_of("lines.cpp", marker))
}

/// What `-fiCps` must say of the landmark.
fn landmark() -> String {
    let (inner, outer) = (place("landmark"), place("call of audit"));
    format!(
        "void shop::audit<int>(int) at {inner}\n (inlined by) shop::Order::check() at {outer}\n"
    )
}

/// Checks that `log` holds each of `parts`, in order.
#[track_caller]
fn assert_in_order(log: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(log, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("{part}\n{log}")).1);
}
