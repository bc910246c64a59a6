//! The names of procedures, and the files that hold them.

mod index;
mod module;
mod name;

#[allow(unused_imports, reason = "only some features name it")]
pub use index::Symbol;
pub use index::{ElfSymbol, SymbolIndex};
pub use module::Module;
pub use name::ProcName;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};

use crate::cursor::UnwindCursor;
use crate::error::Error;
use crate::space::local::names;

/// The name of the procedure that holds `address`, copied into `buffer`.
///
/// Names come from the module's `.symtab`, or else its `.dynsym`. For a return address, such as
/// [`trace`](crate::trace) gives, pass `address - 1`: a call can be a procedure's last instruction.
///
/// Signal-safe. The first name in each module opens and indexes its file.
pub fn proc_name(address: u64, buffer: &mut [u8]) -> Result<ProcName<'_>, Error> {
    names::proc_name(address, address, buffer)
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
            let _ = proc_name(code.actual_virtual_memory_address(library).0 as u64, &mut []);
        }
    });
}

impl UnwindCursor {
    /// The name of this frame's procedure, copied into `buffer`, with the offset of
    /// [`ip`](Self::ip) in it. See [`proc_name`]. Signal-safe.
    pub fn proc_name<'a>(&self, buffer: &'a mut [u8]) -> Result<ProcName<'a>, Error> {
        names::proc_name(self.code_address(), self.ip(), buffer)
    }

    /// The loaded file that holds this frame's code. Signal-safe.
    pub fn module(&self) -> Result<Module, Error> {
        Module::containing(self.code_address())
    }
}
