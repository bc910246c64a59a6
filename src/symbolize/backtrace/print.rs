//! A backtrace as people read it.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use super::BacktraceFrame;
use crate::frame::{InModule, Marks};
use crate::objects;
use crate::symbolize::SourceFrame;
use crate::text::{Hex, Text};

/// A [`Backtrace`](super::Backtrace) with its functions, files and lines. Not signal-safe.
#[derive(Clone, Debug)]
pub struct ResolvedBacktrace {
    pub(super) frames: Vec<(BacktraceFrame, Vec<SourceFrame>)>,
    pub(super) cut_short: Option<String>,
}

/// How a backtrace is printed. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Style {
    is_full: bool,
    source_lines: u32,
    has_color: bool,
}

impl Style {
    /// Names and lines, without the frames of Rust's start-up and panic machinery.
    pub const fn short() -> Self {
        Self { is_full: false, source_lines: 0, has_color: false }
    }

    /// Every frame, with its address and its module.
    pub const fn full() -> Self {
        Self { is_full: true, ..Self::short() }
    }

    /// Quotes this many lines of source around each call, where the file can be read.
    pub const fn source_lines(self, count: u32) -> Self {
        Self { source_lines: count, ..self }
    }

    /// Whether to use a terminal's colours.
    pub const fn color(self, has_color: bool) -> Self {
        Self { has_color, ..self }
    }

    /// `code` is a parameter of the terminal's "select graphic rendition".
    fn paint(self, code: u8, text: impl Display) -> String {
        if self.has_color { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_string() }
    }
}

const BOLD: u8 = 1;
const FAINT: u8 = 2;
const CYAN: u8 = 36;

impl ResolvedBacktrace {
    /// Each frame with its calls, both innermost first.
    pub fn frames(&self) -> impl Iterator<Item = (&BacktraceFrame, &[SourceFrame])> {
        self.frames.iter().map(|(frame, calls)| (frame, &calls[..]))
    }

    /// Prints it.
    pub fn display(&self, style: Style) -> impl Display {
        Styled(self, style)
    }
}

struct Styled<'a>(&'a ResolvedBacktrace, Style);

impl Display for Styled<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (&Self(backtrace, style), unknown) = (self, [SourceFrame::default()]);
        let lines = backtrace.frames().flat_map(|(frame, calls)| {
            if calls.is_empty() { &unknown } else { calls }.iter().map(move |call| (frame, call))
        });
        let lines: Vec<_> = lines.collect();
        let position = |marker: &str| {
            let is_marker = |name: &String| name.contains(marker) && !style.is_full;
            lines.iter().position(|(_, call)| call.symbol.as_ref().is_some_and(is_marker))
        };
        let end = position("__rust_begin_short_backtrace").unwrap_or(lines.len());
        let start =
            position("__rust_end_short_backtrace").filter(|&at| at < end).map_or(0, |at| at + 1);
        let shown =
            lines[start..end].iter().skip_while(|(_, call)| start > 0 && is_panicking(call));
        for (number, (frame, call)) in shown.enumerate() {
            write!(f, "{number:>4}: ")?;
            print_call(f, frame, call, style)?;
        }
        let cause = backtrace.cut_short.as_ref().filter(|_| end == lines.len());
        cause.map_or(Ok(()), |cause| writeln!(f, "      ... {cause}"))
    }
}

fn is_panicking(call: &SourceFrame) -> bool {
    let is_runtime =
        |name: String| name.starts_with("core::panicking::") || name.ends_with("rust_begin_unwind");
    call.function().is_some_and(is_runtime)
}

fn print_call(
    f: &mut Formatter<'_>,
    frame: &BacktraceFrame,
    call: &SourceFrame,
    style: Style,
) -> fmt::Result {
    if style.is_full || (call.symbol.is_none() && frame.module.is_none()) {
        write!(f, "{} ", style.paint(FAINT, format_args!("{:#018x}", frame.ip)))?;
    }
    f.write_str(&style.paint(BOLD, call.name()))?;
    if call.is_inlined {
        f.write_str(if style.is_full { " (inlined)" } else { "" })?;
    } else if let Some((binary, address)) = &frame.module
        && (style.is_full || call.line.is_none())
    {
        write!(f, " {}", style.paint(FAINT, InModule(binary.path(), *address)))?;
    }
    // A frame without a line says all that it takes to resolve it elsewhere.
    let unresolved = frame.module.as_ref().filter(|_| !call.is_inlined && call.line.is_none());
    let marks = [
        frame.ip_is_exact && !frame.is_signal_frame && unresolved.is_some(),
        frame.is_guessed,
        frame.is_signal_frame && unresolved.is_some(),
    ];
    for (_, mark) in marks.into_iter().zip(Marks::TEXTS).filter(|&(applies, _)| applies) {
        f.write_str(mark)?;
    }
    if let Some(id) = unresolved.and_then(|(binary, _)| binary.build_id()) {
        write!(f, " {}", style.paint(FAINT, format_args!("(BuildId: {})", Hex(id))))?;
    }
    writeln!(f)?;

    let Some(file) = &call.file else { return Ok(()) };
    let here =
        std::env::current_dir().ok().filter(|here| !style.is_full && here.parent().is_some());
    let shorter = here.and_then(|here| file.strip_prefix(here).ok()).unwrap_or(file);
    let place = SourceFrame { file: Some(shorter.into()), ..call.clone() }.place();
    writeln!(f, "        at {}", style.paint(CYAN, place.unwrap_or_default()))?;
    call.line.filter(|_| style.source_lines > 0).map_or(Ok(()), |line| quote(f, file, line, style))
}

fn quote(f: &mut Formatter<'_>, file: &Path, line: u32, style: Style) -> fmt::Result {
    let Ok(source) = objects::map(file) else { return Ok(()) };
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&source);
    let first = line.saturating_sub(style.source_lines / 2);
    let lines = (1..).zip(source.split_inclusive(|&byte| byte == b'\n'));
    for (number, text) in
        lines.skip_while(|&(number, _)| number < first).take(style.source_lines as usize)
    {
        let (mark, code) = if number == line { ('>', BOLD) } else { (' ', FAINT) };
        let pieces = text.trim_ascii_end().split(|&byte| byte == b'\t');
        let text = pieces.map(|piece| Text(piece).to_string()).collect::<Vec<_>>().join("    ");
        writeln!(f, "        {}", style.paint(code, format_args!("{mark} {number:>5} | {text}")))?;
    }
    Ok(())
}
