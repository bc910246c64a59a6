//! The names of procedures, and the files that hold them.

mod proc_name;

pub use proc_name::ProcName;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};

use crate::cursor::UnwindCursor;
use crate::error::Error;
pub use crate::space::local::Module;
use crate::space::local::{Access, symbols};

/// The name of the procedure that holds `address`, copied into `buffer`.
///
/// Names come from the module's `.symtab`, or else its `.dynsym`. For a return address, such as
/// [`trace`](crate::trace) gives, pass `address - 1`: a call can be a procedure's last instruction.
///
/// Signal-safe, also while another thread unloads the module. The first name in each object opens
/// and indexes its file.
pub fn proc_name(address: u64, buffer: &mut [u8]) -> Result<ProcName<'_>, Error> {
    name_for(address, address, Access::Copied, buffer)
}

/// The name for `address`, with the offset of `ip` in that procedure.
fn name_for(
    address: u64,
    ip: u64,
    access: Access,
    buffer: &mut [u8],
) -> Result<ProcName<'_>, Error> {
    let (mut buffer, mut answer) = (Some(buffer), None);
    symbols::find(address, access, &mut |name, start| {
        answer = buffer.take().map(|buffer| ProcName::copied(name, ip.wrapping_sub(start), buffer));
    })?;
    answer.ok_or(Error::NoName(address))
}

/// Reads the names of every module that is loaded now.
///
/// Nothing requires this. It spares the first [`proc_name`] its delay, and keeps the names at hand
/// for a process that is about to lose access to its files. Not signal-safe.
pub fn preload_names() {
    // The loader's lock is held throughout, so no library can go while it is read.
    TargetSharedLibrary::each(|library| {
        if let Some(code) = library.segments().find(Segment::is_code) {
            // Whether the first byte has a name is of no interest.
            let address = code.actual_virtual_memory_address(library).0 as u64;
            let _ = name_for(address, address, Access::InPlace, &mut []);
        }
    });
}

impl UnwindCursor {
    /// The name of this frame's procedure, copied into `buffer`, with the offset of
    /// [`ip`](Self::ip) in it. See [`proc_name`]. Signal-safe.
    pub fn proc_name<'a>(&self, buffer: &'a mut [u8]) -> Result<ProcName<'a>, Error> {
        name_for(self.lookup_address(), self.ip(), self.space.access(), buffer)
    }

    /// The loaded file that holds this frame's code. Signal-safe.
    pub fn module(&self) -> Result<Module, Error> {
        Module::find(self.lookup_address(), self.space.access())
    }
}
