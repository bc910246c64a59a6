//! The same cursor on other processes, core files and saved samples.
//!
//! A [`Process`], a [`Core`] and a [`Snapshot`] are each an [`AddressSpace`], and
//! [`UnwindCursor::remote`] walks any of those. Nothing here is signal-safe unless it says so.
//!
//! ```no_run
//! use unwind_cursor::UnwindCursor;
//! use unwind_cursor::remote::{Core, Registers};
//!
//! let core = Core::open("core")?;
//! if let Some(Registers::X86_64(context)) = core.threads()[0].registers {
//!     for frame in UnwindCursor::remote(&core, &context).frames() {
//!         println!("{:#x}", frame?.ip);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod core_file;
mod cursor;
mod discovery;
mod generated;
mod module;
mod module_map;
mod placement;
mod process;
mod registers;
mod search_table;
mod snapshot;

pub use core_file::Core;
pub use cursor::Remote;
pub use module::RemoteModule;
pub use process::{Process, ProcessError, Stopped};
pub use registers::{Registers, Thread};
pub use search_table::SearchTable;
pub use snapshot::Snapshot;

use crate::Error;
#[cfg(doc)]
use crate::UnwindCursor;

/// Where an aarch64 return address has its signature if addresses have 48 bits.
const DEFAULT_SIGNATURE_BITS: u64 = u64::MAX << 48;

/// Where this kernel puts the signature of a return address, or the default if it signs none.
pub(crate) fn native_signature_bits() -> u64 {
    match !crate::arch::machine::address_mask() {
        0 => DEFAULT_SIGNATURE_BITS,
        bits => bits,
    }
}

/// The memory and the code of some process. Implement it to walk stacks from anywhere.
/// Not signal-safe.
pub trait AddressSpace {
    /// Fills `buffer` from `address` on. The error is the walk's, if it needed those bytes.
    ///
    /// Only stacks must be readable: code and unwind tables can come from a module's file.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error>;

    /// The module whose code may be at `address`. Rules are cached for each module, so return
    /// clones of the same one for as long as it is loaded.
    fn module_at(&self, address: u64) -> Option<RemoteModule>;

    /// Whether `address`, which is in no module, is in executable memory. A chain of frame pointers
    /// is followed through such memory even where its return addresses follow no call, as in the
    /// JVM's interpreter. The default is that nothing is known to be.
    fn is_executable(&self, _address: u64) -> bool {
        false
    }

    /// The start and the name of the generated procedure that holds `address`. It is asked for
    /// code that no file holds. The default knows of none.
    fn generated_name(&self, _address: u64) -> Option<(u64, Vec<u8>)> {
        None
    }

    /// On aarch64, the bits of a return address that may hold a signature. The default suits
    /// addresses of 48 bits.
    fn signature_bits(&self) -> u64 {
        DEFAULT_SIGNATURE_BITS
    }

    /// On aarch64, the length of an SVE vector in bytes. It is asked for only if a frame needs it
    /// and the walk's context lacks VG.
    fn vector_length(&self) -> Option<u64> {
        None
    }
}

impl<S: AddressSpace + ?Sized> AddressSpace for &S {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        S::read(self, address, buffer)
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        S::module_at(self, address)
    }

    fn generated_name(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        S::generated_name(self, address)
    }

    fn is_executable(&self, address: u64) -> bool {
        S::is_executable(self, address)
    }

    fn signature_bits(&self) -> u64 {
        S::signature_bits(self)
    }

    fn vector_length(&self) -> Option<u64> {
        S::vector_length(self)
    }
}

fn read_word(space: &(impl AddressSpace + ?Sized), address: u64) -> Result<u64, Error> {
    let mut bytes = [0; 8];
    space.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
}

/// `ranges` are in order.
fn any_holds(ranges: &[std::ops::Range<u64>], address: u64) -> bool {
    let started = ranges.partition_point(|range| range.start <= address);
    ranges[..started].last().is_some_and(|range| range.contains(&address))
}
