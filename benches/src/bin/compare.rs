//! Times unwind-cursor beside the other unwinders, and checks every walker's addresses.

use std::path::PathBuf;

use benches::walkers::Walker;
use benches::{chart, costs, programs, table};
use clap::Parser;

/// Times unwind-cursor beside the other unwinders, and checks every walker's addresses.
#[derive(Parser)]
struct Arguments {
    /// Measure only the rows whose names contain one of these. "real" picks the real programs
    rows: Vec<String>,
    /// Measure only these walkers
    #[arg(long, value_delimiter = ',')]
    walkers: Vec<String>,
    /// Draw the 64-frame rows into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> std::io::Result<()> {
    let Arguments { rows, walkers, chart } = Arguments::parse();
    let is_wanted = |name: &str| rows.is_empty() || rows.iter().any(|part| name.contains(part));
    let takes_part =
        |walker: &Walker| walkers.is_empty() || walkers.iter().any(|name| name == walker.name);
    programs::print(is_wanted, takes_part);
    let results: Vec<table::Row> = table::workloads()
        .iter()
        .filter(|workload| is_wanted(&workload.name))
        .map(|workload| workload.measure(takes_part))
        .collect();
    if !results.is_empty() {
        table::print(&results);
    }
    for (_, measure) in costs::ALL.iter().filter(|(name, _)| is_wanted(name)) {
        println!("- {}", measure());
    }
    let is_drawn = |row: &&table::Row| row.name.starts_with("64 ");
    let drawn: Vec<&table::Row> = results.iter().filter(is_drawn).collect();
    chart.map_or(Ok(()), |path| std::fs::write(path, chart::draw(&drawn)))
}
