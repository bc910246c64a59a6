//! The one way in which a frame is written: in crash reports, stored backtraces and the command.

use std::fmt::{self, Display};
use std::path::Path;

use crate::text::{Hex, Text};

/// Displays a frame as `#N 0xIP name [path+0xADDRESS] (interrupted) (guessed) (signal frame)
/// (BuildId: ID)`, without the parts that do not apply. `unwind symbolize` reads such lines.
///
/// [`Frame::line`](super::Frame::line) makes one. Signal-safe, if displaying the name is.
#[derive(Clone, Copy)]
#[must_use]
pub struct FrameLine<'a> {
    number: Option<usize>,
    ip: u64,
    marks: Marks,
    name: Option<&'a dyn Display>,
    module: Option<InModule<'a>>,
    build_id: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub ip_is_exact: bool,
    pub is_guessed: bool,
    pub is_signal_frame: bool,
}

/// A file, and an address as that file has it.
#[derive(Clone, Copy)]
pub(crate) struct InModule<'a>(pub &'a Path, pub u64);

impl Marks {
    pub const TEXTS: [&'static str; 3] = [" (interrupted)", " (guessed)", " (signal frame)"];
}

impl<'a> FrameLine<'a> {
    pub(crate) fn new(number: Option<usize>, ip: u64, marks: Marks) -> Self {
        Self { number, ip, marks, name: None, module: None, build_id: None }
    }

    /// Adds what the frame's procedure is called, which must be one line of text.
    pub fn name(self, name: &'a dyn Display) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Adds the file that holds the frame's code, and its `ip` as an address of that file.
    pub fn module(self, path: &'a Path, relative_ip: u64) -> Self {
        Self { module: Some(InModule(path, relative_ip)), ..self }
    }

    /// Adds that file's build ID, if it has one.
    pub fn build_id(self, build_id: Option<&'a [u8]>) -> Self {
        Self { build_id, ..self }
    }
}

impl Display for FrameLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.number {
            write!(f, "#{number} ")?;
        }
        write!(f, "{:#018x}", self.ip)?;
        if let Some(name) = self.name {
            write!(f, " {name}")?;
        }
        if let Some(module) = self.module {
            write!(f, " {module}")?;
        }
        let Marks { ip_is_exact, is_guessed, is_signal_frame } = self.marks;
        for (applies, text) in
            [ip_is_exact, is_guessed, is_signal_frame].into_iter().zip(Marks::TEXTS)
        {
            if applies {
                f.write_str(text)?;
            }
        }
        if let Some(id) = self.build_id {
            write!(f, " (BuildId: {})", Hex(id))?;
        }
        Ok(())
    }
}

impl fmt::Debug for FrameLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for InModule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}+{:#x}]", Text::path(self.0), self.1)
    }
}
