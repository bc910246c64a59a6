//! From the names that linkers see to those that people wrote.

mod cpp;

use std::fmt::{self, Write};

use crate::text::{Printable, Text};

/// Displays a Rust or C++ symbol as its source spells it, and any other name as it is.
///
/// Rust's hashes are left out, and C++ comes out as from `c++filt`. Control characters and bytes
/// that are not UTF-8 are written as `\xNN`, so the result is one line of text.
///
/// Signal-safe, but displaying the result takes stack: about 16 KiB for most C++ names, and 64 KiB
/// for long ones. The deepest take more: up to 1 MiB in a debug build.
///
/// ```
/// let name = unwind_cursor::demangle(b"_ZNKSt6vectorIiSaIiEE4sizeEv");
/// assert_eq!(name.to_string(), "std::vector<int, std::allocator<int> >::size() const");
/// ```
pub fn demangle(name: &[u8]) -> impl fmt::Display {
    Demangled(name)
}

struct Demangled<'a>(&'a [u8]);

impl fmt::Display for Demangled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let demangle = |name: &str| match rust(name) {
            Some(demangled) => Some(write!(Printable(f), "{demangled:#}")),
            None => cpp::write(name.strip_prefix("_Z")?, &mut Printable(f)),
        };
        str::from_utf8(self.0).ok().and_then(demangle).unwrap_or_else(|| Text(self.0).fmt(f))
    }
}

/// Rust's older names are C++'s too, but for the hash at their end.
fn rust(name: &str) -> Option<rustc_demangle::Demangle<'_>> {
    let is_hash = |(at, _): (usize, &str)| {
        name.get(at + 3..at + 20)
            .and_then(|rest| rest.strip_suffix('E'))
            .is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let is_rust = name.starts_with("_R")
        || (name.starts_with("_ZN") && name.match_indices("17h").any(is_hash));
    is_rust.then(|| rustc_demangle::try_demangle(name).ok())?
}
