//! Whether one of our frames came from the build that would resolve it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use regex::bytes::{Captures, Regex};
use unwind_cursor::symbolize::{BacktraceFrame, Binary, SearchPaths, Symbolizer};

use super::pattern;
use crate::failure::{self, path_text};

/// What a crash report says of its modules. The default serves for lines outside any report.
#[derive(Default)]
pub struct Report {
    /// `None` is from `build-id none`.
    build_ids: HashMap<PathBuf, Option<Vec<u8>>>,
    /// Whether its end has not been seen.
    pub is_cut_short: bool,
}

impl Report {
    pub fn begun() -> Self {
        Self { is_cut_short: true, ..Self::default() }
    }
}

pub struct Builds {
    search: SearchPaths,
    build_id_line: Regex,
    escape: Regex,
    files: HashMap<PathBuf, File>,
    warned_of: HashSet<(PathBuf, &'static str)>,
}

/// What is now at the path of a frame without a build ID.
struct File {
    has_build_id: bool,
    /// Whether the latest frame with a name disagreed with it. Frames without one go by that.
    is_other_build: bool,
}

const CUT_SHORT: &str = "not resolved: the report was cut short before this file's build ID";
const OTHER_BUILD: &str = "not resolved: from another build, as its symbols differ from the log's";
const UNCHECKED: &str = "the build could not be checked: the log has no build ID for it";

impl Builds {
    pub fn new(search: SearchPaths) -> Self {
        Self {
            search,
            build_id_line: pattern(r"\bbuild-id ((?:[[:xdigit:]]{2})+|none) \[(.*)\]"),
            escape: pattern(r"\\x([[:xdigit:]]{2})"),
            files: HashMap::new(),
            warned_of: HashSet::new(),
        }
    }

    /// Notes the build ID, if this `row` of the report has one.
    pub fn read(&self, row: &[u8], report: &mut Report) {
        if let Some(found) = self.build_id_line.captures(row) {
            let byte = |escape: &Captures<'_>| hex::decode(&escape[1]).unwrap_or_default();
            let path = OsString::from_vec(self.escape.replace_all(&found[2], byte).into());
            report.build_ids.entry(path.into()).or_insert_with(|| hex::decode(&found[1]).ok());
        }
    }

    /// The file by which to resolve `frame`, or `None` if that would mislead.
    pub fn binary_for(
        &mut self,
        frame: &BacktraceFrame,
        report: &Report,
        symbolizer: &mut Symbolizer,
    ) -> Option<Binary> {
        let (binary, _) = frame.module.as_ref()?;
        let path = binary.path();
        match report.build_ids.get(path) {
            _ if binary.build_id().is_some() => return Some(binary.clone()),
            Some(Some(id)) => return Some(Binary::new(path, Some(id))),
            None if report.is_cut_short => {
                self.warn(path, CUT_SHORT);
                return None;
            }
            _ => {}
        }
        let file = self.files.entry(path.into()).or_insert_with(|| {
            let opened = Binary::open(self.search.in_sysroot(path));
            let has_build_id = opened.is_ok_and(|file| file.build_id().is_some());
            File { has_build_id, is_other_build: false }
        });
        if !file.has_build_id {
            return Some(binary.clone());
        }
        if let Some(agrees) = agrees_with_symbols(frame, symbolizer) {
            file.is_other_build = !agrees;
        }
        let is_other_build = file.is_other_build;
        self.warn(path, if is_other_build { OTHER_BUILD } else { UNCHECKED });
        (!is_other_build).then(|| binary.clone())
    }

    fn warn(&mut self, path: &Path, warning: &'static str) {
        if self.warned_of.insert((path.into(), warning)) {
            failure::warn(format_args!("{}: {warning}", path_text(path)));
        }
    }
}

/// Whether the file has the frame's `name+0xOFFSET` at its address. `None` if either lacks a name.
fn agrees_with_symbols(frame: &BacktraceFrame, symbolizer: &mut Symbolizer) -> Option<bool> {
    let (binary, address) = frame.module.as_ref()?;
    let (name, offset) = frame.name.as_ref()?.rsplit_once("+0x")?;
    let start = address.wrapping_sub(u64::from_str_radix(offset, 16).ok()?);
    let is_in_call = !frame.ip_is_exact && !frame.is_signal_frame;
    let inside = address.wrapping_sub(is_in_call.into());
    let symbol = symbolizer.symbol_in(binary, inside).ok()??;
    if inside - symbol.offset? != start {
        return Some(false);
    }
    // The process may have truncated the name, or have known the function only by an alias.
    Some(
        name.ends_with("...")
            || symbol.function()? == name
            || symbolizer.addresses_of(binary, name.as_bytes()).ok()?.contains(&start),
    )
}
