//! `unwind_cursor::symbolize`.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use unwind_cursor::symbolize::{
    self, Backtrace, BacktraceFrame, Binary, FileError, FileErrorKind, ParseBacktraceError,
    ResolvedBacktrace, SearchPaths, SourceFrame, Style, Symbolizer, Traced,
};
use unwind_cursor::{Context, Error, Module, ProcName};

use crate::AutoTraits;

fn functions() {
    let _: fn(Style) = symbolize::install_panic_hook;
}

fn backtrace() {
    implements!(Backtrace: Clone + Debug + Display + FromStr<Err = ParseBacktraceError> + Eq + Send + Sync + Unpin);
    let _: fn(&Backtrace) -> String = Backtrace::stored;
    const { assert!(Backtrace::DEFAULT_DEPTH == 1024usize) };
    let _: fn() -> Backtrace = Backtrace::capture;
    let _: fn(usize, usize) -> Backtrace = Backtrace::capture_with;
    let _: fn(&Context, usize, usize) -> Backtrace = Backtrace::from_context;
    let _: fn(&Backtrace) -> &[BacktraceFrame] = Backtrace::frames;
    let _: fn(&Backtrace) -> bool = Backtrace::is_complete;
    let _: fn(&Backtrace, &mut Symbolizer) -> ResolvedBacktrace = Backtrace::resolve;
}

fn backtrace_frame(value: BacktraceFrame) {
    implements!(BacktraceFrame: Clone + Debug + Display + Eq + Send + Sync + Unpin);
    let _: fn(&str) -> Option<BacktraceFrame> = BacktraceFrame::in_line;
    let _: fn(&BacktraceFrame, &mut Symbolizer) -> Vec<SourceFrame> = BacktraceFrame::resolve;
    let _: u64 = value.ip;
    let _: bool = value.ip_is_exact;
    let _: bool = value.is_guessed;
    let _: Option<(Binary, u64)> = value.module;
    let _: Option<String> = value.name;
}

fn binary() {
    implements!(Binary: Clone + Debug + Hash + Eq + Send + Sync + Unpin);
    let _: fn(&Module) -> Result<Binary, Error> = Binary::of;
    let _: fn(&Binary) -> &Path = Binary::path;
    let _: fn(&Binary) -> Option<&[u8]> = Binary::build_id;
}

fn file_error() {
    implements!(FileError: Clone + Debug + Display + std::error::Error + Hash + Eq + AutoTraits);
    let _: fn(&FileError) -> &Path = FileError::path;
    let _: fn(&FileError) -> FileErrorKind = FileError::kind;
}

fn resolved_backtrace() {
    implements!(ResolvedBacktrace: Clone + Debug + Send + Sync + Unpin);
}

fn search_paths() {
    implements!(SearchPaths: Clone + Debug + Default + AutoTraits);
    let _: fn() -> SearchPaths = SearchPaths::new;
    let _: fn(&SearchPaths, &Path) -> PathBuf = SearchPaths::in_sysroot;
}

fn source_frame(value: SourceFrame) {
    implements!(SourceFrame: Clone + Debug + Default + Display + for<'n> From<ProcName<'n>> + Eq + AutoTraits);
    let _: fn(&SourceFrame) -> Option<String> = SourceFrame::function;
    let _: Option<String> = value.symbol;
    let _: Option<u64> = value.offset;
    let _: Option<PathBuf> = value.file;
    let _: Option<u32> = value.line;
    let _: Option<u32> = value.column;
    let _: bool = value.is_inlined;
}

fn style() {
    implements!(Style: Debug + Copy + Eq + AutoTraits);
    let _: fn() -> Style = Style::short;
    let _: fn() -> Style = Style::full;
    let _: fn(Style, u32) -> Style = Style::source_lines;
    let _: fn(Style, bool) -> Style = Style::color;
}

fn symbolizer() {
    implements!(Symbolizer: Debug + Default + Send + Unpin);
    let _: fn() -> Symbolizer = Symbolizer::new;
    let _: fn(SearchPaths) -> Symbolizer = Symbolizer::with_search_paths;
    let _: fn(&mut Symbolizer, u64) -> Vec<SourceFrame> = Symbolizer::resolve;
    let _: fn(&mut Symbolizer, &Binary, u64) -> Result<Vec<SourceFrame>, FileError> =
        Symbolizer::resolve_in;
    let _: fn(&mut Symbolizer, &Binary, &[u8]) -> Result<Vec<u64>, FileError> =
        Symbolizer::addresses_of;
    let _: fn(&mut Symbolizer) -> Vec<FileError> = Symbolizer::take_warnings;
}

fn file_error_kind() {
    implements!(FileErrorKind: Debug + Hash + Copy + Eq + AutoTraits);
    let _: FileErrorKind = FileErrorKind::NotFound;
    let _: FileErrorKind = FileErrorKind::Unreadable;
    let _: FileErrorKind = FileErrorKind::Unsupported;
    let _: FileErrorKind = FileErrorKind::Damaged;
    let _: FileErrorKind = FileErrorKind::TooLarge;
    let _: FileErrorKind = FileErrorKind::OtherBuild;
}

fn parse_backtrace_error() {
    implements!(ParseBacktraceError: Clone + Debug + Display + std::error::Error + Eq + AutoTraits);
    let _: ParseBacktraceError = ParseBacktraceError::NoHeader;
    let _: fn(String) -> ParseBacktraceError = ParseBacktraceError::UnknownVersion;
    let _: fn(usize) -> ParseBacktraceError = ParseBacktraceError::MissingFrame;
}

const STYLES: [Style; 2] = [Style::short(), Style::full().source_lines(1).color(true)];

fn by_path(owned: impl Into<PathBuf> + Copy, borrowed: impl AsRef<Path>, id: Option<&[u8]>) {
    let _: Binary = Binary::new(owned, id);
    let _: Result<Binary, FileError> = Binary::open(borrowed);
    let _: SearchPaths =
        SearchPaths::new().debug_directory(owned).sysroot(owned).map_source_prefix(owned, owned);
}

fn views(
    resolved: &ResolvedBacktrace,
    style: Style,
) -> (impl Iterator<Item = (&BacktraceFrame, &[SourceFrame])>, impl Display) {
    (resolved.frames(), resolved.display(style))
}

fn traced<E, F>(error: Traced<E>, convert: impl FnOnce(E) -> F) -> Traced<F> {
    implements!(Traced<String>: Clone + Display + Send + Sync + Unpin);
    implements!(Traced<io::Error>: std::error::Error);
    let _: fn(E) -> Traced<E> = From::from;
    let _: fn(&Traced<E>) -> &E = Traced::inner;
    let _: fn(Traced<E>) -> E = Traced::into_inner;
    let _: fn(&Traced<E>) -> &Backtrace = Traced::backtrace;
    error.map(convert)
}
