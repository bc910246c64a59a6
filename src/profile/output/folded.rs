//! Folded stacks, and the flame graph that is drawn from them.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use super::{Location, Profile, named};
use crate::objects::search::path_of;
use crate::symbolize::{Binary, Symbolizer};
use crate::text::{Hex, unescape};

const BUILD_ID: &str = " (BuildId: ";

impl Profile {
    /// Writes a line for each stack: its functions from the root on, with `;` between them, and
    /// its weight. A profiler's weights are written as samples at the rate that was asked for.
    ///
    /// A `;` in a name becomes the full-width `；`. A frame without a name is written as
    /// `file+0xADDRESS (BuildId: ID)`, which [`resolve_folded`] can name later.
    pub fn write_folded(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        self.folded_lines(true).try_for_each(|line| writeln!(out, "{line}"))?;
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
        let mut lines: Vec<String> = self.folded_lines(false).collect();
        if lines.is_empty() {
            lines.push("(no samples) 1".into());
        }
        inferno::flamegraph::from_lines(
            &mut options,
            lines.iter().map(String::as_str),
            BufWriter::new(out),
        )
    }

    fn folded_frames(&self, location: &Location, with_build_ids: bool) -> String {
        let frames = frames(location.calls.iter().map(|(name, _)| name));
        let is_unnamed = location.calls.last().is_some_and(|(_, call)| call.symbol.is_none());
        match location.mapping.and_then(|mapping| self.mappings[mapping].1.build_id()) {
            Some(id) if with_build_ids && is_unnamed && location.calls.len() == 1 => {
                format!("{frames}{BUILD_ID}{})", Hex(id))
            }
            _ => frames,
        }
    }

    fn folded_lines(&self, with_build_ids: bool) -> impl Iterator<Item = String> {
        let mut by_names = BTreeMap::<String, u128>::new();
        for (stack, &(_, weight)) in &self.stacks {
            let names: Vec<String> = (stack.locations.iter().rev())
                .map(|&location| self.folded_frames(&self.locations[location], with_build_ids))
                .collect();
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

/// Takes a line of [`Profile::write_folded`], without its ending, and names the frames that have no
/// name. `None` if it is no such line, or has no such frame. Not signal-safe.
///
/// A file that is out of reach is one of the symbolizer's warnings.
pub fn resolve_folded(line: &str, symbolizer: &mut Symbolizer) -> Option<String> {
    let (stack, weight) = line.rsplit_once(' ')?;
    weight.parse::<u128>().ok()?;
    stack.split(';').find_map(unnamed_frame)?;
    let resolved = stack.split(';').map(|frame| {
        let calls =
            unnamed_frame(frame).and_then(|(binary, address)| named(symbolizer, &binary, address));
        calls.map_or(frame.into(), |calls| frames(calls.iter().map(|(name, _)| name)))
    });
    Some(format!("{} {weight}", resolved.collect::<Vec<_>>().join(";")))
}

fn unnamed_frame(frame: &str) -> Option<(Binary, u64)> {
    let (place, id) = frame.strip_suffix(')')?.rsplit_once(BUILD_ID)?;
    let (file, address) = place.rsplit_once("+0x")?;
    let (address, id) = (u64::from_str_radix(address, 16).ok()?, hex::decode(id).ok()?);
    Some((Binary::new(path_of(&unescape(&file.replace('；', ";"))), Some(&id)), address))
}

/// `names` are innermost first.
fn frames<'a>(names: impl DoubleEndedIterator<Item = &'a String>) -> String {
    names.rev().map(|name| harmless(name)).collect::<Vec<_>>().join(";")
}

/// Readers of the format take a name's last word for a weight if it is a number, and a line that
/// begins with `# ` for a comment. A space that does not break prevents both.
fn harmless(name: &str) -> String {
    let ends_in_number = name.rsplit(' ').next().is_some_and(|word| word.parse::<f64>().is_ok());
    let name = name.replace(';', "；");
    if ends_in_number || name.starts_with("# ") { name.replace(' ', "\u{a0}") } else { name }
}
