//! Processes to look at, and what other tools see in them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use support::{fixture, process};

use crate::unwind;

/// It is killed when this is dropped.
pub struct Target {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

pub fn waiters(flags: &str) -> PathBuf {
    fixture::build("waiters.cpp", &format!("g++ -O2 -g -pthread {flags}"), &[])
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Target {
    /// Waits for its first line.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut target = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        assert_eq!(target.line(), "ready");
        target
    }

    /// Also waits until no thread runs.
    pub fn asleep(program: impl AsRef<Path>, arguments: &[&str]) -> Self {
        let target = Self::start(Command::new(program.as_ref()).args(arguments));
        wait_until("all threads sleep", || !target.states().contains('R'));
        target
    }

    pub fn line(&mut self) -> String {
        (&mut self.output).lines().next().unwrap().unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A letter for each thread, as from ps.
    pub fn states(&self) -> String {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let stats = threads
            .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        stats.filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next()).collect()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: No memory is involved, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// Ends its input, and returns its last line.
    pub fn finish(mut self) -> String {
        self.child.stdin.take();
        self.line()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// For each thread, some numbers for each frame.
pub type Stacks = BTreeMap<u64, Vec<Vec<u64>>>;

fn number(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// Each frame's address and `registers`, by the command.
pub fn ours(arguments: &str, registers: &[&str]) -> Stacks {
    stacks_in(&document(arguments), registers)
}

fn document(arguments: &str) -> Value {
    let run = unwind("/".as_ref(), &format!("{arguments} --json --no-lines --registers"), "");
    serde_json::from_str(&run.out).expect(&run.err)
}

fn stacks_in(document: &Value, registers: &[&str]) -> Stacks {
    let stacks = document["stacks"].as_array().unwrap().iter().map(|stack| {
        assert_eq!(stack["cut_short"], Value::Null);
        assert_eq!([0, 1].map(|at| &stack["frames"][at]["interrupted"]), [true, false]);
        let frames = stack["frames"].as_array().unwrap().iter().map(|frame| {
            let values = registers.iter().map(|&register| &frame["registers"][register]);
            [&frame["address"]]
                .into_iter()
                .chain(values)
                .map(|value| number(value.as_str().unwrap()))
                .collect()
        });
        (stack["threads"][0]["id"].as_u64().unwrap(), frames.collect())
    });
    stacks.collect()
}

/// `thread_in` finds the ID in a line that starts a thread, and a frame's line starts with `#`.
fn parse(output: &str, thread_in: impl Fn(&str) -> Option<&str>) -> Stacks {
    let mut stacks: Vec<(u64, Vec<Vec<u64>>)> = Vec::new();
    for line in output.lines() {
        if let Some(id) = thread_in(line) {
            stacks.push((id.parse().unwrap(), Vec::new()));
        } else if let Some(stack) = stacks.last_mut().filter(|_| line.starts_with('#')) {
            stack.1.push(line.split_whitespace().skip(1).map(number).collect());
        }
    }
    stacks.into_iter().collect()
}

fn by_eu_stack(arguments: &str) -> Stacks {
    let output =
        crate::feed(Command::new("eu-stack").args(["-q", "-n0"]).args(arguments.split(' ')), b"")
            .out;
    parse(&output, |line| line.strip_prefix("TID ")?.strip_suffix(':'))
}

const CALLEE_SAVED: &[&str] = if cfg!(target_arch = "x86_64") {
    &["rsp", "rbx", "rbp", "r12", "r13", "r14", "r15"]
} else {
    &["sp", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29"]
};

/// Without libc's debug information, gdb invents no frames for tail calls.
pub fn by_gdb(arguments: &str, registers: &[&str]) -> Stacks {
    let formats = "%lx ".repeat(1 + registers.len());
    let print = format!("printf \"# {formats}\\n\", $pc, ${}", registers.join(", $"));
    let mut gdb = Command::new("gdb-multiarch");
    gdb.args([
        "-batch",
        "-nx",
        "-iex",
        "set debug-file-directory /none",
        "-ex",
        "set backtrace past-main",
        "-ex",
    ]);
    let output = process::succeed(
        gdb.arg(format!("thread apply all frame apply all -q {print}")).args(arguments.split(' ')),
    );
    let mut stacks = parse(&output, |line| {
        let rest = line.strip_prefix("Thread ")?;
        let rest = rest.split_once("LWP ").or(rest.split_once("process "))?.1;
        rest.split([')', ' ']).next()
    });
    // Those of inlined calls repeat the frame that they are in.
    stacks.values_mut().for_each(Vec::dedup);
    stacks
}

/// `[ours, eu-stack's, gdb's]`
#[track_caller]
pub fn assert_all_agree([own, eu_stack, gdb]: [String; 3]) {
    let document = document(&own);
    let (mut addresses, mut theirs) = (stacks_in(&document, &[]), by_eu_stack(&eu_stack));
    assert!(addresses.values().all(|frames| frames.len() > 3));
    if cfg!(target_arch = "aarch64") {
        // The signal trampoline has no CFI, and eu-stack goes astray there. gdb judges what is beyond.
        cut_at_signal_frames(&mut addresses, &document);
        cut_at_signal_frames(&mut theirs, &document);
    }
    assert_eq!(addresses, theirs);
    assert_eq!(stacks_in(&document, CALLEE_SAVED), by_gdb(&gdb, CALLEE_SAVED));
}

/// Drops the frames that, by the `document`, are beyond a signal frame.
fn cut_at_signal_frames(stacks: &mut Stacks, document: &Value) {
    for stack in document["stacks"].as_array().unwrap() {
        let callers = &stack["frames"].as_array().unwrap()[1..];
        if let Some(at) = callers.iter().position(|frame| frame["interrupted"] == true) {
            let id = stack["threads"][0]["id"].as_u64().unwrap();
            stacks.entry(id).or_default().truncate(1 + at);
        }
    }
}

/// Programs of each kind, with the arguments that have them wait.
pub fn programs() -> Vec<(PathBuf, Vec<&'static str>)> {
    let python = "import ctypes, sys, threading; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1)); \
                  threading.Thread(target=threading.Event().wait).start(); print('ready', flush=True); input()";
    vec![
        (waiters(""), vec!["wait", "4"]),
        (waiters(""), vec!["handler", "2"]),
        (waiters("-static"), vec!["wait", "2"]),
        (crate::victim(), vec!["wait", "thread"]),
        ("/usr/bin/python3".into(), vec!["-c", python]),
        ("/bin/bash".into(), vec!["-c", "f() { echo ready; read; }; for x in 1; do f; done"]),
    ]
}
