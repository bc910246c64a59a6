//! `unwind demangle`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use regex::bytes::{Captures, Regex};

use crate::failure::Outcome;
use crate::lines::{self, Output};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Mangled names, or files of text. By default, standard input
    #[arg(value_name = "NAME|FILE")]
    inputs: Vec<OsString>,
}

pub fn run(Arguments { inputs }: &Arguments) -> Outcome {
    // A name may follow a colour's escape sequence, and a full stop after it is not part of it.
    let name = r"(?-u)(\b|\x1b\[[0-9;]*m)(_[ZR](?:[\w$.\x80-\xff]*[\w$])?)";
    let (name, mut out) = (Regex::new(name).expect("the pattern is valid"), lines::output());
    let rewrite = |line: &[u8], out: &mut Output| -> io::Result<()> {
        out.write_all(&name.replace_all(line, |found: &Captures<'_>| {
            let demangled =
                str::from_utf8(&found[2]).map(|_| unwind_cursor::demangle(&found[2]).to_string());
            [&found[1], demangled.as_ref().map_or(&found[2], String::as_bytes)].concat()
        }))
    };
    if inputs.is_empty() {
        lines::each_of(&[], &mut out, rewrite)?;
    }
    for input in inputs {
        if name.is_match(input.as_bytes()) && !std::path::Path::new(input).exists() {
            rewrite(&[input.as_bytes(), b"\n"].concat(), &mut out)?;
        } else {
            lines::each_of(std::slice::from_ref(input), &mut out, rewrite)?;
        }
    }
    Ok(out.flush()?)
}
