//! A backtrace as text that a log can hold.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::{Backtrace, BacktraceFrame};
use crate::frame::{FrameLine, Marks};
use crate::objects::Binary;
use crate::objects::search::path_of;
use crate::text::unescape;

const HEADER: &str = "unwind-cursor backtrace, version ";
const VERSION: &str = "1";
const COMPLETE: &str = "end of backtrace";
const CUT_SHORT: &str = "backtrace cut short: ";

/// Why text is not a stored [`Backtrace`]. Not signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParseBacktraceError {
    /// No line begins a backtrace.
    NoHeader,
    /// It has this version, from a later release.
    UnknownVersion(String),
    /// The frame with this number is missing or damaged.
    MissingFrame(usize),
}

impl Backtrace {
    /// The backtrace as lines of text, with each frame's file, build ID and address in that file.
    pub fn stored(&self) -> String {
        let mut text = format!("{HEADER}{VERSION}\n");
        for (number, frame) in self.frames.iter().enumerate() {
            writeln!(text, "{}", frame.line(Some(number))).expect("a string grows");
        }
        match &self.cut_short {
            Some(cause) => text + CUT_SHORT + cause + "\n",
            None => text + COMPLETE + "\n",
        }
    }
}

/// Reads the first backtrace in the text. Other lines, and prefixes such as timestamps, are ignored.
impl FromStr for Backtrace {
    type Err = ParseBacktraceError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut lines = text.split_once(HEADER).ok_or(ParseBacktraceError::NoHeader)?.1.lines();
        let version =
            lines.next().and_then(|rest| rest.split_whitespace().next()).unwrap_or_default();
        if version != VERSION {
            return Err(ParseBacktraceError::UnknownVersion(version.into()));
        }
        let mut frames = Vec::new();
        for line in lines.take_while(|line| !line.contains(HEADER)) {
            if let Some((number, frame)) = parse_line(line) {
                if number != frames.len() {
                    return Err(ParseBacktraceError::MissingFrame(frames.len()));
                }
                frames.push(frame);
            } else if line.contains(COMPLETE) || line.contains(CUT_SHORT) {
                let cut_short = line.split_once(CUT_SHORT).map(|(_, cause)| cause.trim().into());
                return Ok(Self { frames, cut_short });
            }
        }
        Ok(Self { frames, cut_short: Some("the text ends here".into()) })
    }
}

impl BacktraceFrame {
    /// The frame in a line of a stored backtrace or a crash report, whatever else the line holds.
    ///
    /// A printed backtrace or panic has such a line for each frame that it could not resolve. The
    /// short style leaves [`ip`](Self::ip) out, which is then the address in the file.
    pub fn in_line(line: &str) -> Option<Self> {
        parse_line(line).map(|(_, frame)| frame).or_else(|| parse_printed_line(line))
    }

    fn line(&self, number: Option<usize>) -> FrameLine<'_> {
        let Self { ip, ip_is_exact, is_guessed, is_signal_frame, .. } = *self;
        let mut line =
            FrameLine::new(number, ip, Marks { ip_is_exact, is_guessed, is_signal_frame });
        if let Some(name) = &self.name {
            line = line.name(name);
        }
        if let Some((binary, address)) = &self.module {
            line = line.module(binary.path(), *address).build_id(binary.build_id());
        }
        line
    }
}

/// Reads what a [`FrameLine`] displays.
fn parse_line(line: &str) -> Option<(usize, BacktraceFrame)> {
    let (number, ip, rest) = line.match_indices('#').find_map(|(at, _)| {
        let rest = &line[at + 1..];
        let (number, rest) = rest.split_at(rest.find(|digit: char| !digit.is_ascii_digit())?);
        let (ip, rest) = rest.trim_start().strip_prefix("0x")?.split_at_checked(16)?;
        Some((number.parse().ok()?, u64::from_str_radix(ip, 16).ok()?, rest))
    })?;
    Some((number, parse_frame(ip, rest)))
}

/// Reads `N: 0xIP name [path+0xADDRESS]` and its marks, where the IP is optional.
fn parse_printed_line(line: &str) -> Option<BacktraceFrame> {
    // A prefix may have numbers and brackets of its own, so this reads from the end.
    let (before, _) = line.rsplit_once("+0x")?;
    let before = &before[..before.rfind(" [/").or(before.rfind(" ["))?];
    let is_number = |&(at, _): &(usize, &str)| {
        let prefix = before[..at].trim_end_matches(|digit: char| digit.is_ascii_digit());
        prefix.len() < at && !prefix.ends_with(char::is_alphabetic)
    };
    let rest = &line[before.rmatch_indices(": ").find(is_number)?.0 + 1..];
    let with_ip = rest.strip_prefix(" 0x").and_then(|rest| {
        let (ip, rest) = rest.split_at_checked(16)?;
        Some((Some(u64::from_str_radix(ip, 16).ok()?), rest))
    });
    let (ip, rest) = with_ip.unwrap_or((None, rest));
    let mut frame = parse_frame(0, rest);
    let (binary, address) = frame.module.as_ref()?;
    frame.ip = ip.unwrap_or(*address);
    // The full style gives the module of a resolved frame too.
    let name = frame.name.as_deref()?;
    let is_unresolved = name == "??" || name.contains("+0x") || binary.build_id().is_some();
    frame.name.take_if(|name| name == "??");
    is_unresolved.then_some(frame)
}

/// Reads what follows a frame's IP.
fn parse_frame(ip: u64, rest: &str) -> BacktraceFrame {
    let in_module = || {
        let (before, after) = rest.rsplit_once("+0x")?;
        let (address, marks) = after.split_once(']')?;
        let (name, path) = before.split_at(before.find(" [/").or(before.rfind(" ["))?);
        let id = marks
            .split_once("(BuildId: ")
            .and_then(|(_, id)| hex::decode(id.split_once(')')?.0).ok());
        let binary = Binary::new(path_of(&unescape(&path[2..])), id.as_deref());
        Some((name, Some((binary, u64::from_str_radix(address, 16).ok()?)), marks))
    };
    let (name, module, marks) = in_module().unwrap_or_else(|| {
        let marks = Marks::TEXTS.into_iter().filter_map(|mark| rest.rfind(mark));
        let (name, marks) = rest.split_at(marks.min().unwrap_or(rest.len()));
        (name, None, marks)
    });
    let name = Some(name.trim()).filter(|name| !name.is_empty()).map(Into::into);
    let [ip_is_exact, is_guessed, is_signal_frame] =
        Marks::TEXTS.map(|mark| marks.contains(mark.trim_start()));
    BacktraceFrame { ip, ip_is_exact, is_guessed, is_signal_frame, module, name }
}

/// As in a [stored](Backtrace::stored) backtrace, after the frame's number.
impl fmt::Display for BacktraceFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line(None).fmt(f)
    }
}

impl fmt::Display for ParseBacktraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoHeader => write!(f, "no line has \"{HEADER}{VERSION}\""),
            Self::UnknownVersion(version) => {
                write!(f, "the backtrace has version {version:?}, and this release reads {VERSION}")
            }
            Self::MissingFrame(number) => write!(f, "frame #{number} is missing or damaged"),
        }
    }
}

impl std::error::Error for ParseBacktraceError {}
