//! Folded stacks: a line of names for each.

use std::io::{self, BufWriter, Write};

use super::locations::Locations;
use super::naming::{named, stand_in};
use super::outline::{Outline, harmless};
use super::{Profile, View};
use crate::objects::search::path_of;
use crate::symbolize::{Binary, Symbolizer};
use crate::text::{Hex, unescape};

const BUILD_ID: &str = " (BuildId: ";

impl Profile {
    /// Writes a line for each stack: its functions from the root on, with `;` between them, and
    /// its weight. A profiler's weights are written as samples at the rate that was asked for.
    ///
    /// A `;` in a name becomes the full-width `；`. A frame without a name is written as
    /// `file+0xADDRESS (BuildId: ID)`, which [`resolve_folded`] can name later.
    pub fn write_folded(&self, out: impl Write) -> io::Result<()> {
        self.view().write_folded(out)
    }
}

impl View<'_> {
    /// As [`Profile::write_folded`] does.
    pub fn write_folded(self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        let outline = Outline::new(self, |location| names_at(&self.profile.locations, location));
        outline.try_for_each(|names, count| writeln!(out, "{} {count}", names.join(";")))?;
        out.flush()
    }
}

/// A frame that is to be named later needs its very address, not its function's.
fn names_at(locations: &Locations, location: u32) -> Vec<String> {
    match (&locations.calls(location)[..], locations.in_binary(location)) {
        ([(_, call)], Some((binary, address))) if call.symbol.is_none() => {
            let id = binary.build_id().map(|id| format!("{BUILD_ID}{})", Hex(id)));
            vec![stand_in(binary, address) + &id.unwrap_or_default()]
        }
        (calls, _) => calls.iter().map(|(name, _)| name.clone()).collect(),
    }
}

/// Takes a line of [`Profile::write_folded`], without its ending, and names the frames that have no
/// name. `None` if it is no such line, or has no such frame. Not signal-safe.
///
/// A file that is out of reach is one of the symbolizer's warnings.
pub fn resolve_folded(line: &str, symbolizer: &mut Symbolizer) -> Option<String> {
    let (stack, weight) = line.rsplit_once(' ')?;
    weight.parse::<u128>().ok()?;
    stack.split(';').find_map(unnamed_frame)?;
    let resolved = stack.split(';').map(|frame| {
        let calls =
            unnamed_frame(frame).and_then(|(binary, address)| named(symbolizer, &binary, address));
        calls.map_or(frame.into(), |calls| frames(calls.iter().map(|(name, _)| name)))
    });
    Some(format!("{} {weight}", resolved.collect::<Vec<_>>().join(";")))
}

fn unnamed_frame(frame: &str) -> Option<(Binary, u64)> {
    let (place, id) = frame.strip_suffix(')')?.rsplit_once(BUILD_ID)?;
    let (file, address) = place.rsplit_once("+0x")?;
    let (address, id) = (u64::from_str_radix(address, 16).ok()?, hex::decode(id).ok()?);
    Some((Binary::new(path_of(&unescape(&file.replace('；', ";"))), Some(&id)), address))
}

/// `names` are innermost first.
fn frames<'a>(names: impl DoubleEndedIterator<Item = &'a String>) -> String {
    names.rev().map(|name| harmless(name)).collect::<Vec<_>>().join(";")
}
