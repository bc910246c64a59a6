//! `unwind symbolize LOG`: passes text through, and adds to the frames in it.

mod builds;
mod foreign;

use std::ffi::OsString;
use std::io::{self, Write};

use regex::bytes::Regex;
use unwind_cursor::symbolize::{BacktraceFrame, SearchPaths, SourceFrame, Symbolizer};

use crate::failure::{self, Outcome};
use crate::lines::{self, Output};
use builds::{Builds, Report};
use foreign::Foreign;

/// A crash report is held back until its end, where its build IDs are, or until it is this long.
const MAX_REPORT_BYTES: usize = 64 << 20;

struct Filter {
    symbolizer: Symbolizer,
    foreign: Foreign,
    builds: Builds,
    report_edge: Regex,
    /// The lines of a crash report so far.
    held: Vec<u8>,
}

pub fn run(files: &[OsString], search: SearchPaths) -> Outcome {
    let mut filter = Filter {
        foreign: Foreign::new(search.clone()),
        builds: Builds::new(search.clone()),
        symbolizer: Symbolizer::with_search_paths(search),
        report_edge: pattern(r"\*\*\* (?:(unwind-cursor report)|end of report)"),
        held: Vec::new(),
    };
    let mut out = lines::output();
    let outcome = lines::each_of(files, &mut out, |line, out| filter.take(line, out));
    filter.release(false, &mut out)?;
    out.flush()?;
    outcome
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the pattern is valid")
}

impl Filter {
    fn take(&mut self, line: &[u8], out: &mut Output) -> io::Result<()> {
        let edge = self.report_edge.captures(line).map(|found| found.get(1).is_some());
        if edge.is_some() || self.held.len() > MAX_REPORT_BYTES {
            self.release(edge == Some(false), out)?;
        }
        if edge == Some(true) || !self.held.is_empty() {
            self.held.extend(line);
            return Ok(());
        }
        self.annotate(line, &Report::default(), out)
    }

    fn release(&mut self, has_ended: bool, out: &mut Output) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let report = self.builds.read_report(&held, !has_ended);
        held.split_inclusive(|&byte| byte == b'\n')
            .try_for_each(|line| self.annotate(line, &report, out))
    }

    fn annotate(&mut self, line: &[u8], report: &Report, out: &mut Output) -> io::Result<()> {
        let ending = [&b"\r\n"[..], b"\n"].into_iter().find(|ending| line.ends_with(ending));
        let (text, ending) = line.split_at(line.len() - ending.map_or(0, <[u8]>::len));
        let ours = self.our_frame(text, report).map(|calls| vec![(text.len(), calls)]);
        let frames = ours.unwrap_or_else(|| self.foreign.frames(text, &mut self.symbolizer));
        self.symbolizer.take_warnings().into_iter().for_each(failure::warn);

        let mut done = 0;
        for (end, calls) in &frames {
            out.write_all(&text[std::mem::replace(&mut done, *end)..*end])?;
            calls.iter().take(1).try_for_each(|call| write!(out, " in {call}"))?;
        }
        out.write_all(&text[done..])?;
        for caller in frames.iter().flat_map(|(_, calls)| calls.iter().skip(1)) {
            out.write_all(if ending.is_empty() { b"\n" } else { ending })?;
            write!(out, "        inlined by {caller}")?;
        }
        out.write_all(ending)
    }

    fn our_frame(&mut self, text: &[u8], report: &Report) -> Option<Vec<SourceFrame>> {
        let mut frame = BacktraceFrame::in_line(&String::from_utf8_lossy(text))?;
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
