//! Passes a log through. A crash report is held back until its end, where its build IDs are.

use std::collections::VecDeque;
use std::io::{self, Write};

use regex::bytes::Regex;
use unwind_cursor::profile::resolve_folded;

use super::builds::Report;
use super::frames::Frames;
use super::input::Text;
use super::pattern;
use super::rows::{Insertion, Rows};
use crate::failure;
use crate::lines::Output;

/// A longer report is taken to be cut short.
const MAX_REPORT_BYTES: usize = 64 << 20;

pub struct Filter {
    pub frames: Frames,
    rows: Rows,
    edges: Edges,
    held: Vec<u8>,
    /// Where each line of `held` ends. A file's last one need not have an ending.
    line_ends: Vec<u32>,
    /// The reports that begin in `held`. One line can have several.
    reports: VecDeque<Report>,
    /// The report of the row that was last written.
    current: Report,
}

struct Edges(Regex);

enum Edge {
    Start,
    End,
}

impl Edges {
    fn of(&self, row: &[u8]) -> Option<Edge> {
        let found = self.0.captures(row)?;
        Some(if found.get(1).is_some() { Edge::Start } else { Edge::End })
    }
}

impl Filter {
    pub fn new(frames: Frames) -> Self {
        let edges = Edges(pattern(r"\*\*\* (?:(unwind-cursor report)|end of report)"));
        let (held, line_ends, reports, current) = Default::default();
        Self { frames, rows: Rows::new(), edges, held, line_ends, reports, current }
    }

    pub fn take(&mut self, text: Text<'_>, out: &mut Output) -> io::Result<()> {
        let line = match text {
            Text::Line(line) => line,
            Text::Piece(piece) => return self.finish(out).and_then(|()| out.write_all(piece)),
        };
        if self.read_ahead(line) {
            // Whatever report was being held has no more to come.
            self.release(out)?;
        }
        self.held.extend(line);
        self.line_ends.push(self.held.len() as u32);
        let is_in_report = self.reports.back().is_some_and(|report| report.is_cut_short);
        if is_in_report && self.held.len() <= MAX_REPORT_BYTES { Ok(()) } else { self.finish(out) }
    }

    /// Writes all that is held.
    pub fn finish(&mut self, out: &mut Output) -> io::Result<()> {
        self.release(out)?;
        self.current = Report::default();
        Ok(())
    }

    /// Notes what `line` says of reports, and tells whether one begins in it.
    fn read_ahead(&mut self, line: &[u8]) -> bool {
        let count = self.reports.len();
        self.rows.visit(line, &mut |row, _| {
            let open = self.reports.back_mut().filter(|report| report.is_cut_short);
            match (self.edges.of(row), open) {
                (Some(Edge::Start), _) => self.reports.push_back(Report::begun()),
                (Some(Edge::End), Some(report)) => report.is_cut_short = false,
                (None, Some(report)) => self.frames.builds.read(row, report),
                (_, None) => {}
            }
            Vec::new()
        });
        self.reports.len() > count
    }

    fn release(&mut self, out: &mut Output) -> io::Result<()> {
        let (held, mut start) = (std::mem::take(&mut self.held), 0);
        for end in std::mem::take(&mut self.line_ends) {
            self.write(&held[start..end as usize], out)?;
            start = end as usize;
        }
        Ok(())
    }

    fn write(&mut self, line: &[u8], out: &mut Output) -> io::Result<()> {
        let stack = str::from_utf8(line.trim_ascii_end()).unwrap_or_default();
        let mut done = 0;
        if let Some(resolved) = resolve_folded(stack, &mut self.frames.symbolizer) {
            out.write_all(resolved.as_bytes())?;
            done = stack.len();
        } else {
            for (at, text) in self.insertions(line) {
                out.write_all(&line[done..at])?;
                out.write_all(text.as_bytes())?;
                done = at;
            }
        }
        self.frames.symbolizer.take_warnings().into_iter().for_each(failure::warn);
        out.write_all(&line[done..])
    }

    fn insertions(&mut self, line: &[u8]) -> Vec<Insertion> {
        self.rows.visit(line, &mut |row, ending| {
            match self.edges.of(row) {
                Some(Edge::Start) => self.current = self.reports.pop_front().unwrap_or_default(),
                Some(Edge::End) => self.current = Report::default(),
                None => {}
            }
            self.frames.annotate(row, ending, &self.current)
        })
    }
}
