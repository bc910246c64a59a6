//! Where a stack lives: its memory and the code that it refers to.

#[allow(unsafe_code)]
pub(crate) mod local;

pub use local::ThisProcess;

use crate::cache::{Alias, RuleCache};
use crate::cfi::Table;
use crate::error::Error;
use crate::instructions::Code;
use crate::registers::Register;

/// Start-up code is a few instructions that end in a call.
pub(crate) const ENTRY_REACH: u64 = 64;

/// [`ThisProcess`], or `remote::Remote`, for code that takes either kind of cursor. It has no
/// functions, and what it inherits is not part of the API.
///
/// ```
/// use unwind_cursor::{Architecture, CursorSpace, UnwindCursor, getcontext};
///
/// fn depth(cursor: UnwindCursor<impl CursorSpace, impl Architecture>) -> usize {
///     cursor.frames().count()
/// }
/// assert!(depth(UnwindCursor::new(&getcontext())) > 1);
/// ```
pub trait CursorSpace: Space {}

impl<S: Space> CursorSpace for S {}

/// All that the stepping engine asks of a process. A cursor holds one by value, so it may keep what
/// it learns during one walk.
#[doc(hidden)]
pub trait Space: Clone {
    /// False has every step apply a whole row, which is what tests compare the packed rules with.
    const PACKS_RULES: bool = true;
    /// Whether it is another process, or a copy. That may have nothing under the first frame's sp.
    const IS_REMOTE: bool = false;

    /// The eight bytes at `address`.
    fn read(&self, address: u64) -> Result<u64, Error>;

    /// Like [`Self::read`], but gives up where that would take more than a comparison.
    fn read_if_known(&self, address: u64) -> Option<u64> {
        self.read(address).ok()
    }

    /// Like [`Self::read`], for an address in a module's data.
    fn read_data(&self, address: u64) -> Result<u64, Error> {
        self.read(address)
    }

    /// Like [`Self::read`], for an address that is likely to be in code.
    fn read_code(&self, address: u64) -> Result<u64, Error>;

    /// Calls `use_table` with the unwind table of the code at `address`.
    ///
    /// [`Error::NoUnwindInfo`] says that this code has none, and never will.
    fn with_table<T>(
        &self,
        address: u64,
        use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
    ) -> Result<T, Error>;

    /// Whether `address` is in the code with which the kernel starts the process.
    fn is_entry_point(&self, address: u64) -> bool;

    /// Calls `use_code` with the executable segment of a module that holds `address`.
    ///
    /// [`Error::NoModule`] says that there is none, and [`Error::System`] that it is out of reach.
    fn with_code<T>(&self, address: u64, use_code: impl FnOnce(&Code<'_>) -> T)
    -> Result<T, Error>;

    /// Whether `address` is known to be in a function that Go has compiled.
    fn is_go_code(&self, _address: u64) -> bool {
        false
    }

    /// Whether `address`, which is in no module, is known to be in executable memory.
    fn is_executable(&self, address: u64) -> bool;

    /// Where this space's rules are kept. With `None`, every step reads the tables.
    fn rule_cache(&self) -> Option<&RuleCache>;

    /// For how long the code at `address` will be there.
    fn permanence(&self, address: u64) -> Permanence;

    /// Adds the alias for `address` to the checked ones, if that is quick, and says whether it has.
    fn check_alias(&self, _address: u64) -> bool {
        false
    }

    /// The latest aliases that [`Self::permanence`] has given during this walk.
    fn checked_aliases(&self) -> impl Iterator<Item = Alias>;

    /// The bits of a return address that are address, not signature.
    fn address_mask(&self) -> u64;

    /// A register that the context lacks, but the space can supply on demand.
    fn thread_register(&self, register: Register) -> Option<u64>;
}

/// For how long some code will be where it is, and so how its rules may be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permanence {
    /// As long as the cache.
    Permanent,
    /// It can go, and other code take its place. That code will have another alias.
    Transient(Alias),
    /// There is no known code, or no way to tell it from a successor.
    Unknown,
}
