//! What the user sees of downloads.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use unwind_cursor::symbolize::DebuginfodEvent;

use crate::failure::{self, path_text};

pub struct Progress {
    is_terminal: bool,
    /// Off a terminal, progress is shown only on request.
    is_wanted: bool,
    /// When the current request was last shown, and whether some of its answer had come by then.
    shown: Mutex<Option<(Instant, bool)>>,
}

pub const ERASE_LINE: &str = "\r\x1b[K";

/// Whether standard error is a terminal on which a line can be drawn again.
pub fn can_redraw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

impl Progress {
    pub fn new() -> Self {
        let is_terminal = can_redraw();
        let is_wanted = is_terminal || std::env::var_os("DEBUGINFOD_PROGRESS").is_some();
        Self { is_terminal, is_wanted, shown: Mutex::new(None) }
    }

    pub fn show(&self, event: DebuginfodEvent<'_>) {
        let Ok(mut shown) = self.shown.lock() else { return };
        let interval = Duration::from_millis(if self.is_terminal { 100 } else { 2000 });
        let text = match event {
            DebuginfodEvent::Failed { message, .. } => {
                return failure::warn(format_args!("debuginfod: {message}"));
            }
            DebuginfodEvent::Progress { module, received, total, .. } if self.is_wanted => {
                let has_begun = received > 0;
                if shown.is_some_and(|(when, had)| had == has_begun && when.elapsed() < interval) {
                    return;
                }
                *shown = Some((Instant::now(), has_begun));
                let line = line(module, received, total);
                if self.is_terminal { format!("{ERASE_LINE}{line}") } else { line + "\n" }
            }
            DebuginfodEvent::Finished if shown.take().is_some() && self.is_terminal => {
                ERASE_LINE.into()
            }
            _ => return,
        };
        // The download can do without it.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// It is short, since a line that has wrapped cannot be erased.
fn line(module: &Path, received: u64, total: Option<u64>) -> String {
    let name = path_text(module.file_name().unwrap_or_default().as_ref());
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let amount = match total {
        _ if received == 0 => "waiting".into(),
        Some(total) => format!("{:.1} of {:.1} MiB", mebibytes(received), mebibytes(total)),
        None => format!("{:.1} MiB", mebibytes(received)),
    };
    format!("unwind: debuginfod: {name:.32}: {amount}")
}
