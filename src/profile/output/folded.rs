//! Folded stacks, and the flame graph that is drawn from them.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use super::Profile;

impl Profile {
    /// Writes a line for each stack: its functions from the root on, with `;` between them, and
    /// its weight. A profiler's weights are written as samples at the rate that was asked for.
    ///
    /// A `;` in a name becomes the full-width `；`.
    pub fn write_folded(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        self.folded_lines().try_for_each(|line| writeln!(out, "{line}"))?;
        out.flush()
    }

    /// Writes an interactive flame graph, as SVG.
    #[cfg(feature = "flamegraph")]
    pub fn write_flame_graph(&self, out: impl Write) -> io::Result<()> {
        let mut options = inferno::flamegraph::Options::default();
        let text = |name: &str| crate::text::Text(name.as_bytes()).to_string();
        (options.title, options.deterministic) =
            (format!("{} profile", text(&self.quantity)), true);
        options.subtitle = self.statistics.map(|statistics| statistics.to_string());
        options.count_name =
            if self.statistics.is_some() { "samples".into() } else { text(&self.unit) };
        let mut lines: Vec<String> = self.folded_lines().collect();
        if lines.is_empty() {
            lines.push("(no samples) 1".into());
        }
        inferno::flamegraph::from_lines(
            &mut options,
            lines.iter().map(String::as_str),
            BufWriter::new(out),
        )
    }

    fn folded_lines(&self) -> impl Iterator<Item = String> {
        let mut by_names = BTreeMap::<String, u128>::new();
        for (stack, &(_, weight)) in &self.stacks {
            let calls =
                stack.locations.iter().flat_map(|&location| &self.locations[location].calls);
            let names: Vec<String> = calls.rev().map(|(name, _)| harmless(name)).collect();
            *by_names.entry(names.join(";")).or_default() += u128::from(weight);
        }
        // What one line loses to rounding, the next gains.
        let (period, mut carried) = (u128::from(self.period), u128::from(self.period / 2));
        by_names.into_iter().filter_map(move |(names, weight)| {
            let samples = (carried + weight) / period;
            carried = (carried + weight) % period;
            (samples > 0).then(|| format!("{names} {samples}"))
        })
    }
}

/// Readers of the format take a name's last word for a weight if it is a number, and a line that
/// begins with `# ` for a comment. A space that does not break prevents both.
fn harmless(name: &str) -> String {
    let ends_in_number = name.rsplit(' ').next().is_some_and(|word| word.parse::<f64>().is_ok());
    let name = name.replace(';', "；");
    if ends_in_number || name.starts_with("# ") { name.replace(' ', "\u{a0}") } else { name }
}
