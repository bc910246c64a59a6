//! Times unwind-cursor beside the other unwinders, and checks every walker's addresses.

use std::path::PathBuf;

use benches::{chart, costs, parser, table};
use clap::Parser;

#[global_allocator]
static ALLOCATOR: parser::Sampled = parser::Sampled;

/// Times unwind-cursor beside the other unwinders, and checks every walker's addresses.
#[derive(Parser)]
struct Arguments {
    /// Measure only the rows whose names contain one of these
    rows: Vec<String>,
    /// Measure only these walkers
    #[arg(long, value_delimiter = ',')]
    walkers: Vec<String>,
    /// Draw the 64-frame rows and the parser's into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> std::io::Result<()> {
    let Arguments { rows, walkers, chart } = Arguments::parse();
    let is_wanted = |name: &str| rows.is_empty() || rows.iter().any(|part| name.contains(part));
    let results: Vec<table::Row> = table::workloads()
        .iter()
        .filter(|workload| is_wanted(&workload.name))
        .map(|workload| {
            workload.measure(|walker| {
                walkers.is_empty() || walkers.iter().any(|name| name == walker.name)
            })
        })
        .collect();
    if !results.is_empty() {
        table::print(&results);
    }
    for (_, measure) in costs::ALL.iter().filter(|(name, _)| is_wanted(name)) {
        println!("- {}", measure());
    }
    let is_drawn = |row: &&table::Row| row.name.starts_with("64 ") || row.name.starts_with("syn");
    let drawn: Vec<&table::Row> = results.iter().filter(is_drawn).collect();
    chart.map_or(Ok(()), |path| std::fs::write(path, chart::draw(&drawn)))
}
