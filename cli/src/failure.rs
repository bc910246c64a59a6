//! How the command says that something is wrong.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use unwind_cursor::remote::ProcessError;
use unwind_cursor::symbolize::FileError;

pub type Outcome = Result<(), Failure>;

pub enum Failure {
    /// Whoever reads the output has seen enough.
    ClosedPipe,
    /// The work went on, and the user has been told.
    Reported,
    Message(String),
}

impl Failure {
    pub fn about(path: &Path, cause: impl Display) -> Self {
        Self::Message(format!("{}: {cause}", path_text(path)))
    }
}

/// An error of the output. Those of inputs go through [`Failure::about`].
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Message(format!("cannot write the output: {error}")),
        }
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::Message(error.to_string())
    }
}

impl From<ProcessError> for Failure {
    fn from(error: ProcessError) -> Self {
        Self::Message(error.to_string())
    }
}

pub fn report(message: impl Display) {
    // There is nowhere to say that this has failed.
    let _ = writeln!(io::stderr(), "unwind: {message}");
}

pub fn warn(message: impl Display) {
    report(format_args!("warning: {message}"));
}

/// Keeps a name to its line, and from driving a terminal.
pub fn text(name: &str) -> String {
    if name.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return name.into();
    }
    let mut text = String::with_capacity(name.len());
    for character in name.chars() {
        match character.is_control() {
            true => text.extend(character.escape_default()),
            false => text.push(character),
        }
    }
    text
}

pub fn path_text(path: &Path) -> String {
    text(&String::from_utf8_lossy(path.as_os_str().as_bytes()))
}
