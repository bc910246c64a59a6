//! Functions, files, lines and inlined calls, for addresses in this process or in any ELF file.
//!
//! All of it allocates and reads files, so nothing here is signal-safe. Large files are mapped, and
//! must not be truncated in the middle of a look-up.
//!
//! ```
//! use unwind_cursor::symbolize::Backtrace;
//!
//! let backtrace = Backtrace::capture(); // a few microseconds
//! println!("{backtrace}"); // reads the debug information
//! ```

mod backtrace;
mod discarded;
mod discriminators;
mod dwarf;
mod panic;
mod places;
mod site;
mod sources;
mod symbolizer;
mod traced;
mod units;

use std::fmt;
use std::path::PathBuf;

pub use backtrace::{Backtrace, BacktraceFrame, ParseBacktraceError, ResolvedBacktrace, Style};
pub use panic::install_panic_hook;
pub use places::SymbolPlace;
pub use site::Site;
pub use symbolizer::Symbolizer;
pub use traced::Traced;

pub use crate::objects::{Binary, FileError, FileErrorKind, SearchPaths};
#[cfg(feature = "debuginfod")]
pub use crate::objects::{Debuginfod, DebuginfodEvent};
use crate::text::Text;

/// One call in the source. An address has one, and one more for each call that was inlined there.
///
/// It displays as `function at file:line:column`, demangled, without what is not known.
/// Not signal-safe.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// The function as the linker knows it. See [`Self::function`].
    pub symbol: Option<String>,
    /// From the function's start to the address, where there is no line to give.
    pub offset: Option<u64>,
    /// The source file, after [`SearchPaths::map_source_prefix`].
    pub file: Option<PathBuf>,
    /// From 1.
    pub line: Option<u32>,
    /// From 1.
    pub column: Option<u32>,
    /// Whether the function was inlined into that of the next frame.
    pub is_inlined: bool,
}

impl SourceFrame {
    /// The function as its source spells it.
    pub fn function(&self) -> Option<String> {
        self.symbol.as_ref().map(|name| crate::demangle(name.as_bytes()).to_string())
    }

    fn name(&self) -> String {
        let offset = self.offset.map(|offset| format!("+{offset:#x}")).unwrap_or_default();
        self.function().map_or("??".into(), |name| name + &offset)
    }

    fn place(&self) -> Option<String> {
        let numbers = [self.line, self.column].into_iter().map_while(|number| number);
        let file = Text::path(self.file.as_ref()?).to_string();
        Some(numbers.fold(file, |place, number| format!("{place}:{number}")))
    }
}

impl From<crate::ProcName<'_>> for SourceFrame {
    fn from(name: crate::ProcName<'_>) -> Self {
        let symbol = Some(String::from_utf8_lossy(name.raw()).into());
        Self { symbol, offset: Some(name.offset()), ..Self::default() }
    }
}

impl fmt::Display for SourceFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.place().map_or(Ok(()), |place| write!(f, " at {place}"))
    }
}
