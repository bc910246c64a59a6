//! Opens what is to be resolved, and reads a log line by line.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::failure::{self, Failure, Outcome, path_text};
use crate::lines::Output;

/// A whole report can be in one line. A longer line passes through as it is.
const MAX_LINE: usize = 64 << 20;

/// By the usual extension: a format's name, and the command that undoes it.
const COMPRESSIONS: [(&str, &str, &str); 6] = [
    ("gz", "gzip", "zcat"),
    ("xz", "xz", "xzcat"),
    ("zst", "zstd", "zstdcat"),
    ("bz2", "bzip2", "bzcat"),
    ("lz4", "lz4", "lz4cat"),
    ("zip", "zip", "unzip -p"),
];

pub struct Input<'a> {
    pub name: &'a Path,
    pub reader: BufReader<Box<dyn Read>>,
}

/// A line with its ending, or a piece of one that is too long.
pub enum Text<'a> {
    Line(&'a [u8]),
    Piece(&'a [u8]),
}

pub struct Compression {
    pub name: &'static str,
    pub command: &'static str,
}

impl<'a> Input<'a> {
    pub fn open(file: &'a OsStr) -> Result<Self, Failure> {
        let (name, reader): (&Path, Box<dyn Read>) = match Path::new(file) {
            _ if file == "-" => ("standard input".as_ref(), Box::new(io::stdin())),
            path => {
                (path, Box::new(File::open(path).map_err(|error| Failure::about(path, error))?))
            }
        };
        Ok(Self { name, reader: BufReader::new(reader) })
    }

    pub fn compression(&mut self) -> Result<Option<Compression>, Failure> {
        let head = self.reader.fill_buf().map_err(|error| Failure::about(self.name, error))?;
        let extension = infer::get(head).map(|kind| kind.extension());
        let known = COMPRESSIONS.into_iter().find(|&(known, ..)| Some(known) == extension);
        Ok(known.map(|(_, name, command)| Compression { name, command }))
    }

    /// A line ends in LF, CR and LF, or CR alone.
    pub fn each_line(
        self,
        out: &mut Output,
        mut filter: impl FnMut(Text<'_>, &mut Output) -> io::Result<()>,
    ) -> Outcome {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.utf8_passthru(true).strip_bom(true).build(self.reader);
        let mut input = BufReader::with_capacity(1 << 16, text);
        let (mut line, mut is_too_long) = (Vec::new(), false);
        loop {
            if input.buffer().is_empty() {
                out.flush()?;
            }
            let buffer = input.fill_buf().map_err(|error| Failure::about(self.name, error))?;
            let is_last = buffer.is_empty();
            // Only the byte after a CR tells whether the line goes on to an LF.
            let (len, has_ended) = if line.ends_with(b"\r") {
                (usize::from(buffer.starts_with(b"\n")), true)
            } else {
                let end = memchr::memchr2(b'\n', b'\r', buffer);
                end.map_or((buffer.len(), is_last), |at| (at + 1, buffer[at] == b'\n'))
            };
            line.extend(&buffer[..len]);
            input.consume(len);
            if line.len() > MAX_LINE && !std::mem::replace(&mut is_too_long, true) {
                let name = path_text(self.name);
                failure::warn(format_args!("{name}: a line of over 64 MiB is not resolved"));
            }
            if has_ended || line.len() > MAX_LINE {
                filter(if is_too_long { Text::Piece(&line) } else { Text::Line(&line) }, out)?;
                line.clear();
                is_too_long &= !has_ended;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
