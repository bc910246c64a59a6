//! `unwind symbolize LOG`: passes text through, and adds to the frames in it.

mod foreign;

use std::ffi::OsString;
use std::io::{self, Write};

use regex::bytes::Regex;
use unwind_cursor::symbolize::{BacktraceFrame, Binary, SearchPaths, SourceFrame, Symbolizer};

use crate::failure::{self, Outcome};
use crate::lines::{self, Output};
use foreign::Foreign;

/// A crash report is held back until its end, where its build IDs are, or until it is this long.
const MAX_REPORT_BYTES: usize = 64 << 20;

struct Filter {
    symbolizer: Symbolizer,
    foreign: Foreign,
    report_edge: Regex,
    build_id_line: Regex,
    /// The lines of a crash report so far.
    held: Vec<u8>,
}

/// From the list that closes a crash report.
struct BuildId {
    /// What the line of a frame in that module holds.
    mention: String,
    id: Vec<u8>,
}

pub fn run(files: &[OsString], search: SearchPaths) -> Outcome {
    let mut filter = Filter {
        foreign: Foreign::new(search.clone()),
        symbolizer: Symbolizer::with_search_paths(search),
        report_edge: pattern(r"\*\*\* (?:(unwind-cursor report)|end of report)"),
        build_id_line: pattern(r"\bbuild-id ([[:xdigit:]]+) (\[.*)\]"),
        held: Vec::new(),
    };
    let mut out = lines::output();
    let outcome = lines::each_of(files, &mut out, |line, out| filter.take(line, out));
    filter.release(&mut out)?;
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
            self.release(out)?;
        }
        if edge == Some(true) || !self.held.is_empty() {
            self.held.extend(line);
            return Ok(());
        }
        self.annotate(line, &[], out)
    }

    fn release(&mut self, out: &mut Output) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let listed = self.build_id_line.captures_iter(&held);
        let build_ids: Vec<BuildId> = listed
            .filter_map(|found| {
                let mention = format!("{}+0x", String::from_utf8_lossy(&found[2]));
                Some(BuildId { mention, id: hex::decode(&found[1]).ok()? })
            })
            .collect();
        held.split_inclusive(|&byte| byte == b'\n')
            .try_for_each(|line| self.annotate(line, &build_ids, out))
    }

    fn annotate(&mut self, line: &[u8], build_ids: &[BuildId], out: &mut Output) -> io::Result<()> {
        let ending = [&b"\r\n"[..], b"\n"].into_iter().find(|ending| line.ends_with(ending));
        let (text, ending) = line.split_at(line.len() - ending.map_or(0, <[u8]>::len));
        let ours = self.our_frame(text, build_ids).map(|calls| vec![(text.len(), calls)]);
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

    fn our_frame(&mut self, text: &[u8], build_ids: &[BuildId]) -> Option<Vec<SourceFrame>> {
        let text = String::from_utf8_lossy(text);
        let mut frame = BacktraceFrame::in_line(&text)?;
        let had_name = frame.name.take().is_some();
        let (binary, _) = frame.module.as_mut()?;
        if let Some(listed) = build_ids.iter().find(|listed| text.contains(&listed.mention)) {
            *binary = Binary::new(binary.path(), Some(&listed.id));
        }
        let mut calls = frame.resolve(&mut self.symbolizer);
        calls.retain(|call| call.file.is_some() || !had_name);
        Some(calls)
    }
}
