//! Names and paths as one line of text, which cannot drive a terminal.

use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Displays bytes, with `\xNN` for each that is not UTF-8 or is part of a control character.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a>(pub &'a [u8]);

impl<'a> Text<'a> {
    pub fn path(path: &'a Path) -> Self {
        Self(path.as_os_str().as_bytes())
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            Printable(f).write_str(chunk.valid())?;
            escape(chunk.invalid(), f)
        })
    }
}

/// Displays bytes as pairs of hexadecimal digits, without allocating.
pub(crate) struct Hex<'a>(pub &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Does to what is written through it what [`Text`] does.
pub(crate) struct Printable<'a>(pub &'a mut dyn Write);

impl Write for Printable<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\\') {
            return self.0.write_str(text);
        }
        // A backslash is escaped only where it would seem to begin an escape.
        while let Some((at, special)) = text.char_indices().find(|&(at, character)| {
            character.is_control() || (character == '\\' && text[at..].starts_with("\\x"))
        }) {
            let end = at + special.len_utf8();
            self.0.write_str(&text[..at])?;
            escape(&text.as_bytes()[at..end], self.0)?;
            text = &text[end..];
        }
        self.0.write_str(text)
    }
}

fn escape(bytes: &[u8], out: &mut dyn Write) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
}

/// The bytes that [`Text`] displayed so.
#[cfg(feature = "symbolize")]
pub(crate) fn unescape(text: &str) -> Vec<u8> {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece[2..].bytes())),
            None => bytes.extend("\\x".bytes().chain(piece.bytes())),
        }
    }
    bytes
}
