//! Collects a report's text, and sends it on.

use std::cell::Cell;
use std::fmt;
use std::io::ErrorKind;
use std::os::fd::RawFd;
use std::time::Duration;

use super::descriptors::{self, KeptFile};

#[derive(Clone, Copy)]
pub(super) enum Sink<'a> {
    StandardError,
    /// With standard error to fall back on.
    File(&'a KeptFile),
    /// One that a caller has just given.
    Descriptor(RawFd),
    Callback(&'a dyn Fn(&[u8])),
}

impl Sink<'_> {
    /// Where it leads at this moment.
    pub fn descriptor(self) -> Option<RawFd> {
        match self {
            Self::StandardError => descriptors::standard_error(),
            Self::File(file) => file.descriptor().or_else(descriptors::standard_error),
            Self::Descriptor(descriptor) => Some(descriptor),
            Self::Callback(_) => None,
        }
    }

    /// Takes some of `text`, and returns how much.
    fn send(self, text: &[u8]) -> usize {
        if let Self::Callback(write) = self {
            let line = text.split_inclusive(|&byte| byte == b'\n').next().unwrap_or(text);
            write(line);
            return line.len();
        }
        let Some(out) = self.descriptor() else { return text.len() };
        // In pieces, so that a slow reader is not taken for a stuck one.
        match descriptors::write(out, &text[..text.len().min(4096)]) {
            Ok(sent) => sent,
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                descriptors::wait_for(out, libc::POLLOUT, Duration::MAX);
                0
            }
            Err(_) => text.len(),
        }
    }
}

pub(super) struct Output<'a> {
    text: &'a mut [u8],
    len: usize,
    sent: usize,
    sink: Sink<'a>,
    /// The length of a whole report in `text`, for the output that takes over if this one fails.
    kept: &'a Cell<usize>,
    /// Tells the watchdog that there is progress, and how much longer than usual the next may take.
    pub allow: &'a dyn Fn(Duration),
}

impl<'a> Output<'a> {
    pub fn new(
        text: &'a mut [u8],
        sink: Sink<'a>,
        kept: &'a Cell<usize>,
        allow: &'a dyn Fn(Duration),
    ) -> Self {
        Self { text, len: 0, sent: 0, sink, kept, allow }
    }

    pub fn keep(&self) {
        self.kept.set(self.len);
    }

    /// Starts with what an earlier output has kept, and says whether there is any.
    pub fn take_kept(&mut self) -> bool {
        self.len = self.kept.get();
        self.len > 0
    }

    /// For `write!`. Nothing can be done about a failure, so there is none.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) {
        let _ = fmt::write(self, text);
    }

    /// Lends `extend` the text so far and the room after it, and takes as much as it says it added.
    pub fn extend<T>(&mut self, extend: impl FnOnce(&[u8], &mut [u8]) -> (usize, T)) -> T {
        let (text, room) = self.text.split_at_mut(self.len);
        let (added, result) = extend(text, room);
        self.len += added;
        result
    }

    pub fn flush(&mut self) {
        while let unsent @ [_, ..] = &self.text[self.sent..self.len] {
            let sent = self.sink.send(unsent);
            self.sent += sent;
            if sent > 0 {
                (self.allow)(Duration::ZERO);
            }
        }
    }
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        if piece.len() > self.text.len() - self.len {
            self.flush();
            (self.len, self.sent) = (0, 0);
        }
        let room = self.text.get_mut(self.len..self.len + piece.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(piece.as_bytes());
        self.len += piece.len();
        Ok(())
    }
}
