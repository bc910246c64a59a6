//! The options that say where files are.

use std::path::PathBuf;

use unwind_cursor::symbolize::{Debuginfod, SearchPaths};

use crate::failure::{self, Failure};
use crate::progress::Progress;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Where files are")]
pub struct Arguments {
    /// Also look for debug files in this directory and below it, whatever their names (repeatable)
    ///
    /// What is found nowhere is fetched from the debuginfod servers in DEBUGINFOD_URLS, if any.
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub debug_directories: Vec<PathBuf>,
    /// Take the paths of programs, libraries and debug files to be under this directory
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Report source files under FROM as being under TO (repeatable)
    #[arg(long = "source-map", value_name = "FROM=TO", value_parser = source_map)]
    source_maps: Vec<(PathBuf, PathBuf)>,
}

fn source_map(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    text.split_once('=').map(|(from, to)| (from.into(), to.into())).ok_or("it has no `=`")
}

impl Arguments {
    pub fn paths(self) -> Result<SearchPaths, Failure> {
        let mut directories = self.debug_directories.iter().chain(&self.sysroot);
        if let Some(mistake) = directories.find(|directory| !directory.is_dir()) {
            return Err(Failure::about(mistake, "not a directory"));
        }
        let paths = self.sysroot.into_iter().fold(SearchPaths::new(), SearchPaths::sysroot);
        let paths = self.debug_directories.into_iter().fold(paths, SearchPaths::debug_directory);
        let paths = debuginfod().into_iter().fold(paths, SearchPaths::debuginfod);
        Ok(self
            .source_maps
            .into_iter()
            .fold(paths, |paths, (from, to)| paths.map_source_prefix(from, to)))
    }
}

/// A mistake in the environment should not keep anyone from the files that are at hand.
fn debuginfod() -> Option<Debuginfod> {
    let warn = |error| failure::warn(format_args!("{error}; debuginfod is not used"));
    let (client, progress) = (Debuginfod::from_env().map_err(warn).ok()??, Progress::new());
    Some(client.on_event(move |event| progress.show(event)))
}
