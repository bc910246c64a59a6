//! A loaded file, as users see it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arrayvec::ArrayVec;

use crate::error::Error;
use crate::space::local::names;

/// Twice the longest that a linker computes.
const MAX_BUILD_ID: usize = 64;

/// A loaded ELF file: the executable, a library or the vDSO. Its methods are signal-safe.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    range: Range<u64>,
    bias: u64,
    build_id: ArrayVec<u8, MAX_BUILD_ID>,
}

impl Module {
    pub(crate) fn new(range: Range<u64>, bias: u64, build_id: Option<&[u8]>) -> Self {
        Self {
            range,
            bias,
            build_id: build_id.and_then(|id| id.try_into().ok()).unwrap_or_default(),
        }
    }

    /// The module that holds `address` in this process.
    pub fn containing(address: u64) -> Result<Self, Error> {
        names::module(address)
    }

    /// From its first byte in memory to its last.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// A run-time `address` as the file has it: what `addr2line` and `objdump` take.
    pub fn relative_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    /// Its GNU build ID, if it has one of at most 64 bytes.
    pub fn build_id(&self) -> Option<&[u8]> {
        Some(self.build_id.as_slice()).filter(|id| !id.is_empty())
    }

    /// Its path, copied into `buffer`, for which 4,096 bytes are always enough. The vDSO's is
    /// `[vdso]`. An error if the module has been unloaded.
    pub fn path<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a Path, Error> {
        let len = names::module_path(self, buffer)?;
        Ok(Path::new(OsStr::from_bytes(&buffer[..len])))
    }
}
