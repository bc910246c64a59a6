//! Real programs: Debian's, unmodified, with `benches/race` preloaded.

use std::process::{Command, Stdio};

use crate::table::figure;
use crate::walkers::{self, Walker};

/// A program and its work.
struct Program {
    name: &'static str,
    /// A part of the path of the process that does the work.
    process: &'static str,
    /// Run in `benches/workloads`.
    command: &'static str,
}

const PROGRAMS: [Program; 6] = [
    Program {
        name: "CPython",
        process: "python",
        command: "env PYTHONMALLOC=malloc /usr/bin/python3 -B interpreter.py",
    },
    Program {
        name: "CPython's modules",
        process: "python",
        command: "/usr/bin/python3 -B modules.py",
    },
    Program { name: "perl", process: "perl", command: "/usr/bin/perl words.pl" },
    Program {
        name: "SQLite",
        process: "sqlite3",
        command: "/usr/bin/sqlite3 -init orders.sql :memory: .quit",
    },
    Program { name: "g++", process: "cc1plus", command: "g++ -O2 -S -o - containers.cpp" },
    Program { name: "clang", process: "clang", command: "clang++-19 -O2 -S -o - containers.cpp" },
];

/// When the walkers walk, and which of ours.
const RACES: [(&str, Walker); 5] = [
    ("allocations", walkers::TRACE),
    ("allocations", walkers::C_BACKTRACE),
    ("allocations", walkers::STEP),
    ("allocations", walkers::C_STEP),
    ("1 kHz", walkers::C_BACKTRACE),
];

/// The times are the mean nanoseconds for a walk.
struct Score {
    theirs: f64,
    ours: f64,
    walks: f64,
    frames: f64,
    differences: f64,
}

impl Program {
    fn race(&self, occasion: &str, walker: Walker) -> Score {
        let own = std::env::current_exe().expect("it has a path");
        let file = own.with_file_name("race-score");
        let _ = std::fs::remove_file(&file);
        let mut words = self.command.split(' ');
        let mut command = Command::new(words.next().expect("a command has a name"));
        command.args(words).current_dir(support::fixture::root().join("benches/workloads"));
        command.env("LD_PRELOAD", own.with_file_name("librace.so")).env("RACE_SCORE", &file);
        command.envs([
            ("RACE_PROGRAM", self.process),
            ("RACE_AT", occasion),
            ("RACE_WALKER", walker.name),
        ]);
        support::process::succeed(command.stdin(Stdio::null()));
        let score = std::fs::read_to_string(file).expect("the race has left its score");
        let mut numbers = score.split(' ').map(|number| number.parse().expect("it is a number"));
        let [theirs, ours, walks, frames, differences] =
            std::array::from_fn(|_| numbers.next().expect("it has five"));
        Score { theirs, ours, walks, frames, differences }
    }
}

/// Prints, as Markdown, how many times as fast as Debian's `unw_backtrace` each walker is.
pub fn print(is_wanted: impl Fn(&str) -> bool, takes_part: impl Fn(&Walker) -> bool) {
    let programs = Vec::from_iter(
        PROGRAMS.iter().filter(|program| is_wanted(&format!("real {}", program.name))),
    );
    let races = Vec::from_iter(RACES.into_iter().filter(|(_, walker)| takes_part(walker)));
    if programs.is_empty() || races.is_empty() {
        return;
    }
    let titles = races.iter().map(|(occasion, walker)| format!(" {}, {occasion} |", walker.name));
    println!("| times as fast (ns a walk) | frames |{}", String::from_iter(titles));
    println!("| --- | --: |{}", " --: |".repeat(races.len()));
    let (mut products, mut walks, mut differences) = (vec![1.0; races.len()], 0.0, 0.0);
    for program in &programs {
        let scores =
            Vec::from_iter(races.iter().map(|&(occasion, walker)| program.race(occasion, walker)));
        print!("| {} | {:.0} |", program.name, scores[0].frames / scores[0].walks);
        for (score, product) in scores.iter().zip(&mut products) {
            print!(" {} ({:.0}) |", figure(Some(score.theirs / score.ours)), score.ours);
            *product *= score.theirs / score.ours;
            (walks, differences) = (walks + score.walks, differences + score.differences);
        }
        println!();
    }
    let mean =
        |product: f64| format!(" {} |", figure(Some(product.powf(1.0 / programs.len() as f64))));
    println!("| geometric mean | |{}", String::from_iter(products.into_iter().map(mean)));
    println!("\nThe addresses differed in {differences} of {walks} walks.\n");
}
