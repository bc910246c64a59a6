//! This process: the operating-system edge of the crate, and with the assembly its only `unsafe`.
//!
//! Everything here that a walk or a name can reach is signal-safe, and needs no set-up.

mod control;
mod file;
pub(crate) mod generated;
mod image;
mod loader;
mod memory;
mod modules;
pub(crate) mod names;
mod program;
mod shelf;
mod stack;
mod sys;
mod tables;

use std::cell::Cell;
use std::marker::PhantomData;

use memory::{Memory, Window};
use object::{LittleEndian, elf};
#[cfg(target_arch = "aarch64")]
pub(crate) use sys::auxiliary_value;

use super::{AddressSpace, Tenure};
use crate::arch::machine;
use crate::cache::{Alias, Aliases, RuleCache};
use crate::cfi::Table;
use crate::error::Error;
use crate::registers::Register;

static RULES: RuleCache = RuleCache::new();
pub(crate) static ALIASES: Aliases = Aliases::new();

/// The address space of the calling process, as one walk sees it. Signal-safe.
#[derive(Clone)]
pub struct ThisProcess {
    memory: Memory,
    /// The unloadable code that this walk has met last, and found to be what the cache takes it for.
    checked: [Cell<Alias>; 4],
    /// `memory` relies on the stack of the thread that made it.
    stays_on_thread: PhantomData<*const ()>,
}

impl ThisProcess {
    #[inline]
    pub(crate) fn for_stack_at(sp: u64) -> Self {
        let memory = Memory::starting_with(stack::around(sp).unwrap_or_default());
        Self { memory, checked: Default::default(), stays_on_thread: PhantomData }
    }
}

impl std::fmt::Debug for ThisProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ThisProcess")
    }
}

impl AddressSpace for ThisProcess {
    #[inline(always)]
    fn read(&self, address: u64) -> Result<u64, Error> {
        self.memory.read(address)
    }

    #[inline]
    fn with_table<T>(
        &self,
        address: u64,
        use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match modules::locate_code(address) {
            Some(loaded) => tables::with_table(&loaded, address, use_table),
            None => generated::with(address, |code| {
                use_table(&code.ok_or(Error::NoUnwindInfo(address))?.table())
            }),
        }
    }

    #[inline(never)]
    fn read_code(&self, address: u64) -> Result<u64, Error> {
        if !self.memory.holds(address)
            && let Some(loaded) = modules::locate_code(address)
            && let Some(segment) = loaded.image.segment_at(address, elf::PF_R)
        {
            // SAFETY: The segment is readable, and its file stays loaded during the walk.
            self.memory.expect(unsafe { Window::new(loaded.image.range_of(segment)) });
        }
        self.memory.read(address)
    }

    #[inline(never)]
    fn is_entry_point(&self, address: u64) -> bool {
        /// Start-up code is a few instructions that end in a call.
        const REACH: u64 = 64;
        let entry = |loaded: modules::Loaded| {
            Some(loaded.image.bias.wrapping_add(loaded.image.header()?.e_entry.get(LittleEndian)))
        };
        let starts_process = |loaded: &modules::Loaded| {
            loaded.link_map == 0
                || loaded.image.header_address() == Some(sys::auxiliary_value(libc::AT_BASE))
        };
        modules::locate_code(address)
            .filter(starts_process)
            .and_then(entry)
            .is_some_and(|entry| address.wrapping_sub(entry) < REACH)
    }

    #[inline(always)]
    fn rule_cache(&self) -> Option<&RuleCache> {
        Some(&RULES)
    }

    #[inline(never)]
    fn tenure(&self, address: u64) -> Tenure {
        let tenure = match modules::locate_code(address) {
            Some(loaded) => loaded.tenure,
            None => generated::with(address, |code| code?.alias)
                .map_or(Tenure::Unknown, Tenure::Transient),
        };
        if let Tenure::Transient(alias) = tenure {
            self.checked.iter().fold(alias, |newer, place| place.replace(newer));
        }
        tenure
    }

    #[inline]
    fn checked_alias(&self, address: u64) -> Option<Alias> {
        self.checked.iter().map(Cell::get).find(|alias| alias.covers(address))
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
