//! `unwind record`, on programs that know where their time goes.

mod believing;
mod conduct;
mod generated_pages;
mod outputs;
mod pacing;
#[cfg(target_arch = "x86_64")]
mod runtimes;
mod shares;
mod stacks;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use support::fixture::{self, Scratch};

use crate::{Run, command, feed};

/// The options for each way of sampling.
const PERF: &str = "";
const PTRACE: &str = "--ptrace";

fn shares() -> PathBuf {
    fixture::build("shares.c", "gcc -O2 -g -pthread -fomit-frame-pointer", &[])
}

/// `words` are split at spaces, and `SHARES` among them is that program.
fn record_command(directory: &Scratch, words: &str) -> Command {
    let mut record = command();
    let word = |word: &str| if word == "SHARES" { shares() } else { word.into() };
    record.arg("record").args(words.split_whitespace().map(word)).current_dir(&directory.0);
    // A shell's background job ignores these, and so would the program.
    let heed_keys = || {
        for signal in [libc::SIGINT, libc::SIGTSTP] {
            // SAFETY: No handler is installed.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called after a fork.
    unsafe { record.pre_exec(heed_keys) };
    record
}

/// Each stack, with its count.
struct Folded(Vec<(String, u64)>);

/// For a run that must succeed, by whichever way is allowed.
fn record(directory: &Scratch, words: &str) -> (Run, Folded) {
    let run = feed(&mut record_command(directory, &format!("-o out.folded {words}")), b"");
    assert!(run.status == Some(0) && run.err.contains("wrote out.folded"), "{}", run.err);
    (run, Folded::read(directory))
}

/// For one that must not fall back on another `way`.
fn record_by(way: &str, directory: &Scratch, words: &str) -> (Run, Folded) {
    let (run, folded) = record(directory, &format!("{way} {words}"));
    assert!(!run.err.contains("sampling with"), "{}", run.err);
    (run, folded)
}

impl Folded {
    fn read(directory: &Scratch) -> Self {
        let text = std::fs::read_to_string(directory.0.join("out.folded")).unwrap();
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        Self(lines.map(|(stack, count)| (stack.into(), count.parse().unwrap())).collect())
    }

    /// Of the stacks that hold all of `parts`.
    fn count(&self, parts: &[&str]) -> u64 {
        let lines = self.0.iter().filter(|(stack, _)| parts.iter().all(|it| stack.contains(it)));
        lines.map(|(_, count)| count).sum()
    }

    fn percent(&self, parts: &[&str]) -> f64 {
        100.0 * self.count(parts) as f64 / self.count(&[]) as f64
    }
}

impl std::fmt::Debug for Folded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let end = |stack: &str| stack.len().saturating_sub(100);
        let mut lines = self.0.iter();
        lines.try_for_each(|(stack, count)| {
            writeln!(f, "{stack:.100} … {} {count}", &stack[end(stack)..])
        })
    }
}
