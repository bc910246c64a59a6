//! `unwind stack` on a real JVM and a real node. The tests have neither for aarch64.

use std::process::Command;

use support::fixture;

use crate::target::Target;
use crate::unwind;

const SAMPLES: usize = 30;

fn start(program: &str, options: &[&str], source: &str) -> Target {
    let source = fixture::root().join("tests/fixtures").join(source);
    Target::start(Command::new(program).args(options).arg(source).current_dir(fixture::directory()))
}

fn stacks(target: &Target) -> String {
    unwind("/".as_ref(), &format!("stack {} --no-lines", target.id()), "").out
}

/// A stop can come in a stub that nothing describes, so a few samples may be cut short.
fn assert_threads_reach_their_start(target: &Target, landmark: &str) {
    let is_whole = |text: &String| {
        let mut threads = text.trim_end().split("\n\n");
        let is_start = |line: &str| ["clone", "_start", "java+"].iter().any(|it| line.contains(it));
        text.contains(landmark) && threads.all(|it| it.lines().last().is_some_and(is_start))
    };
    let short: Vec<String> =
        (0..SAMPLES).map(|_| stacks(target)).filter(|it| !is_whole(it)).collect();
    assert!(short.len() <= SAMPLES / 5, "{} are short:\n{}", short.len(), short[0]);
}

#[test]
#[ignore = "needs ptrace and default-jdk-headless: tests/run"]
fn real_kernel_each_thread_of_a_jvm_is_walked_to_its_start() {
    let jvm = start("java", &["-XX:+PreserveFramePointer", "-XX:-UsePerfData"], "Busy.java");
    assert_threads_reach_their_start(&jvm, "JavaMain");
}

#[test]
#[ignore = "needs ptrace and nodejs: tests/run"]
fn real_kernel_each_thread_of_node_is_walked_to_its_start() {
    assert_threads_reach_their_start(&start("node", &[], "busy.js"), "uv_run");
}
