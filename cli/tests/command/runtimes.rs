//! `unwind stack` on a real JVM, node and LLVM. The tests have none of them for aarch64.

use std::process::Command;

use support::fixture::{self, Scratch};
use support::process;

use crate::target::Target;
use crate::{assert_in_order, unwind};

const SAMPLES: usize = if cfg!(debug_assertions) { 6 } else { 30 };

fn start(program: &str, options: &[&str], source: &str) -> Target {
    // What the program leaves in its directory goes with that.
    let (source, directory) =
        (fixture::root().join("tests/fixtures").join(source), Scratch::directory());
    Target::start(Command::new(program).args(options).arg(source).current_dir(&directory.0))
}

/// It is removed when this is dropped.
fn perf_map(target: &Target) -> Scratch {
    Scratch(format!("/tmp/perf-{}.map", target.id()).into())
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
    assert!(short.len() <= 2 + SAMPLES / 10, "{} are short:\n{}", short.len(), short[0]);
}

#[test]
#[ignore = "needs ptrace and default-jdk-headless: tests/run"]
fn real_kernel_each_thread_of_a_jvm_is_walked_to_its_start_and_its_methods_are_named() {
    let jvm = start("java", &["-XX:+PreserveFramePointer"], "Busy.java");
    assert_threads_reach_their_start(&jvm, "JavaMain");
    let _map = perf_map(&jvm);
    // The JVM writes it only when asked.
    process::succeed(Command::new("jcmd").args([&jvm.id().to_string(), "Compiler.perfmap"]));
    let is_named =
        |text: String| text.contains(" long Busy.spin(int)+0x") && text.contains(" Interpreter+0x");
    assert!((0..30).any(|_| is_named(stacks(&jvm))), "{}", stacks(&jvm));
}

#[test]
#[ignore = "needs ptrace and nodejs: tests/run"]
fn real_kernel_each_thread_of_node_is_walked_to_its_start_and_its_functions_are_named() {
    let node = start("node", &["--perf-basic-prof"], "busy.js");
    let _map = perf_map(&node);
    assert_threads_reach_their_start(&node, "uv_run");
    assert!((0..30).any(|_| stacks(&node).contains("innerWork ")), "{}", stacks(&node));
}

#[test]
#[ignore = "needs ptrace and llvm-19: tests/run"]
fn real_kernel_llvms_code_has_the_names_and_tables_of_gdbs_interface() {
    for kind in ["--jit-kind=mcjit", "--jit-kind=orc"] {
        let text = stacks(&start("lli-19", &[kind], "waiter.ll"));
        assert_in_order(&text, &[" jit_inner+0x", " main+0x", "__libc_start_main"]);
        assert!(!text.contains("guessed"), "{text}");
    }
}
