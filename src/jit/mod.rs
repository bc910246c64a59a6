//! Unwind tables and names for code that is generated at run time.
//!
//! Registering and withdrawing allocate and lock, so nothing here is signal-safe. Walks take no
//! part in that: they may run at any time, on any thread, and neither side waits for the other.
//!
//! ```
//! use unwind_cursor::jit::GeneratedCode;
//!
//! # let buffer = vec![0u8; 64];
//! # let start = buffer.as_ptr() as u64;
//! let code = start..start + 64;
//! let registration = GeneratedCode::new(code.clone()).name(code, "query_17").register()?;
//! assert_eq!(unwind_cursor::proc_name(start + 8, &mut [0; 64])?.raw(), b"query_17");
//! drop(registration); // before the memory is used for other code
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[allow(unsafe_code)]
pub(crate) mod registry;
mod tree;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::cache::Alias;
use crate::cache::local::ALIASES;
use crate::cfi::{Bytes, FdeIndex, Table};

/// A description of generated code, to be [registered](Self::register). Not signal-safe.
#[derive(Clone, Debug)]
#[must_use]
pub struct GeneratedCode(Code);

/// Withdraws its code when dropped. Not signal-safe.
#[derive(Debug)]
#[must_use = "dropping a registration withdraws it"]
pub struct Registration {
    start: u64,
}

/// Why code could not be registered. Displaying it is signal-safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegistrationError {
    /// The range is empty, or is 2 GiB or longer.
    BadRange,
    /// This range is already registered, and overlaps the new one.
    Overlap(Range<u64>),
    /// The `.eh_frame` has no readable FDE for code in the range.
    NoFde,
    /// The range of this name is empty, lies outside the code, or overlaps another name's.
    MisplacedName(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Code {
    range: Range<u64>,
    eh_frame: Vec<u8>,
    eh_frame_address: u64,
    search_table: Vec<u64>,
    names: Vec<(Range<u64>, String)>,
    pub alias: Option<Alias>,
}

impl GeneratedCode {
    /// The code at these addresses. Without an `.eh_frame`, it is walked by its frame pointer.
    pub fn new(range: Range<u64>) -> Self {
        Self(Code {
            range,
            eh_frame: Vec::new(),
            eh_frame_address: 0,
            search_table: Vec::new(),
            names: Vec::new(),
            alias: None,
        })
    }

    /// Copies the code's `.eh_frame`: its CIEs and FDEs, with or without a terminator.
    /// pc-relative pointers in it count from where `section` lies now.
    pub fn eh_frame(mut self, section: &[u8]) -> Self {
        (self.0.eh_frame, self.0.eh_frame_address) = (section.to_vec(), section.as_ptr() as u64);
        self
    }

    /// Names the procedure at these addresses.
    pub fn name(mut self, procedure: Range<u64>, name: impl Into<String>) -> Self {
        self.0.names.push((procedure, name.into()));
        self
    }

    /// Makes the code known to every walk that starts from now on.
    pub fn register(self) -> Result<Registration, RegistrationError> {
        let mut code = self.0;
        let Range { start, end } = code.range;
        if !(1..1 << 31).contains(&end.saturating_sub(start)) {
            return Err(RegistrationError::BadRange);
        }
        code.index_fdes()?;
        code.sort_names()?;
        code.alias = ALIASES.allocate(start..end);
        registry::update(|tree| {
            match tree.as_ref().and_then(|root| root.overlapping(start, end - 1)) {
                Some(other) => Err(RegistrationError::Overlap(other.range.clone())),
                None => Ok(tree::insert(tree, Arc::new(code))),
            }
        })?;
        Ok(Registration { start })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Ok(()) = registry::update(|tree| {
            Ok::<_, std::convert::Infallible>(tree::remove(tree, self.start))
        });
    }
}

impl Code {
    fn frames(&self) -> Bytes<'_> {
        Bytes::new(self.eh_frame_address, &self.eh_frame)
    }

    fn index_fdes(&mut self) -> Result<(), RegistrationError> {
        let mut words = vec![0; FdeIndex::words_to_build(self.frames())];
        let count = FdeIndex::build(self.frames(), self.range.start, &mut words);
        self.search_table = words[..count].to_vec();
        let has_fde = self.table().search.nearest(self.range.end - 1).is_some();
        if has_fde || self.eh_frame.is_empty() { Ok(()) } else { Err(RegistrationError::NoFde) }
    }

    fn sort_names(&mut self) -> Result<(), RegistrationError> {
        self.names.sort_by_key(|(procedure, _)| procedure.start);
        let mut free_from = self.range.start;
        for (procedure, name) in &self.names {
            if procedure.is_empty() || procedure.start < free_from || procedure.end > self.range.end
            {
                return Err(RegistrationError::MisplacedName(name.clone()));
            }
            free_from = procedure.end;
        }
        Ok(())
    }

    pub(crate) fn table(&self) -> Table<'_> {
        let frames = self.frames();
        Table {
            frames,
            search: FdeIndex::built(frames, self.range.start, &self.search_table),
            bias: 0,
        }
    }

    /// The start and name of the procedure that holds `address`.
    pub(crate) fn name_at(&self, address: u64) -> Option<(u64, &str)> {
        let (procedure, name) = self
            .names
            .get(self.names.partition_point(|(procedure, _)| procedure.end <= address))?;
        procedure.contains(&address).then_some((procedure.start, name))
    }
}

impl fmt::Display for RegistrationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadRange => f.write_str("the code's range is empty, or 2 GiB or longer"),
            Self::Overlap(Range { start, end }) => {
                write!(f, "the code overlaps that registered at {start:#x}..{end:#x}")
            }
            Self::NoFde => f.write_str("the .eh_frame has no readable FDE for the code"),
            Self::MisplacedName(name) => write!(
                f,
                "the range of {name:?} is empty, outside the code, or overlaps another name's"
            ),
        }
    }
}

impl std::error::Error for RegistrationError {}
