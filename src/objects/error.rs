//! What can be wrong with a file.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::text::Text;

/// Why a file could not be used. It displays as one line, with the file's path and the cause.
/// Not signal-safe.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileError {
    path: PathBuf,
    kind: FileErrorKind,
    cause: String,
}

/// The kinds of [`FileError`]. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileErrorKind {
    /// It does not exist.
    NotFound,
    /// The system would not read it.
    Unreadable,
    /// It is not a 64-bit little-endian ELF file, or not the kind that is needed.
    Unsupported,
    /// It is truncated, or its contents are malformed.
    Damaged,
    /// A compressed section would inflate past the limit.
    TooLarge,
    /// It belongs to another build.
    OtherBuild,
}

impl FileError {
    pub(crate) fn new(path: &Path, kind: FileErrorKind, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), kind, cause: cause.to_string() }
    }

    pub(crate) fn io(path: &Path, error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory => {
                Self::new(path, FileErrorKind::NotFound, "no such file")
            }
            _ => Self::new(path, FileErrorKind::Unreadable, error),
        }
    }

    pub(crate) fn damaged(path: &Path, part: &str, cause: impl fmt::Display) -> Self {
        Self::new(
            path,
            FileErrorKind::Damaged,
            format_args!("truncated or damaged {part} ({cause})"),
        )
    }

    pub(crate) fn overwritten(path: &Path) -> Self {
        Self::new(path, FileErrorKind::OtherBuild, "it has been overwritten since it was opened")
    }

    #[cfg(feature = "debuginfod")]
    pub(super) fn cause(&self) -> &str {
        &self.cause
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it.
    pub fn kind(&self) -> FileErrorKind {
        self.kind
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Text::path(&self.path), self.cause)
    }
}

impl std::error::Error for FileError {}
