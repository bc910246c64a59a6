//! What to add to one row of a log.

use std::path::PathBuf;

use regex::bytes::Regex;
use unwind_cursor::symbolize::{BacktraceFrame, SearchPaths, SourceFrame, Symbolizer};

use super::builds::{Builds, Report};
use super::foreign::Foreign;
use super::pattern;
use super::rows::Insertion;

pub struct Frames {
    pub symbolizer: Symbolizer,
    pub builds: Builds,
    foreign: Foreign,
    /// As a terminal gets it, or as rsyslog escapes it.
    color: Regex,
}

impl Frames {
    pub fn new(search: SearchPaths, debug_directories: Vec<PathBuf>) -> Self {
        Self {
            foreign: Foreign::new(search.clone(), debug_directories),
            builds: Builds::new(search.clone()),
            symbolizer: Symbolizer::with_search_paths(search),
            color: pattern(r"(?:\x1b|#033)\[[0-9;]*m"),
        }
    }

    /// The innermost call follows its frame, and those into which it was inlined get new rows.
    pub fn annotate(&mut self, row: &[u8], ending: &str, report: &Report) -> Vec<Insertion> {
        let end = row.trim_ascii_end().len();
        let ours = self.our_frame(row, report).map(|calls| vec![(end, calls)]);
        let frames = ours.unwrap_or_else(|| self.foreign.frames(row, &mut self.symbolizer));
        let innermost = (frames.iter())
            .filter_map(|(end, calls)| Some((*end, format!(" in {}", calls.first()?))));
        let callers = (frames.iter().flat_map(|(_, calls)| calls.iter().skip(1)))
            .map(|caller| (row.len(), format!("{ending}        inlined by {caller}")));
        innermost.chain(callers).collect()
    }

    fn our_frame(&mut self, row: &[u8], report: &Report) -> Option<Vec<SourceFrame>> {
        let plain = self.color.replace_all(row, b"");
        let mut frame = BacktraceFrame::in_line(&String::from_utf8_lossy(&plain))?;
        let &(_, address) = frame.module.as_ref()?;
        let Some(binary) = self.builds.binary_for(&frame, report, &mut self.symbolizer) else {
            return Some(Vec::new());
        };
        frame.module = Some((binary, address));
        let had_name = frame.name.take().is_some();
        let mut calls = frame.resolve(&mut self.symbolizer);
        calls.retain(|call| call.file.is_some() || !had_name);
        Some(calls)
    }
}
