//! The names that a profile shows for an address of a file.

use crate::symbolize::{Binary, SourceFrame, Symbolizer};

/// Innermost first, each with the name to show. Never empty.
pub(super) type Calls = Vec<(String, SourceFrame)>;

/// A function without a name is known by its start, so that its samples stay together.
pub(super) fn calls_in(symbolizer: &mut Symbolizer, binary: &Binary, address: u64) -> Calls {
    let calls = look_up(symbolizer, binary, address).unwrap_or_default();
    with_names(calls, || {
        stand_in(binary, symbolizer.procedure_start(binary, address).unwrap_or(address))
    })
}

/// The calls at an address of a file, if its function is known.
pub(super) fn named(symbolizer: &mut Symbolizer, binary: &Binary, address: u64) -> Option<Calls> {
    let calls = look_up(symbolizer, binary, address)?;
    calls.last()?.symbol.as_ref()?;
    Some(with_names(calls, || stand_in(binary, address)))
}

fn look_up(symbolizer: &mut Symbolizer, binary: &Binary, address: u64) -> Option<Vec<SourceFrame>> {
    // A name such as `[vdso]` is not a file's.
    let is_file = !binary.path().as_os_str().as_encoded_bytes().starts_with(b"[");
    match symbolizer.resolve_in(binary, address) {
        Ok(calls) => return Some(calls),
        Err(error) if is_file => symbolizer.warn(error),
        Err(_) => {}
    }
    None
}

pub(super) fn with_names(
    mut calls: Vec<SourceFrame>,
    mut stand_in: impl FnMut() -> String,
) -> Calls {
    calls.resize(calls.len().max(1), SourceFrame::default());
    let named = |call: SourceFrame| {
        (call.function().filter(|name| !name.is_empty()).unwrap_or_else(&mut stand_in), call)
    };
    calls.into_iter().map(named).collect()
}

pub(super) fn stand_in(binary: &Binary, address: u64) -> String {
    let file = crate::text::Text::path(binary.path().file_name().unwrap_or_default().as_ref());
    format!("{file}+{address:#x}")
}

/// Whether this is the `file+0xADDRESS` that stands in for a function's name, or no name at all.
pub(super) fn is_unnamed(name: &[u8]) -> bool {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    name.is_empty() || name[..name.len() - digits].ends_with(b"+0x")
}
