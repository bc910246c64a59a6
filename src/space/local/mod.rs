//! This process: the operating-system edge of the crate, and with the assembly its only `unsafe`.
//!
//! Everything here that a walk or a name can reach is signal-safe, and needs no set-up.

mod control;
mod file;
pub(crate) mod generated;
mod image;
mod loader;
mod memory;
mod memos;
mod modules;
pub(crate) mod names;
mod program;
pub(crate) mod rules;
mod shelf;
mod stack;
mod suspicion;
mod sys;
mod tables;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use memory::Memory;
pub(crate) use memory::Window;
use modules::Loaded;
use object::{LittleEndian, elf};
#[cfg(target_arch = "aarch64")]
pub(crate) use sys::auxiliary_value;
#[cfg(feature = "crash")]
pub(crate) use sys::is_readable;

use super::{Space, Tenure};
use crate::arch::{Native, machine};
use crate::cache::{Alias, Aliases, RuleCache};
use crate::cfi::Table;
use crate::error::Error;
use crate::pc::Pc;
use crate::registers::Register;

pub(crate) static ALIASES: Aliases = Aliases::new();

/// The address space of the calling process, as one walk sees it. Signal-safe.
#[derive(Clone)]
pub struct ThisProcess {
    memory: Memory,
    cache: Cell<Option<&'static RuleCache>>,
    /// The stack that outlives the walk, once the walk has been on it.
    own_stack: Cell<Window>,
    /// The unloadable code that this walk has met last, and found to be what the cache takes it for.
    checked: [Cell<Alias>; 4],
    /// How much unloadable code it has met. Code without an alias counts as more than `checked` holds.
    transient_count: Cell<usize>,
    /// The executable segment that it has looked up last, and its file.
    latest_code: Cell<Option<(Window, Loaded)>>,
    /// `memory` relies on the stack of the thread that made it.
    stays_on_thread: PhantomData<*const ()>,
}

impl ThisProcess {
    /// The eight bytes at `address`, or an error where a load would fault. It serves to follow a
    /// register that may hold a pointer. Signal-safe.
    pub fn read_word(address: u64) -> Result<u64, Error> {
        Memory::default().read(address)
    }

    /// Runs `body`, and meanwhile has all threads find libraries without trusting the heap.
    ///
    /// The C library keeps its records of what `dlopen` has loaded there. Once they are overwritten,
    /// any other walk can fault inside `_dl_find_object`. This way is far slower, so it is for
    /// crash handlers. It stays so unless `body` returns or panics. Signal-safe.
    pub fn with_suspect_heap<T>(body: impl FnOnce() -> T) -> T {
        let _suspicion = suspicion::Suspicion::raise();
        body()
    }

    #[inline(always)]
    pub(crate) fn for_stack_at(sp: u64) -> Self {
        let stack = stack::around(sp).unwrap_or_default();
        Self {
            memory: Memory::starting_with(stack),
            cache: Cell::new(rules::cache()),
            own_stack: Cell::new(stack),
            checked: Default::default(),
            transient_count: Cell::new(0),
            latest_code: Cell::new(None),
            stays_on_thread: PhantomData,
        }
    }

    /// The memo for the stack that holds `sp`, and that stack from `sp` up. A fiber's has none.
    #[inline(always)]
    pub(crate) fn borrow_memo(&self, sp: u64) -> Option<(memos::Loan, Window)> {
        // Until the cache opens, nobody asks which code can be unloaded.
        self.cache.get()?;
        if !self.own_stack.get().holds(sp) {
            self.own_stack.set(stack::around(sp)?);
        }
        let stack = self.own_stack.get().starting_at(sp)?;
        Some((memos::borrow(stack.end())?, stack))
    }

    /// Starts loading the cache's entry for each word, some way above `sp`, that is where a return
    /// address could be. Most are not one, which does no harm.
    #[inline(always)]
    pub(crate) fn prefetch_rules_above(&self, sp: u64) {
        /// A step's worth of stack, two or three steps ahead. Frames are aligned to 16 bytes, and
        /// return addresses lie in their upper halves.
        const SPAN: Range<u64> = 296..456;
        let (Some(cache), window) = (self.cache.get(), self.memory.at_hand()) else { return };
        if window.holds(sp) && window.holds(sp + SPAN.end) {
            for offset in SPAN.step_by(16) {
                // SAFETY: The word lies between two of the window's.
                let word = unsafe { machine::load(sp + offset) };
                machine::prefetch(cache.home_of::<Native>(Pc::after_call(word)));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn has_met_only_permanent_code(&self) -> bool {
        self.transient_count.get() == 0
    }

    /// The aliases of all the unloadable code that this walk has met, if it still has them.
    pub(crate) fn all_checked_aliases(&self) -> Option<impl Iterator<Item = Alias>> {
        Some(self.checked.get(..self.transient_count.get())?.iter().map(Cell::get))
    }

    #[inline(never)]
    fn find_table(&self, address: u64) -> Result<tables::Source, Error> {
        if self.cache.get().is_none() {
            self.cache.set(rules::count_table_read());
        }
        match self.locate_code(address) {
            Some(loaded) => tables::Source::of(&loaded),
            None => generated::find(address)
                .map(tables::Source::Generated)
                .ok_or(Error::NoUnwindInfo(address)),
        }
    }

    /// The file with code at `address`.
    #[inline]
    fn locate_code(&self, address: u64) -> Option<Loaded> {
        match self.latest_code.get() {
            Some((code, loaded)) if code.holds(address) => Some(loaded),
            _ => self.locate_other_code(address),
        }
    }

    #[inline(never)]
    fn locate_other_code(&self, address: u64) -> Option<Loaded> {
        let (loaded, segment) = modules::locate_code(address)?;
        if segment.p_flags.get(LittleEndian).contains(elf::PF_R) {
            // SAFETY: The segment is readable, and its file stays loaded during the walk.
            let code = unsafe { Window::new(loaded.image.range_of(segment)) };
            self.latest_code.set(Some((code, loaded)));
        }
        Some(loaded)
    }
}

impl std::fmt::Debug for ThisProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ThisProcess")
    }
}

impl Space for ThisProcess {
    #[inline(always)]
    fn read(&self, address: u64) -> Result<u64, Error> {
        self.memory.read(address)
    }

    #[inline(always)]
    fn read_at_hand(&self, address: u64) -> Option<u64> {
        self.memory.at_hand().read(address)
    }

    #[inline]
    fn with_table<T>(
        &self,
        address: u64,
        use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        use_table(&self.find_table(address)?.table())
    }

    #[inline(never)]
    fn read_code(&self, address: u64) -> Result<u64, Error> {
        self.locate_code(address);
        let in_file = self.latest_code.get().and_then(|(code, _)| code.read(address));
        in_file.map_or_else(|| self.memory.read(address), Ok)
    }

    #[inline(never)]
    fn is_entry_point(&self, address: u64) -> bool {
        let entry = |loaded: Loaded| {
            Some(loaded.image.bias.wrapping_add(loaded.image.header()?.e_entry.get(LittleEndian)))
        };
        let starts_process = |loaded: &Loaded| {
            file::is_executable(&loaded.image)
                || loaded.image.header_address() == Some(sys::auxiliary_value(libc::AT_BASE))
        };
        self.locate_code(address)
            .filter(starts_process)
            .and_then(entry)
            .is_some_and(|entry| address.wrapping_sub(entry) < super::ENTRY_REACH)
    }

    #[inline(always)]
    fn rule_cache(&self) -> Option<&RuleCache> {
        self.cache.get()
    }

    #[inline(never)]
    fn tenure(&self, address: u64) -> Tenure {
        if let Some(alias) = self.checked_aliases().find(|alias| alias.covers(address)) {
            return Tenure::Transient(alias);
        }
        let of_generated = || Some(Tenure::Transient(generated::find(address)?.code().alias?));
        let tenure = modules::tenure(address).or_else(of_generated).unwrap_or(Tenure::Unknown);
        let count = self.transient_count.get();
        self.transient_count.set(match tenure {
            Tenure::Permanent => count,
            Tenure::Transient(alias) => {
                self.checked[count % self.checked.len()].set(alias);
                count + 1
            }
            Tenure::Unknown => count + self.checked.len() + 1,
        });
        tenure
    }

    #[inline(always)]
    fn checked_aliases(&self) -> impl Iterator<Item = Alias> {
        self.checked.iter().map(Cell::get)
    }

    #[inline(always)]
    fn address_mask(&self) -> u64 {
        machine::address_mask()
    }

    #[inline]
    fn thread_register(&self, register: Register) -> Option<u64> {
        machine::thread_register(register)
    }
}
