//! A stack as a value: captured now, and resolved later or elsewhere.

mod print;
mod stored;

use std::fmt;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

pub use print::{ResolvedBacktrace, Style};
pub use stored::ParseBacktraceError;

use super::symbolizer::loaded_name;
use super::{Binary, SourceFrame, Symbolizer};
use crate::pc::Pc;
use crate::space::local::Access;
use crate::{Context, Frame, Module, UnwindCursor, getcontext};

/// A stack, as addresses in files. Capturing one reads no file, unless a frame is in generated code,
/// whose name would not last. Not signal-safe.
///
/// `{}` resolves it and prints it in the [short](Style::short) style, and `{:#}` in the
/// [full](Style::full) one. [`stored`](Self::stored) gives text that can be resolved on another
/// machine, and `parse` reads that.
#[derive(Clone, PartialEq, Eq)]
pub struct Backtrace {
    frames: Vec<BacktraceFrame>,
    /// Why there are no more, unless the stack has no more.
    cut_short: Option<String>,
}

/// One frame of a [`Backtrace`]. Not signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BacktraceFrame {
    /// See [`UnwindCursor::ip`].
    pub ip: u64,
    /// See [`UnwindCursor::ip_is_exact`].
    pub ip_is_exact: bool,
    /// See [`UnwindCursor::is_guessed`].
    pub is_guessed: bool,
    /// See [`UnwindCursor::is_signal_frame`].
    pub is_signal_frame: bool,
    /// The file that holds its code, and `ip` as an address of that file.
    pub module: Option<(Binary, u64)>,
    /// What it was called then, if no file can tell later, as for generated code.
    pub name: Option<String>,
}

impl Backtrace {
    /// How many frames [`capture`](Self::capture) keeps.
    pub const DEFAULT_DEPTH: usize = 1024;

    /// The stack of the calling function.
    #[inline(never)]
    #[must_use]
    pub fn capture() -> Self {
        Self::from_context(&getcontext(), 1, Self::DEFAULT_DEPTH)
    }

    /// Leaves out the first `skip` frames, and keeps at most `depth`. Inlined calls do not count.
    #[inline(never)]
    #[must_use]
    pub fn capture_with(skip: usize, depth: usize) -> Self {
        Self::from_context(&getcontext(), skip.saturating_add(1), depth)
    }

    /// Like [`capture_with`](Self::capture_with), from the frame that `context` describes.
    #[must_use]
    pub fn from_context(context: &Context, skip: usize, depth: usize) -> Self {
        let (mut frames, mut cut_short, mut modules) = (Vec::new(), None, Vec::new());
        let cursor = UnwindCursor::new(context);
        let access = cursor.space.access();
        for (number, frame) in cursor.frames().enumerate() {
            match frame {
                Err(error) => cut_short = Some(error.to_string()),
                Ok(_) if number < skip => {}
                Ok(frame) if frames.len() < depth => {
                    frames.push(BacktraceFrame::here(frame, access, &mut modules))
                }
                Ok(_) => {
                    return Self { frames, cut_short: Some("the depth limit was reached".into()) };
                }
            }
        }
        Self { frames, cut_short }
    }

    /// Innermost first.
    pub fn frames(&self) -> &[BacktraceFrame] {
        &self.frames
    }

    /// Whether the last frame is the stack's outermost.
    pub fn is_complete(&self) -> bool {
        self.cut_short.is_none()
    }

    /// Looks up each frame's functions, files and lines.
    pub fn resolve(&self, symbolizer: &mut Symbolizer) -> ResolvedBacktrace {
        let frames = self.frames.iter().map(|frame| (frame.clone(), frame.resolve(symbolizer)));
        ResolvedBacktrace { frames: frames.collect(), cut_short: self.cut_short.clone() }
    }

    /// Resolves with the process's own symbolizer, which keeps what it has read.
    pub(super) fn resolve_here(&self) -> ResolvedBacktrace {
        static SHARED: LazyLock<Mutex<Symbolizer>> = LazyLock::new(Mutex::default);
        // Its holder may be this very thread, in a panic, or one that a fork has left behind.
        match SHARED.try_lock() {
            Ok(mut shared) => self.resolve(&mut shared),
            Err(_) => self.resolve(&mut Symbolizer::new()),
        }
    }
}

impl BacktraceFrame {
    /// `modules` are those of the frames so far.
    fn here(frame: Frame, access: Access, modules: &mut Vec<(Range<u64>, Module, Binary)>) -> Self {
        let Frame { ip, ip_is_exact, is_guessed, is_signal_frame, .. } = frame;
        let address = frame.lookup_address();
        let holds = |(range, ..): &(Range<u64>, Module, Binary)| range.contains(&address);
        if !modules.iter().any(holds) {
            let with_file = |module: Module| {
                Ok((module.piece_at(address), module.clone(), Binary::of_module(&module, access)?))
            };
            modules.extend(Module::find(address, access).and_then(with_file));
        }
        let module = modules.iter().find(|known| holds(known));
        let module =
            module.map(|(_, module, binary)| (binary.clone(), module.relative_address(ip)));
        let has_file = module.as_ref().is_some_and(|(binary, _)| binary.path().is_absolute());
        let found = if has_file { None } else { loaded_name(address).pop() };
        // A name that is not mangled stays as it is, since it is escaped where it is shown.
        let name = found.and_then(|it| match &it.symbol {
            Some(symbol) if symbol.starts_with("_Z") || symbol.starts_with("_R") => it.function(),
            _ => it.symbol,
        });
        Self { ip, ip_is_exact, is_guessed, is_signal_frame, module, name }
    }

    /// The calls in this frame, innermost first. A return address is looked up inside its call.
    /// If its file is out of reach, that is one of the symbolizer's warnings.
    pub fn resolve(&self, symbolizer: &mut Symbolizer) -> Vec<SourceFrame> {
        let pc = Pc { address: self.ip, is_exact: self.ip_is_exact };
        let before_ip = self.ip.wrapping_sub(pc.lookup_address(|| self.is_signal_frame));
        let mut calls = Vec::new();
        if let Some((binary, address)) = &self.module {
            match symbolizer.resolve_in(binary, address.wrapping_sub(before_ip)) {
                Ok(found) => calls = found,
                Err(error) if binary.path().is_absolute() => symbolizer.warn(error),
                Err(_) => {}
            }
        }
        match calls.last_mut() {
            Some(call) => call.offset = call.offset.map(|offset| offset + before_ip),
            None if self.name.is_some() => {
                calls.push(SourceFrame { symbol: self.name.clone(), ..SourceFrame::default() });
            }
            None => {}
        }
        calls
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = if f.alternate() { Style::full() } else { Style::short() };
        write!(f, "{}", self.resolve_here().display(style))
    }
}

impl fmt::Debug for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.stored())
    }
}
