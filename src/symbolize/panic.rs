//! Panic messages with their stacks.

use std::io::Write;

use super::{Backtrace, Style};

/// Makes every panic print its message and its stack to standard error, in place of the hook that
/// was set before. Not signal-safe.
///
/// What a stripped program prints can be resolved later, by `unwind symbolize`.
pub fn install_panic_hook(style: Style) {
    std::panic::set_hook(Box::new(move |panic| {
        #[cfg(feature = "crash")]
        crate::crash::note_panic(panic);
        let stack = Backtrace::capture_with(1, Backtrace::DEFAULT_DEPTH).resolve_here();
        let thread = std::thread::current();
        let name = thread.name().unwrap_or("<unnamed>");
        // One write, so that two threads' reports do not mix.
        let report = format!("thread '{name}' {panic}\n{}", stack.display(style));
        // There is nowhere to say that this has failed.
        let _ = std::io::stderr().write_all(report.as_bytes());
    }));
}
