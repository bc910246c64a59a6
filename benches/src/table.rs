//! The main table: every walker on every kind of stack.

use std::time::Duration;

use crate::stack::{self, Limit, Place, Shape, Stacks, Tally};
use crate::walkers::{self, ALL, OURS, Walker};

/// The walkers take turns. Noise only adds time, so each seed's fastest round counts, and then the
/// mean of the seeds.
const SEEDS: u64 = 3;
const ROUNDS: usize = 8;
const ROUND: Duration = Duration::from_millis(6);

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
    stacks: Stacks,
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
    let fiber =
        Stacks { frames: 63, functions: stack::with_large_frames(), place: Place::Fiber, ..plain };
    let kinds = [
        ("64 frames", plain),
        ("8 frames", Stacks { frames: 8, ..plain }),
        ("640 frames", Stacks { frames: 640, ..plain }),
        ("40,960 sites", Stacks { functions: stack::linked(), ..plain }),
        ("4 libraries", Stacks { functions: &stack::IN_LIBRARIES, ..plain }),
        ("frame pointers", Stacks { functions: stack::with_frame_pointers(), ..plain }),
        ("declared fiber", Stacks { place: Place::DeclaredFiber, ..fiber }),
        ("other fiber", fiber),
        ("in a handler", Stacks { in_handler: true, ..plain }),
    ];
    let made_up = kinds.into_iter().flat_map(|(kind, stacks)| {
        [Shape::Same, Shape::Trunk, Shape::Random].map(|shape| Workload {
            name: format!("{kind}, {shape:?}").to_lowercase(),
            stacks: Stacks { shape, ..stacks },
        })
    });
    made_up.collect()
}

impl Workload {
    /// Runs the walkers that `is_wanted` picks.
    pub fn measure(&self, is_wanted: impl Fn(&Walker) -> bool) -> Row {
        // A walker that is wrong once has no time at all.
        let mut times = ALL.map(|walker| is_wanted(&walker).then_some(0.0));
        for seed in 0..SEEDS {
            let mut fastest = [f64::MAX; ALL.len()];
            for (index, &walker) in (0..ROUNDS).flat_map(|_| ALL.iter().enumerate()) {
                match times[index].and_then(|_| self.round(walker, seed).nanoseconds_per_frame()) {
                    Some(time) => fastest[index] = fastest[index].min(time),
                    None => assert!(
                        times[index].take().is_none() || index >= OURS,
                        "{} is wrong",
                        walker.name
                    ),
                }
            }
            times =
                std::array::from_fn(|index| Some(times[index]? + fastest[index] / SEEDS as f64));
        }
        Row { name: self.name.clone(), times }
    }

    fn round(&self, walker: Walker, seed: u64) -> Tally {
        // The others' caches hold a few hundred functions at most, and are soon as warm as they get.
        let has_large_cache = ALL[..=OURS].iter().any(|other| other.name == walker.name);
        let stacks = self.stacks;
        // unw_backtrace's cache is the thread's own, so it must meet nearly every function again.
        let sightings = if has_large_cache { 8 * stacks.functions.len() } else { 512 };
        let warm_up = sightings.checked_div(stacks.drawn_anew()).unwrap_or(16);
        stacks.walk(walker, warm_up, Limit::Time(ROUND), seed)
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
