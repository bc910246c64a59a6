//! The frames that glibc's `backtrace_symbols` and the sanitizers print.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex::bytes::{Captures, Regex};
use unwind_cursor::symbolize::{Binary, FileError, SearchPaths, Site, SourceFrame, Symbolizer};

use super::pattern;
use crate::failure::{self, path_text};

pub struct Foreign {
    search: SearchPaths,
    /// `(module+0xADDRESS) (BuildId: ID)`
    sanitizer: Regex,
    /// What follows the module in `module(symbol+0xOFFSET) [0xIP]`, of which only the end is sure.
    glibc: Regex,
    warned_of: HashSet<FileError>,
    debug_directories: Vec<PathBuf>,
    /// The files of the modules that glibc's lines have named.
    files: HashMap<PathBuf, Option<Binary>>,
    /// Whether the latest of glibc's frames was the one to which a signal handler returns.
    follows_signal: bool,
}

/// Where a frame ends in its line, and its calls.
type Found = (usize, Vec<SourceFrame>);

const VDSO: &str = "linux-vdso.so.1";

impl Foreign {
    pub fn new(search: SearchPaths, debug_directories: Vec<PathBuf>) -> Self {
        Self {
            search,
            sanitizer: pattern(
                r"\(((?:[^()]|\([^()]*\))+)\+0[xX]([[:xdigit:]]+)\)(?: \(BuildId: ([[:xdigit:]]+)\))?",
            ),
            glibc: pattern(
                r"(\((?:([^()\s]*)\+(?:0[xX])?([[:xdigit:]]+))?\))? ?\[0[xX]([[:xdigit:]]+)\]",
            ),
            warned_of: HashSet::new(),
            debug_directories,
            files: HashMap::new(),
            follows_signal: false,
        }
    }

    pub fn frames(&mut self, line: &[u8], symbolizer: &mut Symbolizer) -> Vec<Found> {
        let (mut frames, mut errors, mut start) = (Vec::new(), Vec::new(), 0);
        let mut note = |found: &Captures<'_>,
                        calls: Option<Result<Vec<SourceFrame>, FileError>>| {
            match calls {
                Some(Ok(calls)) => frames.push((found.get_match().end(), calls)),
                Some(Err(error)) => errors.push(error),
                None => {}
            }
        };
        while let Some(found) = self.glibc.captures_at(line, start) {
            let before = &line[start..found.get_match().start()];
            note(&found, self.glibc_frame(before, &found, symbolizer));
            start = found.get_match().end();
        }
        for found in self.sanitizer.captures_iter(line).filter(|_| start == 0) {
            note(&found, self.sanitizer_frame(&found, symbolizer));
        }
        errors
            .into_iter()
            .filter(|error| self.warned_of.insert(error.clone()))
            .for_each(failure::warn);
        frames
    }

    /// A sanitizer has already moved the address into its call.
    fn sanitizer_frame(
        &self,
        found: &Captures<'_>,
        symbolizer: &mut Symbolizer,
    ) -> Option<Result<Vec<SourceFrame>, FileError>> {
        let id = found.get(3).and_then(|id| hex::decode(id.as_bytes()).ok());
        let path = path_of(&found[1]);
        let is_module = id.is_some() || found[1].contains(&b'/') || self.exists(path);
        let address = number(&found[2]).filter(|_| is_module)?;
        Some(symbolizer.resolve_in(&Binary::new(path, id.as_deref()), address))
    }

    fn glibc_frame(
        &mut self,
        before: &[u8],
        found: &Captures<'_>,
        symbolizer: &mut Symbolizer,
    ) -> Option<Result<Vec<SourceFrame>, FileError>> {
        let follows_signal = std::mem::take(&mut self.follows_signal);
        if before.ends_with(VDSO.as_bytes()) {
            // It has aarch64's trampoline, and calls nothing else outside itself.
            self.follows_signal = !follows_signal;
            return None;
        }
        let (binary, file) = self.glibc_module(before, found)?;
        let (ip, offset) =
            (number(&found[4])?, found.get(3).and_then(|offset| number(offset.as_bytes())));
        let address = match (found.get(2).map(|symbol| symbol.as_bytes()), offset) {
            (Some(b""), Some(offset)) => offset,
            (Some(symbol), Some(offset)) => match symbolizer.addresses_of(&binary, symbol) {
                // Loading moves a file by whole pages. That tells namesakes, and builds, apart.
                Ok(starts) => starts
                    .into_iter()
                    .map(|start| start.wrapping_add(offset))
                    .find(|address| (address ^ ip) % 4096 == 0)?,
                Err(error) => return Some(Err(error)),
            },
            _ => ip,
        };
        // The lines do not say which frame was interrupted, and a handler may have left out those
        // above it. Its address is exact, where the others are just past their calls.
        let site = file.and_then(|file| file.site(address));
        self.follows_signal = site == Some(Site::SignalReturn);
        let back = u64::from(!follows_signal && site.is_none_or(|site| site == Site::AfterCall));
        Some(symbolizer.resolve_in(&binary, address.wrapping_sub(back)).map(|mut calls| {
            calls.iter_mut().for_each(|call| call.offset = call.offset.map(|offset| offset + back));
            calls
        }))
    }

    /// The module whose name ends `text`, and its file if that can be opened.
    ///
    /// Nothing marks where a prefix ends and the path begins, so this is the longest that exists.
    /// Failing that, it is the last word.
    fn glibc_module(
        &mut self,
        text: &[u8],
        frame: &Captures<'_>,
    ) -> Option<(Binary, Option<Binary>)> {
        const MAX_TRIES: usize = 16;
        let is_start = |&at: &usize| {
            at == 0 || b" \t:=|>\"'[](,".contains(&text[at - 1]) || text[..at].ends_with(b"#011")
        };
        let starts = (0..text.len()).rev().filter(is_start).take(MAX_TRIES);
        let paths: Vec<&Path> = starts.map(|start| path_of(&text[start..])).collect();
        if let Some(&path) = paths.iter().rfind(|path| self.exists(path)) {
            let open = || Binary::open(self.search.in_sysroot(path)).ok();
            let file = self.files.entry(path.into()).or_insert_with(open);
            return Some((Binary::new(path, None), file.clone()));
        }
        let (&word, has_parentheses) = (paths.first()?, frame.get(1).is_some());
        if word.as_os_str().as_bytes().contains(&b'/') {
            // Resolving it will say that it is missing.
            return has_parentheses.then(|| (Binary::new(word, None), None));
        }
        // glibc never writes `word [0x10]`, and many other programs do.
        if frame[0].starts_with(b" ") {
            return None;
        }
        if !self.files.contains_key(word) {
            let found = self.program_named(word);
            let is_surely_frame = frame.get(2).is_some_and(|symbol| symbol.is_empty());
            if found.is_none() && is_surely_frame {
                let name = path_text(word);
                failure::warn(format_args!("{name}: no such program in a --debug-dir or in PATH"));
            }
            if found.is_some() || is_surely_frame {
                self.files.insert(word.into(), found);
            }
        }
        let file = self.files.get(word)?.clone()?;
        Some((file.clone(), Some(file)))
    }

    /// glibc calls the program by its `argv[0]`, which is a bare name if it was found through `PATH`.
    fn program_named(&self, name: &Path) -> Option<Binary> {
        let mut debug_name = name.as_os_str().to_owned();
        debug_name.push(".debug");
        let given = (self.debug_directories.iter())
            .flat_map(|directory| [directory.join(name), directory.join(&debug_name)]);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let installed =
            std::env::split_paths(&path).map(|folder| self.search.in_sysroot(&folder.join(name)));
        given.chain(installed).find_map(|path| Binary::open(path).ok())
    }

    fn exists(&self, path: &Path) -> bool {
        self.search.in_sysroot(path).is_file()
    }
}

fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn number(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
