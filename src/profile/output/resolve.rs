//! Adds names and lines to a pprof file that was written without them.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use prost::Message;

use super::messages::{Document, Location, Mapping};
use super::naming::{is_unnamed, named};
use super::placement::Placement;
use super::pprof::Tables;
use crate::objects::search::path_of;
use crate::symbolize::{Binary, FileError, FileErrorKind, Symbolizer};

const MAX_INFLATED: u64 = 128 << 20;
/// Of a path, or a build ID. Any number of mappings can share one string.
const MAX_NAME: usize = libc::PATH_MAX as usize;

/// Takes a gzipped pprof profile, from any profiler, and gives one in which the locations that had
/// no lines have whatever `symbolizer` finds. All else is kept. Not signal-safe.
///
/// A file that is out of reach is one of the symbolizer's warnings. It is an error if `profile`
/// cannot be read, is not a profile, or inflates past 128 MiB.
pub fn resolve_pprof(profile: impl Read, symbolizer: &mut Symbolizer) -> io::Result<Vec<u8>> {
    let mut document = read(profile)?;
    let Document { mappings, locations, functions, strings, .. } = &mut document;
    let string = |index: u64| strings.get(index as usize).map_or(&[][..], Vec::as_slice);
    let is_unnamed: Vec<bool> = strings.iter().map(|name| is_unnamed(name)).collect();
    let with_names: HashSet<u64> = (functions.iter())
        .filter(|function| is_unnamed.get(function.name as usize) == Some(&false))
        .map(|function| function.id)
        .collect();
    let last_function = functions.iter().map(|function| function.id).max().unwrap_or(0);
    let mut tables = Tables::after(strings.len() as u64, last_function);

    let mut by_mapping = HashMap::<u64, Vec<&mut Location>>::new();
    for location in locations.iter_mut() {
        by_mapping.entry(location.mapping).or_default().push(location);
    }
    let has_line = |location: &Location| location.lines.iter().any(|line| line.line != 0);
    for mapping in mappings {
        let mut lacking = by_mapping.remove(&mapping.id).unwrap_or_default();
        lacking.retain(|location| !has_line(location));
        if lacking.is_empty() {
            continue;
        }
        let (path, id) = (string(mapping.path), string(mapping.build_id));
        let Some((binary, start)) = find(mapping, path, id, symbolizer) else { continue };
        let (mut is_all_named, mut has_lines) = (true, false);
        for location in lacking {
            let address = location.address.wrapping_sub(mapping.start).wrapping_add(start);
            if let Some(calls) = named(symbolizer, &binary, address) {
                location.lines = calls.iter().map(|(name, call)| tables.line(name, call)).collect();
                has_lines |= has_line(location);
            } else {
                let outermost = location.lines.last();
                is_all_named &= outermost.is_some_and(|line| with_names.contains(&line.function));
            }
        }
        mapping.has_files |= has_lines;
        mapping.has_lines |= has_lines;
        mapping.has_inlined_calls |= has_lines;
        mapping.has_functions = is_all_named || mapping.has_lines;
    }

    let used: HashSet<u64> =
        locations.iter().flat_map(|location| &location.lines).map(|line| line.function).collect();
    functions.retain(|function| used.contains(&function.id));
    tables.append_to(&mut document);
    let mut resolved = Vec::new();
    document.write(std::iter::empty(), &mut resolved)?;
    Ok(resolved)
}

fn read(profile: impl Read) -> io::Result<Document> {
    let invalid = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut inflated = Vec::new();
    MultiGzDecoder::new(profile).take(MAX_INFLATED + 1).read_to_end(&mut inflated)?;
    if inflated.len() as u64 > MAX_INFLATED {
        return Err(invalid("it inflates past the limit of 128 MiB"));
    }
    let document = Document::decode(&inflated[..]).map_err(|cause| invalid(&cause.to_string()))?;
    if document.strings.first().is_none_or(|first| !first.is_empty()) {
        return Err(invalid("it has no table of strings"));
    }
    Ok(document)
}

/// A mapping's file, and the address in that file at which the mapping starts.
fn find(
    mapping: &Mapping,
    path: &[u8],
    build_id: &[u8],
    symbolizer: &mut Symbolizer,
) -> Option<(Binary, u64)> {
    // A name such as `[vdso]` is not a file's.
    if path.is_empty() || path.starts_with(b"[") || path.len().max(build_id.len()) > MAX_NAME {
        return None;
    }
    let binary = Binary::new(path_of(path), hex::decode(build_id).ok().as_deref());
    let file = symbolizer.open(&binary)?;
    let mut doubt = |cause: &str| {
        symbolizer.warn(FileError::new(binary.path(), FileErrorKind::OtherBuild, cause));
    };
    let placement = Placement { memory: mapping.start..mapping.end, offset: mapping.offset };
    let start = placement.start_in(file.segments());
    if start.is_none() {
        doubt("not resolved: the profile's mapping fits none of its segments");
    } else if binary.build_id().is_none() && file.build_id().is_some() {
        doubt("the build could not be checked: the profile has no build ID for it");
    }
    Some((binary, start?))
}
