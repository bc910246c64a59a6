//! The main table: every walker on every kind of stack.

use std::time::Duration;

use crate::clock::median;
use crate::parser;
use crate::stack::{self, Limit, Shape, Stacks, Tally};
use crate::walkers::{self, ALL, OURS, Walker};

/// The walkers take turns, so that a noisy moment cannot favour one. The median round counts.
const ROUNDS: u64 = 7;
const ROUND: Duration = Duration::from_millis(25);

/// Each of our walkers, and the one of libunwind's that it is held against.
const RATIOS: [(Walker, Walker); 4] = [
    (walkers::TRACE, walkers::UNW_BACKTRACE),
    (walkers::STEP, walkers::UNW_BACKTRACE),
    (walkers::STEP, walkers::UNW_STEP),
    (walkers::STEP_REGISTERS, walkers::UNW_STEP_REGISTERS),
];

/// One kind of stack.
pub struct Workload {
    /// As the table shows it.
    pub name: String,
    /// `None` for the parser.
    stacks: Option<Stacks>,
}

/// A workload's results.
pub struct Row {
    /// The workload's.
    pub name: String,
    /// Nanoseconds per frame for each of [`ALL`], or `None` if it cannot walk these stacks.
    pub times: [Option<f64>; ALL.len()],
}

/// All of them, in the table's order.
pub fn workloads() -> Vec<Workload> {
    let plain = Stacks::plain(64, Shape::Same);
    let kinds = [
        ("64 frames", plain),
        ("8 frames", Stacks { frames: 8, ..plain }),
        ("640 frames", Stacks { frames: 640, ..plain }),
        ("40,960 sites", Stacks { functions: stack::linked(), ..plain }),
        ("4 libraries", Stacks { functions: &stack::IN_LIBRARIES, ..plain }),
        ("in a handler", Stacks { in_handler: true, ..plain }),
    ];
    let made_up = kinds.into_iter().flat_map(|(kind, stacks)| {
        [Shape::Same, Shape::Trunk, Shape::Random].map(|shape| Workload {
            name: format!("{kind}, {shape:?}").to_lowercase(),
            stacks: Some(Stacks { shape, ..stacks }),
        })
    });
    made_up.chain([Workload { name: "syn's allocations".into(), stacks: None }]).collect()
}

impl Workload {
    /// Runs the walkers that `is_wanted` picks.
    pub fn measure(&self, is_wanted: impl Fn(&Walker) -> bool) -> Row {
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|round| ALL.map(|walker| is_wanted(&walker).then(|| self.round(walker, round))?))
            .collect();
        let times = std::array::from_fn(|index| {
            let times: Option<Vec<f64>> = rounds.iter().map(|round| round[index]).collect();
            let walker = &ALL[index];
            assert!(
                times.is_some() || index >= OURS || !is_wanted(walker),
                "{} is wrong",
                walker.name
            );
            times.map(median)
        });
        Row { name: self.name.clone(), times }
    }

    fn round(&self, walker: Walker, round: u64) -> Option<f64> {
        let Some(stacks) = self.stacks else {
            if walker.needs_frame_pointers {
                return None;
            }
            let parse = move || {
                let is_quick = walker.name != walkers::UNW_STEP.name
                    && walker.name != walkers::UNW_STEP_REGISTERS.name;
                let wrong =
                    if round == 0 || is_quick { parser::walk(walker, round == 0).wrong } else { 0 };
                Tally { wrong, ..parser::walk(walker, false) }.nanoseconds_per_frame()
            };
            return std::thread::spawn(parse).join().expect("the parser does not panic");
        };
        // unw_backtrace's cache is the thread's own, so it must meet nearly every function again.
        let has_large_cache = ALL[..=OURS].iter().any(|other| other.name == walker.name);
        let sightings = if has_large_cache { 10 * stacks.functions.len() } else { 1024 };
        let drawn = if stacks.shape == Shape::Random {
            stacks.frames - 5
        } else {
            (stacks.frames - 5).min(8)
        };
        let warm_up = if stacks.shape == Shape::Same { 16 } else { sightings / drawn };
        stacks.walk(walker, warm_up, Limit::Time(ROUND), round).nanoseconds_per_frame()
    }
}

impl Row {
    /// A walker's nanoseconds per frame.
    pub fn time(&self, walker: Walker) -> Option<f64> {
        self.times[ALL.iter().position(|other| other.name == walker.name)?]
    }
}

/// Three significant digits, or a dash.
pub fn figure(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value @ ..10.0) => format!("{value:.2}"),
        Some(value @ ..100.0) => format!("{value:.1}"),
        Some(value) => format!("{value:.0}"),
    }
}

/// Prints the times and the ratios, as Markdown.
pub fn print(rows: &[Row]) {
    let names = ALL.map(|walker| walker.name.to_owned());
    print_table("ns per frame", &names, rows, |row| row.times.map(figure).to_vec());
    let names = RATIOS.map(|(ours, theirs)| format!("{} : {}", ours.name, theirs.name));
    print_table("times as fast", &names, rows, |row| {
        RATIOS
            .map(|(ours, theirs)| figure(row.time(theirs).zip(row.time(ours)).map(|(a, b)| a / b)))
            .to_vec()
    });
}

fn print_table(title: &str, columns: &[String], rows: &[Row], cells: impl Fn(&Row) -> Vec<String>) {
    let line = |first: &str, cells: &[String]| {
        let pad =
            |(cell, column): (&String, &String)| format!(" {cell:>0$} |", column.len().max(5));
        println!("| {first:<20} |{}", cells.iter().zip(columns).map(pad).collect::<String>());
    };
    line(title, columns);
    line("---", &vec!["--:".into(); columns.len()]);
    rows.iter().for_each(|row| line(&row.name, &cells(row)));
    println!();
}
