//! This process: its memory, its modules and their objects.
//!
//! Everything here that a walk or a name can reach is signal-safe, and needs no set-up.

mod access;
mod damaged_heap;
mod debug_file;
mod declared;
mod embedded;
mod executable;
mod file;
mod headers;
mod image;
mod index_cache;
mod kernel_maps;
mod link_maps;
mod loader;
mod memory;
mod module;
mod modules;
mod program;
mod stack;
pub(crate) mod symbols;
mod tables;
mod window;

use std::cell::Cell;
use std::marker::PhantomData;

pub(crate) use access::Access;
pub use declared::{declare_stack, withdraw_stack};
use image::Image;
use memory::Memory;
pub use module::Module;
use object::{LittleEndian, elf};
use tables::HeldTable;
pub(crate) use window::Window;

use super::{Permanence, Space};
use crate::arch::machine;
use crate::cache::{self, Alias, RuleCache};
use crate::cfi::Table;
use crate::elf::Segments;
use crate::error::Error;
use crate::instructions::Code;
use crate::jit::registry;
use crate::registers::Register;
use crate::sys;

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
    latest_code: Cell<Option<(Window, Image)>>,
    access: Access,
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
        let _mark = damaged_heap::DamagedHeap::mark();
        body()
    }

    #[inline(always)]
    pub(crate) fn for_stack_at(sp: u64) -> Self {
        let stack = stack::around(sp);
        Self {
            memory: Memory::starting_with(
                stack.or_else(|| declared::around(sp)).unwrap_or_default(),
            ),
            cache: Cell::new(cache::local::cache()),
            own_stack: Cell::new(stack.unwrap_or_default()),
            checked: Default::default(),
            transient_count: Cell::new(0),
            latest_code: Cell::new(None),
            // Without a stack, no frame keeps a module loaded: the cursor only asks about an address.
            access: if sp < sys::PAGE { Access::Copied } else { Access::InPlace },
            stays_on_thread: PhantomData,
        }
    }

    /// How modules are read.
    pub(crate) fn access(&self) -> Access {
        self.access
    }

    /// The stack that holds `sp`, from there up, if it outlives the walk and the cache is open.
    #[inline(always)]
    pub(crate) fn own_stack_from(&self, sp: u64) -> Option<Window> {
        // Until the cache opens, nobody asks which code can be unloaded.
        self.cache.get()?;
        if !self.own_stack.get().holds(sp) {
            self.own_stack.set(stack::around(sp)?);
        }
        self.own_stack.get().starting_at(sp)
    }

    /// The memory that [`Space::read_if_known`] reads.
    #[inline(always)]
    pub(crate) fn latest_window(&self) -> Window {
        self.memory.latest_window()
    }

    /// Whether the code at `address`, which a frame of this walk is in, is that of this `alias`.
    #[inline(always)]
    pub(crate) fn still_has(&self, alias: Alias, address: u64) -> bool {
        self.checked_aliases().any(|checked| checked == alias)
            || modules::known_permanence(address, self.access) == Some(Permanence::Transient(alias))
            || self.find_permanence(address) == Permanence::Transient(alias)
    }

    #[inline(always)]
    fn note(&self, permanence: Permanence) -> Permanence {
        let count = self.transient_count.get();
        self.transient_count.set(match permanence {
            Permanence::Permanent => count,
            Permanence::Transient(alias) => {
                self.checked[count % self.checked.len()].set(alias);
                count + 1
            }
            Permanence::Unknown => count + self.checked.len() + 1,
        });
        permanence
    }

    #[cold]
    #[inline(never)]
    fn find_permanence(&self, address: u64) -> Permanence {
        let of_generated = || Some(Permanence::Transient(registry::find(address)?.alias()?));
        modules::permanence(address, self.access)
            .or_else(of_generated)
            .unwrap_or(Permanence::Unknown)
    }

    #[inline(always)]
    pub(crate) fn has_met_only_permanent_code(&self) -> bool {
        self.transient_count.get() == 0
    }

    /// The aliases of all the unloadable code that this walk has met, if it still has them.
    pub(crate) fn all_checked_aliases(&self) -> Option<impl Iterator<Item = Alias>> {
        Some(self.checked.get(..self.transient_count.get())?.iter().map(Cell::get))
    }

    #[inline(always)]
    fn find_table(&self, address: u64) -> Result<HeldTable, Error> {
        if self.cache.get().is_none() {
            self.cache.set(cache::local::count_table_read());
        }
        if let Some(image) = self.locate_code(address) {
            return HeldTable::in_place(&image, address);
        }
        self.find_other_table(address)
    }

    #[inline(never)]
    fn find_other_table(&self, address: u64) -> Result<HeldTable, Error> {
        if let Some(generated) = registry::find(address) {
            return Ok(HeldTable::Generated(generated));
        }
        if self.access == Access::Copied
            && let Some(mut module) = modules::locate(address, self.access)
            && module.code().contains(&address)
        {
            return HeldTable::of(&mut module, self.access);
        }
        Err(Error::NoUnwindInfo(address))
    }

    /// The module with code at `address`, if it is read in place. Code outside a module's
    /// executable segments was generated at run time, even if into one of its arrays.
    #[inline]
    fn locate_code(&self, address: u64) -> Option<Image> {
        match self.latest_code.get() {
            Some((code, image)) if code.holds(address) => Some(image),
            _ => self.locate_other_code(address),
        }
    }

    #[inline(never)]
    fn code_window(&self, address: u64) -> Result<Window, Error> {
        self.locate_code(address);
        match self.latest_code.get() {
            Some((code, _)) if (code.start()..code.end()).contains(&address) => Ok(code),
            // A copy would take a system call for each instruction.
            _ if self.access == Access::Copied => Err(Error::System(libc::EAGAIN)),
            _ => Err(Error::NoModule(address)),
        }
    }

    #[inline(never)]
    fn locate_other_code(&self, address: u64) -> Option<Image> {
        let image = modules::locate_image(address, self.access)?;
        let segment = image.code_at(address)?;
        if Segments::has(segment, elf::PF_R) {
            // SAFETY: The segment is readable, and its file stays loaded during the walk.
            let code = unsafe { Window::new(image.loaded(Segments::range_of(segment))) };
            self.latest_code.set(Some((code, image)));
        }
        Some(image)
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

    fn read_data(&self, address: u64) -> Result<u64, Error> {
        let word = self.access.read_words::<1>(&self.memory, address);
        word.map(|[word]| word).ok_or(Error::UnreadableMemory(address))
    }

    #[inline(always)]
    fn read_if_known(&self, address: u64) -> Option<u64> {
        self.memory.latest_window().read(address)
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
        in_file.map_or_else(|| self.read_data(address), Ok)
    }

    #[inline(never)]
    fn is_entry_point(&self, address: u64) -> bool {
        let entry = || {
            let image = self.locate_code(address)?;
            let header = image.segments.header_address()?.wrapping_add(image.bias);
            if header != program::Program::get().header()
                && header != sys::auxiliary_value(libc::AT_BASE)
            {
                return None;
            }
            let entry = crate::elf::header(&image.bytes_from(header)?.data(), 0)?.e_entry;
            Some(entry.get(LittleEndian).wrapping_add(image.bias))
        };
        entry().is_some_and(|entry| address.wrapping_sub(entry) < super::ENTRY_REACH)
    }

    #[inline(always)]
    fn with_code<T>(
        &self,
        address: u64,
        use_code: impl FnOnce(&Code<'_>) -> T,
    ) -> Result<T, Error> {
        let code = self.code_window(address)?;
        Ok(use_code(&Code { range: code.start()..code.end(), read: &|address| code.read(address) }))
    }

    #[inline(never)]
    fn is_executable(&self, address: u64) -> bool {
        executable::holds(address)
    }

    #[inline(always)]
    fn rule_cache(&self) -> Option<&RuleCache> {
        self.cache.get()
    }

    #[inline(never)]
    fn permanence(&self, address: u64) -> Permanence {
        if let Some(alias) = self.checked_aliases().find(|alias| alias.covers(address)) {
            return Permanence::Transient(alias);
        }
        match modules::known_permanence(address, self.access) {
            Some(permanence) => self.note(permanence),
            None => self.note(self.find_permanence(address)),
        }
    }

    #[inline(never)]
    fn check_alias(&self, address: u64) -> bool {
        let Some(known @ Permanence::Transient(_)) =
            modules::known_permanence(address, self.access)
        else {
            return false;
        };
        self.note(known);
        true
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
        machine::thread_register(register, || sys::auxiliary_value(libc::AT_HWCAP))
    }
}
