//! A copy of one stack.

use super::{AddressSpace, DEFAULT_SIGNATURE_BITS, RemoteModule};
use crate::Error;

/// A copy of part of a stack, as a perf event delivers it, and the modules that were loaded. A walk
/// that needs more of the stack ends with [`Error::EndOfCopy`]. Not signal-safe.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    address: u64,
    stack: &'a [u8],
    modules: &'a [RemoteModule],
    signature_bits: u64,
}

impl<'a> Snapshot<'a> {
    /// `stack` was copied from `address` on. Where `modules` overlap, the later one counts.
    #[must_use]
    pub fn new(address: u64, stack: &'a [u8], modules: &'a [RemoteModule]) -> Self {
        Self { address, stack, modules, signature_bits: DEFAULT_SIGNATURE_BITS }
    }

    /// Sets its [`AddressSpace::signature_bits`], as to those of the process that it is from.
    #[must_use]
    pub fn with_signature_bits(self, signature_bits: u64) -> Self {
        Self { signature_bits, ..self }
    }
}

impl AddressSpace for Snapshot<'_> {
    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        /// Further off than any frame is long, an address is not on this stack.
        const REACH: u64 = 64 << 20;
        let offset = address.wrapping_sub(self.address);
        match self.stack.get(offset as usize..).and_then(|rest| rest.get(..buffer.len())) {
            Some(bytes) => {
                buffer.copy_from_slice(bytes);
                Ok(())
            }
            None if offset < self.stack.len() as u64 + REACH => Err(Error::EndOfCopy(address)),
            None => Err(Error::UnreadableMemory(address)),
        }
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        self.modules.iter().rfind(|module| module.contains(address)).cloned()
    }

    fn signature_bits(&self) -> u64 {
        self.signature_bits
    }
}
