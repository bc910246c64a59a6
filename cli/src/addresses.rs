//! `unwind symbolize -e`: GNU addr2line's flags and format.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::Range;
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
    #[arg(short = 'C', long, value_name = "STYLE")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    demangle: Option<Style>,
    /// Accepted as addr2line's, like -R. The demangler's limits are fixed
    #[arg(short = 'r', long, alias = "no-recursion-limit")]
    no_recurse_limit: bool,
    #[arg(short = 'R', long, alias = "recursion-limit", hide = true)]
    recurse_limit: bool,
    /// Take offsets into this section, not addresses
    #[arg(short = 'j', long, value_name = "NAME")]
    section: Option<String>,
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

/// The languages whose names are demangled. GNU's other styles leave these two alone.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Style {
    Auto,
    GnuV3,
    Rust,
    #[value(aliases = ["dlang", "gnat", "java"])]
    None,
}

impl Style {
    fn covers(self, name: &str) -> bool {
        // Rust's older names are C++'s too, and end with a hash.
        let has_hash =
            || name.rsplit_once("17h").is_some_and(|(_, rest)| rest.find('E') == Some(16));
        match self {
            Self::Auto => true,
            Self::GnuV3 => name.starts_with("_Z"),
            Self::Rust => name.starts_with("_R") || has_hash(),
            Self::None => false,
        }
    }
}

/// The file that is asked about.
struct Subject {
    binary: Binary,
    symbolizer: Symbolizer,
    /// That of `--section`.
    section: Option<Range<u64>>,
}

#[derive(Default)]
struct Answer {
    /// As it was asked for.
    address: Option<u64>,
    calls: Vec<SourceFrame>,
    discriminator: Option<u64>,
}

impl Subject {
    /// `None` if `word` is neither an address nor a symbol.
    fn answer(&mut self, word: &str, wants_discriminator: bool) -> Option<Answer> {
        let Self { binary, symbolizer, section } = self;
        let (shown, address) = match (parse_address(word), section) {
            (Some(address), None) => (address, Some(address)),
            (Some(offset), Some(section)) => {
                (offset, section.start.checked_add(offset).filter(|at| section.contains(at)))
            }
            (None, _) => {
                let (name, offset) = parse_symbol(word);
                let place = symbolizer.place_of(binary, name).ok()??;
                (place.value.wrapping_add(offset), place.address.checked_add(offset))
            }
        };
        let mut answer = Answer { address: Some(shown), ..Answer::default() };
        if let Some(address) = address {
            answer.calls = symbolizer.resolve_in(binary, address).unwrap_or_default();
            if wants_discriminator && answer.calls.iter().any(|call| call.line.is_some()) {
                answer.discriminator =
                    symbolizer.discriminator_in(binary, address).unwrap_or_default();
            }
        }
        Some(answer)
    }
}

pub fn run(exe: &Path, arguments: &[OsString], format: &Format, search: SearchPaths) -> Outcome {
    let (binary, mut symbolizer) = (Binary::open(exe)?, Symbolizer::with_search_paths(search));
    let mut section = None;
    if let Some(name) = &format.section {
        let missing = || Failure::Message(format!("{}: no section {}", path_text(exe), text(name)));
        section = Some(symbolizer.section_in(&binary, name)?.ok_or_else(missing)?);
    }
    let mut subject = Subject { binary, symbolizer, section };
    let (mut out, mut names, mut has_failed) = (lines::output(), Names::default(), false);
    let mut answer = |line: &[u8], out: &mut Output| -> io::Result<()> {
        for word in words(String::from_utf8_lossy(line).trim_start_matches('\u{feff}')) {
            // Programs that drive addr2line send a comma to mark the end of an answer.
            let answer = if word == "," {
                Some(Answer::default())
            } else {
                subject.answer(&word, !format.json)
            };
            if answer.is_none() {
                failure::report(format_args!(
                    "{}: not a hexadecimal address or a symbol",
                    text(&word)
                ));
                has_failed = true;
            }
            format.print(&answer.unwrap_or_default(), &mut names, out)?;
            for warning in subject.symbolizer.take_warnings() {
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
    std::mem::forget(subject);
    if has_failed { Err(Failure::Reported) } else { Ok(()) }
}

/// The questions on a line. `main + 4` is one, and a blank line asks for address zero: a program
/// that counts answers needs one for each line.
fn words(line: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in line.split_whitespace() {
        match words.last_mut() {
            Some(last) if last.ends_with('+') || word.starts_with('+') => last.push_str(word),
            _ => words.push(word.into()),
        }
    }
    if words.is_empty() { vec!["0".into()] } else { words }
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

/// `name`, `name+offset`, or the kernel's `name+offset/size`. An offset is a number as in C.
fn parse_symbol(word: &str) -> (&str, u64) {
    let with_offset = || {
        let (name, rest) = word.rsplit_once('+')?;
        let number = rest.split('/').next()?.trim_end_matches([',', ':']);
        let (digits, radix) = match number.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&number[2..], 16),
            [b'0', ..] => (number, 8),
            _ => (number, 10),
        };
        Some((name, u64::from_str_radix(digits, radix).ok()?))
    };
    with_offset().unwrap_or((word, 0))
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
        Answer { address, calls, discriminator }: &Answer,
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
                let name = if self.demangle.is_some_and(|style| style.covers(name)) {
                    names.demangled(name)
                } else {
                    &text(name)
                };
                write!(out, "{name}{}", either(" at "))?;
            }
            let file = call.file.as_deref().unwrap_or("??".as_ref());
            let file = file.file_name().filter(|_| self.basenames).map_or(file, Path::new);
            let file = path_text(file);
            match (call.line, discriminator) {
                // addr2line repeats the innermost call's for each of the others.
                (Some(line), Some(number)) => {
                    writeln!(out, "{file}:{line} (discriminator {number})")?
                }
                (Some(line), None) => writeln!(out, "{file}:{line}")?,
                (None, _) => writeln!(out, "{file}:?")?,
            }
        }
        Ok(())
    }
}
