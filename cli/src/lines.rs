//! Filtering text line by line, for a person or a program that waits for each answer.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, StdoutLock, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::failure::{Failure, Outcome};

/// A longer line is taken in pieces, so that memory stays bounded.
const MAX_LINE: usize = 1 << 20;

pub type Output = BufWriter<StdoutLock<'static>>;

pub fn output() -> Output {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

/// Gives `filter` each line of `input`, with its ending.
pub fn each(
    name: &Path,
    input: impl Read,
    out: &mut Output,
    mut filter: impl FnMut(&[u8], &mut Output) -> io::Result<()>,
) -> Outcome {
    let (mut input, mut line) = (BufReader::with_capacity(1 << 16, input), Vec::new());
    loop {
        if !input.buffer().contains(&b'\n') {
            out.flush()?;
        }
        let room = MAX_LINE - line.len();
        let read = input.by_ref().take(room as u64).read_until(b'\n', &mut line);
        read.map_err(|error| Failure::about(name, error))?;
        if line.is_empty() {
            return Ok(());
        }
        let goes_on = line.len() == MAX_LINE && !line.ends_with(b"\n");
        let end = if goes_on { end_of_piece(&line) } else { line.len() };
        filter(&line[..end], out)?;
        line.drain(..end);
    }
}

/// Where to cut the start of a long line so that no word is split: at its last space, or else at the
/// last byte that a mangled name cannot have.
fn end_of_piece(start: &[u8]) -> usize {
    /// Of a colour's escape sequence, which stays with the name that follows it.
    const MAX_ESCAPE: usize = 64;
    let last = |is_wanted: fn(&u8) -> bool| start.iter().rposition(is_wanted).filter(|&at| at > 0);
    let separator = || {
        let at = last(|byte| {
            byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"_$.".contains(byte)
        })?;
        Some(last(|&byte| byte == 0x1b).filter(|escape| at - escape < MAX_ESCAPE).unwrap_or(at))
    };
    last(u8::is_ascii_whitespace).or_else(separator).unwrap_or(start.len())
}

/// Like [`each`], for each of `files`, or for standard input if there are none.
pub fn each_of(
    files: &[OsString],
    out: &mut Output,
    mut filter: impl FnMut(&[u8], &mut Output) -> io::Result<()>,
) -> Outcome {
    let dash = [OsString::from("-")];
    for file in if files.is_empty() { &dash } else { files } {
        let (name, input): (&Path, Box<dyn Read>) = match Path::new(file) {
            _ if file == "-" => ("standard input".as_ref(), Box::new(io::stdin())),
            path => {
                (path, Box::new(File::open(path).map_err(|error| Failure::about(path, error))?))
            }
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        each(name, text, out, &mut filter)?;
    }
    Ok(())
}
