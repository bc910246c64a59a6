//! The frames that glibc's `backtrace_symbols` and the sanitizers print.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use regex::bytes::{Captures, Regex};
use unwind_cursor::symbolize::{Binary, FileError, SearchPaths, SourceFrame, Symbolizer};

use super::pattern;
use crate::failure;

pub struct Foreign {
    search: SearchPaths,
    /// `(module+0xADDRESS) (BuildId: ID)`
    sanitizer: Regex,
    /// What follows the module in `module(symbol+0xOFFSET) [0xIP]`, of which only the end is sure.
    glibc: Regex,
    warned_of: HashSet<FileError>,
}

/// Where a frame ends in its line, and its calls.
type Found = (usize, Vec<SourceFrame>);

impl Foreign {
    pub fn new(search: SearchPaths) -> Self {
        Self {
            search,
            sanitizer: pattern(
                r"\(((?:[^()]|\([^()]*\))+)\+0[xX]([[:xdigit:]]+)\)(?: \(BuildId: ([[:xdigit:]]+)\))?",
            ),
            glibc: pattern(
                r"(\((?:([^()\s]*)\+(?:0[xX])?([[:xdigit:]]+))?\))? ?\[0[xX]([[:xdigit:]]+)\]",
            ),
            warned_of: HashSet::new(),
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
        for found in self.glibc.captures_iter(line) {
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
        &self,
        before: &[u8],
        found: &Captures<'_>,
        symbolizer: &mut Symbolizer,
    ) -> Option<Result<Vec<SourceFrame>, FileError>> {
        let binary = Binary::new(self.module_at_end(before, found.get(1).is_some())?, None);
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
        let in_call = symbolizer.resolve_in(&binary, address.wrapping_sub(1));
        Some(in_call.map(|mut calls| {
            calls.iter_mut().for_each(|call| call.offset = call.offset.map(|offset| offset + 1));
            calls
        }))
    }

    /// Nothing marks where a prefix ends and the path begins, so this is the longest that exists.
    /// Failing that, the last word will do for a message, if the line `is_surely_frame`.
    fn module_at_end<'a>(&self, text: &'a [u8], is_surely_frame: bool) -> Option<&'a Path> {
        const MAX_TRIES: usize = 16;
        let is_start = |&at: &usize| at == 0 || b" \t:=|>\"'[](,".contains(&text[at - 1]);
        let starts = (0..text.len()).rev().filter(is_start).take(MAX_TRIES);
        let paths: Vec<&Path> = starts.map(|start| path_of(&text[start..])).collect();
        let last_word = paths
            .first()
            .filter(|path| is_surely_frame && path.as_os_str().as_bytes().contains(&b'/'));
        paths.iter().rfind(|path| self.exists(path)).or(last_word).copied()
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
