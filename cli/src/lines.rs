//! Filtering text line by line, for a person or a program that waits for each answer.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, StdoutLock, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::failure::{Failure, Outcome};

/// A longer line is taken in pieces, so that memory stays bounded.
const MAX_LINE: u64 = 1 << 20;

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
        line.clear();
        match input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(()),
            Ok(_) => filter(&line, out)?,
            Err(error) => return Err(Failure::about(name, error)),
        }
    }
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
