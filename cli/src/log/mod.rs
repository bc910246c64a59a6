//! `unwind symbolize LOG`: passes text through, and adds to the frames in it. Profiles too.

mod builds;
mod filter;
mod foreign;
mod frames;
mod input;
mod rows;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};

use regex::bytes::Regex;
use unwind_cursor::profile::resolve_pprof;

use crate::failure::{self, Failure, Outcome};
use crate::lines::{self, Output};
use crate::search;
use filter::Filter;
use frames::Frames;
use input::{Compression, Input};

pub fn run(files: &[OsString], search: search::Arguments) -> Outcome {
    let debug_directories = search.debug_directories.clone();
    let mut filter = Filter::new(Frames::new(search.paths()?, debug_directories));
    let (mut out, dash) = (lines::output(), [OsString::from("-")]);
    let files = if files.is_empty() { &dash } else { files };
    let outcome =
        files.iter().try_for_each(|file| resolve(file, files.len() == 1, &mut filter, &mut out));
    filter.finish(&mut out)?;
    out.flush()?;
    outcome
}

fn resolve(file: &OsStr, is_alone: bool, filter: &mut Filter, out: &mut Output) -> Outcome {
    // Opening a pipe, or reading its first bytes, can take long.
    out.flush()?;
    let mut input = Input::open(file)?;
    let Some(Compression { name, command }) = input.compression()? else {
        return input.each_line(out, |text, out| filter.take(text, out));
    };
    let refusal = |remark: &str| {
        let advice = format!("Pipe a log through `{command}` first");
        Failure::about(input.name, format_args!("compressed with {name}{remark}. {advice}"))
    };
    if name != "gzip" {
        return Err(refusal(""));
    }
    if !is_alone {
        return Err(refusal(", and a pprof profile must be the only input"));
    }
    let symbolizer = &mut filter.frames.symbolizer;
    let profile = resolve_pprof(input.reader, symbolizer)
        .map_err(|cause| refusal(&format!(", and not readable as a pprof profile ({cause})")))?;
    symbolizer.take_warnings().into_iter().for_each(failure::warn);
    if io::stdout().is_terminal() {
        return Err(Failure::about(
            input.name,
            "a profile is binary: redirect the output to a file",
        ));
    }
    Ok(out.write_all(&profile)?)
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the pattern is valid")
}
