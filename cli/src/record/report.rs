//! What the user is told, while sampling lasts and afterwards.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{getpgrp, tcgetpgrp};
use unwind_cursor::profile::{Clock, Profile, Statistics};

use super::proc;
use crate::failure::{self, path_text};
use crate::progress::{ERASE_LINE, can_redraw};

const HOTTEST: usize = 10;
/// Of a function's name, so that its line fits 80 columns.
const MAX_CHARACTERS: usize = 68;

/// It is erased when this is dropped.
pub struct Progress {
    /// A program may be writing to the same line, so the progress then keeps to its right edge.
    is_shared: bool,
    next: Duration,
    /// Of what was last drawn.
    width: usize,
}

impl Progress {
    pub fn new(is_shared: bool) -> Self {
        Self { is_shared, next: Duration::from_millis(250), width: 0 }
    }

    pub fn show(&mut self, elapsed: Duration, Statistics { samples, lost, .. }: &Statistics) {
        if elapsed >= self.next {
            self.next = elapsed + Duration::from_millis(500);
            let lost = if *lost > 0 { format!(", {lost} lost") } else { String::new() };
            self.draw(&format!("unwind: {:.1} s, {samples} samples{lost}", elapsed.as_secs_f64()));
        }
    }

    fn draw(&mut self, text: &str) {
        let is_in_background = tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp());
        if !can_redraw() || is_in_background {
            return;
        }
        self.width = self.width.max(text.len());
        let width = self.width;
        let line = match self.is_shared {
            // Save the cursor, go to the right edge and back by the text's width, and return.
            true => format!("\x1b7\x1b[999C\x1b[{width}D{text:>width$}\x1b8"),
            false => format!("{ERASE_LINE}{text}"),
        };
        // The recording can do without it.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.width > 0 {
            self.draw("");
        }
    }
}

/// Off a terminal, this is one line.
pub fn summary(profile: &Profile, paths: &[PathBuf], clock: Clock) {
    let statistics = profile.statistics().unwrap_or_default();
    let paths: Vec<String> = paths.iter().map(|path| path_text(path)).collect();
    let paths = if paths.is_empty() { "nothing".into() } else { paths.join(", ") };
    failure::report(format_args!("wrote {paths}: {statistics}"));
    if !io::stderr().is_terminal() {
        return;
    }
    let percent = |weight: u64| 100.0 * weight as f64 / profile.total() as f64;
    let mut text = String::new();
    for (name, weight) in hottest(profile) {
        let more = if name.chars().count() > MAX_CHARACTERS { "…" } else { "" };
        text += &format!("{:7.1}%  {name:.MAX_CHARACTERS$}{more}\n", percent(weight));
    }
    let _ = io::stderr().write_all(text.as_bytes());
    hints(profile, statistics, clock).for_each(failure::report);
}

/// By the time spent in each function itself.
fn hottest(profile: &Profile) -> Vec<(&str, u64)> {
    let mut weights = HashMap::<&str, u64>::new();
    for stack in profile.stacks() {
        if let Some(function) = stack.calls().find(|call| !call.source.is_inlined) {
            *weights.entry(function.name).or_default() += stack.weight();
        }
    }
    let mut weights = Vec::from_iter(weights);
    weights.sort_unstable_by_key(|&(name, weight)| (Reverse(weight), name));
    weights.truncate(HOTTEST);
    weights
}

/// A cure for whatever spoils over a twentieth of the profile.
fn hints(
    profile: &Profile,
    statistics: Statistics,
    clock: Clock,
) -> impl Iterator<Item = &'static str> {
    let Statistics { samples, lost, cut_short, sampled, unsampled, .. } = statistics;
    let in_unnamed_code = profile.stacks().filter(|stack| {
        let call = stack.calls().next();
        call.is_some_and(|it| it.binary.is_none() && it.address != 0 && it.source.symbol.is_none())
    });
    let in_unnamed_code: u64 = in_unnamed_code.map(|stack| stack.count()).sum();
    let hides_kernel = proc::setting("kernel.perf_event_paranoid") == Some(2);
    let hints = [
        (
            samples == 0 && clock == Clock::Cpu,
            "it used almost no CPU time: --wall shows where it waits",
        ),
        (20 * lost > samples, "samples were lost: try a lower --rate"),
        (
            20 * cut_short > samples,
            "stacks were cut short: --ptrace can finish deep ones, and a JVM needs -XX:+PreserveFramePointer",
        ),
        (
            20 * in_unnamed_code > samples,
            "generated code has no names: give node --perf-basic-prof, or a JVM -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        ),
        (
            hides_kernel && samples > 0 && 20 * unsampled > sampled,
            "(not sampled) is short threads, or time in the kernel, which takes --ptrace, root or kernel.perf_event_paranoid=1",
        ),
    ];
    hints.into_iter().filter_map(|(applies, hint)| applies.then_some(hint))
}
