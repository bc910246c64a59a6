//! Flame graphs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, BufWriter, Write};

use super::outline::Outline;
use super::{Profile, View};
use crate::text::Text;

/// Of a taller stack, the middle is left out: nobody could scroll through it.
const MAX_HEIGHT: usize = 1000;

impl Profile {
    /// Writes an interactive flame graph, as SVG. Of a stack with over 1,000 calls, it shows the
    /// 500 at each end.
    pub fn write_flame_graph(&self, out: impl Write) -> io::Result<()> {
        self.view().write_flame_graph(out)
    }
}

impl View<'_> {
    /// As [`Profile::write_flame_graph`] does.
    pub fn write_flame_graph(self, out: impl Write) -> io::Result<()> {
        let (profile, text) = (self.profile, |name: &str| Text(name.as_bytes()).to_string());
        let mut options = inferno::flamegraph::Options::default();
        options.title = self.title.map_or(format!("{} profile", text(&profile.quantity)), text);
        options.subtitle = profile.statistics().map(|statistics| statistics.to_string());
        options.count_name = text(if profile.period.is_some() { "samples" } else { &profile.unit });
        options.deterministic = true;

        let names_at =
            |at: u32| profile.locations.calls(at).iter().map(|it| it.0.clone()).collect();
        let lines = lines(without_slivers(Outline::new(self, names_at), options.min_width));
        let lines = lines.iter().map(String::as_str);
        inferno::flamegraph::from_lines(&mut options, lines, BufWriter::new(out))
    }
}

/// Gives its caller the count of each call that is under `percent` of the whole, and so would not be
/// drawn. That bounds the text, which inferno needs all at once.
fn without_slivers(mut outline: Outline, percent: f64) -> Outline {
    let mut widths = outline.counts.clone();
    outline.tree.accumulate(&mut widths);
    let least = (widths[0] as f64 * percent / 100.0) as u64;
    for node in outline.tree.nodes().rev().filter(|&node| widths[node as usize] < least) {
        let caller = outline.tree.caller(node) as usize;
        if caller != 0 {
            outline.counts[caller] += std::mem::take(&mut outline.counts[node as usize]);
        }
    }
    outline
}

fn lines(outline: Outline) -> Vec<String> {
    let mut counts = BTreeMap::<String, u64>::new();
    let Ok(()) = outline.try_for_each::<Infallible>(|names, count| {
        let stack = if names.len() > MAX_HEIGHT {
            let (outer, inner) = (&names[..MAX_HEIGHT / 2], &names[names.len() - MAX_HEIGHT / 2..]);
            [outer, &["(more frames)"], inner].concat().join(";")
        } else {
            names.join(";")
        };
        let sum = counts.entry(stack).or_default();
        *sum = sum.saturating_add(count);
        Ok(())
    });
    if counts.is_empty() {
        counts.insert("(no samples)".into(), 1);
    }
    counts.into_iter().map(|(stack, count)| stack + &format!(" {count}")).collect()
}
