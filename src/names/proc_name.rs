//! A procedure's name, and how it is shown.

use std::fmt::{self, Write};

use crate::text::Text;

/// A procedure's name, and an offset into the procedure.
///
/// `Display` shows it as [`demangle`](crate::demangle()) does: Rust and C++ as their source spells
/// them, with whatever is not printable text escaped.
///
/// Signal-safe, `Display` included. Demangling recurses, though: it takes about 6 KB of stack for
/// Rust and 16 KB for C++, and far more for long or deeply nested generics. On a small stack, print
/// [`raw`](Self::raw).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcName<'a> {
    raw: &'a [u8],
    offset: u64,
    is_truncated: bool,
}

impl<'a> ProcName<'a> {
    pub(crate) fn copied(name: &[u8], offset: u64, buffer: &'a mut [u8]) -> Self {
        let len = name.len().min(buffer.len());
        buffer[..len].copy_from_slice(&name[..len]);
        Self { raw: &buffer[..len], offset, is_truncated: len < name.len() }
    }

    /// The name as the symbol table has it, without a final NUL.
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    /// From the start of the procedure to the address that was asked about.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the buffer held only the start of the name. It is then displayed with `...`.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    fn write_to(&self, out: &mut dyn Write) -> fmt::Result {
        // The start of a name can be a whole name of something else.
        if self.is_truncated {
            write!(out, "{}...", Text(self.raw))
        } else {
            write!(out, "{}", crate::demangle(self.raw))
        }
    }
}

impl fmt::Display for ProcName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `Formatter::pad` would need the whole text in one piece, and there is nowhere to put it.
        let mut missing = Countdown(f.width().unwrap_or(0));
        if missing.0 > 0 {
            self.write_to(&mut missing)?;
        }
        let before = match f.align() {
            Some(fmt::Alignment::Right) => missing.0,
            Some(fmt::Alignment::Center) => missing.0 / 2,
            _ => 0,
        };
        let fill = f.fill();
        (0..before).try_for_each(|_| f.write_char(fill))?;
        self.write_to(f)?;
        (before..missing.0).try_for_each(|_| f.write_char(fill))
    }
}

impl fmt::Debug for ProcName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_to(f)?;
        write!(f, "+{:#x}", self.offset)
    }
}

/// Counts characters down to zero.
struct Countdown(usize);

impl Write for Countdown {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 = self.0.saturating_sub(text.chars().count());
        Ok(())
    }
}
