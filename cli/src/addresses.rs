//! `unwind symbolize -e`: GNU addr2line's flags and format.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};
use unwind_cursor::symbolize::{Binary, FileErrorKind, SearchPaths, SourceFrame, Symbolizer};

use crate::failure::{self, Failure, Outcome, path_text, text};
use crate::lines::{self, Output};

#[derive(clap::Args)]
#[group(requires = "exe", multiple = true)]
pub struct Format {
    /// Show each address before its answer
    #[arg(short, long)]
    addresses: bool,
    /// Show function names
    #[arg(short, long)]
    functions: bool,
    /// Demangle them
    #[arg(short = 'C', long)]
    demangle: bool,
    /// Show the functions into which the code was inlined
    #[arg(short, long)]
    inlines: bool,
    /// Put each function on one line with its place
    #[arg(short, long)]
    pretty_print: bool,
    /// Leave directories out
    #[arg(short = 's', long)]
    basenames: bool,
    /// Write all that is known of each address as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(exe: &Path, arguments: &[OsString], format: &Format, search: SearchPaths) -> Outcome {
    let (binary, mut symbolizer) = (Binary::open(exe)?, Symbolizer::with_search_paths(search));
    let (mut out, mut names, mut has_failed) = (lines::output(), Names::default(), false);
    let mut answer = |line: &[u8], out: &mut Output| -> io::Result<()> {
        let line = String::from_utf8_lossy(line);
        for word in line.trim_start_matches('\u{feff}').split_whitespace() {
            let address = parse_address(word);
            // Programs that drive addr2line send a comma to mark the end of an answer.
            if address.is_none() && word != "," {
                failure::report(format_args!("{}: not a hexadecimal address", text(word)));
                has_failed = true;
            }
            let calls = address.and_then(|address| symbolizer.resolve_in(&binary, address).ok());
            format.print(address, &calls.unwrap_or_default(), &mut names, out)?;
            for warning in symbolizer.take_warnings() {
                has_failed |=
                    matches!(warning.kind(), FileErrorKind::Damaged | FileErrorKind::TooLarge);
                failure::warn(warning);
            }
        }
        Ok(())
    };
    if arguments.is_empty() {
        lines::each("standard input".as_ref(), io::stdin(), &mut out, &mut answer)?;
    }
    arguments.iter().try_for_each(|argument| answer(argument.as_bytes(), &mut out))?;
    out.flush()?;
    // Freeing all that was parsed would take a tenth of the run.
    std::mem::forget(symbolizer);
    if has_failed { Err(Failure::Reported) } else { Ok(()) }
}

/// The same inlined functions come up again and again.
#[derive(Default)]
struct Names(HashMap<String, String>);

impl Names {
    const CAPACITY: usize = 1 << 15;

    fn demangled(&mut self, name: &str) -> &str {
        if self.0.len() == Self::CAPACITY {
            self.0.clear();
        }
        self.0
            .entry(name.into())
            .or_insert_with(|| unwind_cursor::demangle(name.as_bytes()).to_string())
    }
}

fn parse_address(word: &str) -> Option<u64> {
    let word = word.trim_end_matches([',', ':']);
    let digits = word.strip_prefix("0x").or(word.strip_prefix("0X")).unwrap_or(word);
    u64::from_str_radix(digits, 16).ok()
}

/// A call as every command's JSON has it.
pub fn call_json(call: &SourceFrame) -> Value {
    json!({
        "function": call.function(),
        "symbol": call.symbol,
        "file": call.file.as_ref().map(|file| file.to_string_lossy()),
        "line": call.line,
        "column": call.column,
        "inlined": call.is_inlined,
    })
}

impl Format {
    fn print(
        &self,
        address: Option<u64>,
        calls: &[SourceFrame],
        names: &mut Names,
        out: &mut Output,
    ) -> io::Result<()> {
        if self.json {
            let address = address.map(|address| format!("{address:#x}"));
            let calls: Vec<Value> = calls.iter().map(call_json).collect();
            return writeln!(
                out,
                "{}",
                crate::json::text(&json!({ "version": 1, "address": address, "calls": calls }))
            );
        }
        let either = |pretty: &'static str| if self.pretty_print { pretty } else { "\n" };
        if self.addresses {
            write!(out, "{:#018x}{}", address.unwrap_or(0), either(": "))?;
        }
        if calls.is_empty() {
            let function =
                if self.functions { ["??", either(" ")].concat() } else { String::new() };
            return writeln!(out, "{function}??:0");
        }
        for (depth, call) in
            calls.iter().take(if self.inlines { usize::MAX } else { 1 }).enumerate()
        {
            if depth > 0 && self.pretty_print {
                write!(out, " (inlined by) ")?;
            }
            if self.functions {
                let name = call.symbol.as_deref().unwrap_or("??");
                let name = if self.demangle { names.demangled(name) } else { &text(name) };
                write!(out, "{name}{}", either(" at "))?;
            }
            let file = call.file.as_deref().unwrap_or("??".as_ref());
            let file = file.file_name().filter(|_| self.basenames).map_or(file, Path::new);
            match call.line {
                Some(line) => writeln!(out, "{}:{line}", path_text(file))?,
                None => writeln!(out, "{}:?", path_text(file))?,
            }
        }
        Ok(())
    }
}
