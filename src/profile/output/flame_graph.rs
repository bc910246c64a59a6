//! Flame graphs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, BufWriter, Write};

use super::outline::Outline;
use super::{Profile, View};
use crate::text::Text;

/// Of a taller stack, the middle is left out: nobody could scroll through it.
const MAX_HEIGHT: usize = 1000;
/// What fills a screen. A browser opens a graph at its top, where a taller one has only hairs.
const SCREEN_HEIGHT: usize = 50;
/// As a percentage of the whole: some five pixels.
const HAIR_WIDTH: f64 = 0.4;
const MORE: &str = "(more frames)";

impl Profile {
    /// Writes an interactive flame graph, as SVG. It is 50 calls tall, or as tall as the calls that
    /// have 0.4% of the weight. Of a stack with over 1,000, it shows the 500 at each end.
    /// `(more frames)` stands for what is left out.
    pub fn write_flame_graph(&self, out: impl Write) -> io::Result<()> {
        self.view().write_flame_graph(out)
    }
}

impl<'a> View<'a> {
    /// The heading of the flame graph.
    pub fn title(self, title: &'a str) -> Self {
        Self { title: Some(title), ..self }
    }

    /// As [`Profile::write_flame_graph`] does.
    pub fn write_flame_graph(self, out: impl Write) -> io::Result<()> {
        let (profile, text) = (self.profile, |name: &str| Text(name.as_bytes()).to_string());
        let mut options = inferno::flamegraph::Options::default();
        options.title = self.title.map_or(format!("{} profile", text(&profile.quantity)), text);
        options.subtitle = profile.statistics().map(|statistics| statistics.to_string());
        options.count_name = text(if profile.period.is_some() { "samples" } else { &profile.unit });
        options.deterministic = true;
        // The end of a C++ name is its parameters.
        options.text_truncate_direction = inferno::flamegraph::TextTruncateDirection::Right;

        let names_at =
            |at: u32| profile.locations.calls(at).iter().map(|it| it.0.clone()).collect();
        let lines = lines(Outline::new(self, names_at), options.min_width);
        let lines = lines.iter().map(String::as_str);
        inferno::flamegraph::from_lines(&mut options, lines, BufWriter::new(out))
    }
}

/// Calls that are under `min_width` percent of the whole are not drawn.
fn lines(mut outline: Outline, min_width: f64) -> Vec<String> {
    let mut widths = outline.counts.clone();
    outline.tree.accumulate(&mut widths);
    let [least, hair] = [min_width, HAIR_WIDTH].map(|it| (widths[0] as f64 * it / 100.0) as u64);
    // Their callers get their counts. That bounds the text, which inferno needs all at once.
    for node in outline.tree.nodes().rev().filter(|&node| widths[node as usize] < least) {
        let caller = outline.tree.caller(node) as usize;
        if caller != 0 {
            let count = std::mem::take(&mut outline.counts[node as usize]);
            outline.counts[caller] = outline.counts[caller].saturating_add(count);
        }
    }
    let (mut depths, mut height) = (vec![0; outline.tree.len()], SCREEN_HEIGHT);
    for node in outline.tree.nodes().filter(|&node| widths[node as usize] >= hair) {
        depths[node as usize] = depths[outline.tree.caller(node) as usize] + 1;
        height = height.max(depths[node as usize]);
    }

    let mut counts = BTreeMap::<String, u64>::new();
    let Ok(()) = outline.try_for_each::<Infallible>(|names, count| {
        let mut shown = names[..names.len().min(height)].to_vec();
        shown.extend((names.len() > height).then_some(MORE));
        if shown.len() > MAX_HEIGHT {
            shown.splice(MAX_HEIGHT / 2..shown.len() - MAX_HEIGHT / 2, [MORE]);
        }
        let sum = counts.entry(shown.join(";")).or_default();
        *sum = sum.saturating_add(count);
        Ok(())
    });
    if counts.is_empty() {
        counts.insert("(no samples)".into(), 1);
    }
    counts.into_iter().map(|(stack, count)| stack + &format!(" {count}")).collect()
}
