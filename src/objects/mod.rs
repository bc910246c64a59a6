//! Objects for code that has a heap: ELF files, how they are found, and what is built from them.
//!
//! A [`Binary`] says which file is meant. [`SearchPaths::open`] is the one way from there to an
//! [`ElfFile`], which is a path and a shared object.

mod artifact;
mod binary;
#[cfg(feature = "remote")]
mod debug_frame;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod directory;
mod error;
mod file;
mod frames;
pub(crate) mod generated;
mod go;
mod names;
mod object;
mod relocatable;
pub(crate) mod search;
mod sharing;

pub use binary::Binary;
pub(crate) use binary::BinaryKey;
#[cfg(feature = "remote")]
pub(crate) use binary::Proof;
#[cfg(feature = "debuginfod")]
pub use debuginfod::{Debuginfod, DebuginfodEvent};
pub use error::{FileError, FileErrorKind};
pub(crate) use file::ElfFile;
#[cfg(feature = "remote")]
pub(crate) use frames::Frames;
pub(crate) use names::Names;
#[cfg(feature = "remote")]
pub(crate) use object::check_magic;
pub(crate) use object::map;
pub(crate) use relocatable::Placement;
pub use search::SearchPaths;
#[cfg(feature = "remote")]
pub(crate) use sharing::get_or_build;
pub(crate) use sharing::{ForkSafeMutex, Registry};
