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

pub(crate) mod anchor;
mod blocks;
pub(crate) mod record;
#[allow(unsafe_code)]
pub(crate) mod registry;

use std::fmt;
use std::ops::Range;

use record::Record;

use crate::cfi::{Bytes, LoneFde};

/// A description of generated code, to be [registered](Self::register). Not signal-safe.
#[derive(Clone, Debug)]
#[must_use]
pub struct GeneratedCode {
    range: Range<u64>,
    /// `None` unless some were offered.
    fdes: Option<Vec<LoneFde>>,
    names: Vec<(Range<u64>, String)>,
}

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
    /// The system has no memory for it.
    NoMemory,
}

impl GeneratedCode {
    /// The code at these addresses. Without an `.eh_frame`, it is walked by its frame pointer.
    pub fn new(range: Range<u64>) -> Self {
        Self { range, fdes: None, names: Vec::new() }
    }

    /// Copies the code's FDEs and their CIEs from an `.eh_frame`, with or without a terminator.
    /// pc-relative pointers in it count from where `section` lies now.
    pub fn eh_frame(self, section: &[u8]) -> Self {
        let fdes = LoneFde::all(Bytes::new(section.as_ptr() as u64, section), self.range.clone());
        Self { fdes: (!section.is_empty()).then(|| fdes.collect()), ..self }
    }

    /// Adds the FDE at `offset` in such a section. It reads only that and its CIE, which suits a
    /// section that grows with each function.
    pub fn fde(mut self, section: &[u8], offset: usize) -> Self {
        let start = section.as_ptr() as u64;
        let fde = LoneFde::at(Bytes::new(start, section), start.wrapping_add(offset as u64));
        let is_own =
            |fde: &LoneFde| fde.code.start < self.range.end && self.range.start < fde.code.end;
        let fde = fde.filter(is_own);
        self.fdes.get_or_insert_default().extend(fde);
        self
    }

    /// Names the procedure at these addresses.
    pub fn name(mut self, procedure: Range<u64>, name: impl Into<String>) -> Self {
        self.names.push((procedure, name.into()));
        self
    }

    /// Makes the code known to every walk that starts from now on.
    pub fn register(mut self) -> Result<Registration, RegistrationError> {
        let Range { start, end } = self.range;
        if !(1..1 << 31).contains(&end.saturating_sub(start)) {
            return Err(RegistrationError::BadRange);
        }
        if self.fdes.as_ref().is_some_and(Vec::is_empty) {
            return Err(RegistrationError::NoFde);
        }
        self.sort_names()?;
        let mut fdes = self.fdes.unwrap_or_default();
        fdes.sort_by_key(|fde| fde.code.start);
        registry::insert(start..end, &Record::encode(&fdes, &self.names))?;
        Ok(Registration { start })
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
}

impl Drop for Registration {
    fn drop(&mut self) {
        registry::remove(self.start);
    }
}

impl fmt::Display for RegistrationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadRange => f.write_str("the code's range is empty, or 2 GiB or longer"),
            Self::Overlap(Range { start, end }) => {
                write!(f, "the code overlaps that registered at {start:#x}..{end:#x}")
            }
            Self::NoMemory => f.write_str("there is no memory for the code's tables"),
            Self::NoFde => f.write_str("the .eh_frame has no readable FDE for the code"),
            Self::MisplacedName(name) => write!(
                f,
                "the range of {name:?} is empty, outside the code, or overlaps another name's"
            ),
        }
    }
}

impl std::error::Error for RegistrationError {}
