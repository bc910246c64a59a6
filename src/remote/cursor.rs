//! Fits an [`AddressSpace`] to the stepping engine.

use std::cell::Cell;
use std::fmt;

use super::{AddressSpace, RemoteModule, read_word};
use crate::arch::Architecture;
use crate::cache::{Alias, RuleCache};
use crate::cfi::Table;
use crate::instructions::Code;
use crate::space::{Permanence, Space};
use crate::{Context, Error, ProcName, Register, UnwindCursor};

/// All spaces share a cache, but keys differ in form between the architectures.
static RULES: [RuleCache; 2] = [const { RuleCache::new() }; 2];

/// An [`AddressSpace`] as one walk sees it: the first parameter of a
/// [remote cursor](UnwindCursor::remote)'s type. Not signal-safe.
#[derive(Clone)]
pub struct Remote<S> {
    space: S,
    rules: &'static RuleCache,
    address_mask: u64,
    /// Of the modules that the walk has met last, newest first.
    checked: Cell<[Alias; 4]>,
}

impl<S: AddressSpace + Clone, A: Architecture> UnwindCursor<Remote<S>, A> {
    /// A cursor at the frame that `context` describes, in `space`, which is usually a reference.
    /// Its methods are signal-safe no longer.
    #[must_use]
    pub fn remote(space: S, context: &Context<A>) -> Self {
        let has_signatures = A::LINK.is_some();
        let address_mask = if has_signatures { !space.signature_bits() } else { u64::MAX };
        let rules = &RULES[usize::from(has_signatures)];
        Self::in_space(Remote { space, rules, address_mask, checked: Cell::default() }, context)
    }

    /// The space that it walks.
    pub fn space(&self) -> &S {
        &self.space.space
    }

    /// The module that holds this frame's code.
    pub fn module(&self) -> Result<RemoteModule, Error> {
        let address = self.lookup_address();
        self.space().module_at(address).ok_or(Error::NoModule(address))
    }

    /// The name of this frame's procedure, copied into `buffer`, with the offset of
    /// [`ip`](Self::ip) in it.
    pub fn proc_name<'a>(&self, buffer: &'a mut [u8]) -> Result<ProcName<'a>, Error> {
        let address = self.lookup_address();
        match self.module() {
            Ok(module) if !module.is_generated() => module.name_for(address, self.ip(), buffer),
            _ => {
                let (start, name) =
                    self.space().generated_name(address).ok_or(Error::NoName(address))?;
                Ok(ProcName::copied(&name, self.ip().wrapping_sub(start), buffer))
            }
        }
    }
}

impl<S: AddressSpace + Clone> Space for Remote<S> {
    const IS_REMOTE: bool = true;

    #[inline]
    fn read(&self, address: u64) -> Result<u64, Error> {
        read_word(&self.space, address)
    }

    fn read_code(&self, address: u64) -> Result<u64, Error> {
        let in_file = || self.space.module_at(address)?.read_file(address);
        self.read(address).or_else(|error| in_file().ok_or(error))
    }

    fn with_table<T>(
        &self,
        address: u64,
        use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let module = self.space.module_at(address);
        let table = module.as_ref().and_then(|module| module.table_for(address, &self.space));
        use_table(&table.ok_or(Error::NoUnwindInfo(address))?)
    }

    fn is_entry_point(&self, address: u64) -> bool {
        self.space.module_at(address).is_some_and(|module| module.is_entry_point(address))
    }

    fn is_go_code(&self, address: u64) -> bool {
        self.space.module_at(address).is_some_and(|module| module.go_table_for(address).is_some())
    }

    fn with_code<T>(
        &self,
        address: u64,
        use_code: impl FnOnce(&Code<'_>) -> T,
    ) -> Result<T, Error> {
        let module = self.space.module_at(address).ok_or(Error::NoModule(address))?;
        // Go keeps frame pointers, and its prologues are not the ones that the reader knows.
        if module.is_go() {
            return Err(Error::NoUnwindInfo(address));
        }
        let (range, in_file) = module.code_at(address).ok_or(Error::NoModule(address))?;
        let read = |address: u64| {
            let offset = address.checked_sub(range.start)?;
            match in_file {
                Some(bytes) => {
                    Some(u64::from_le_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
                }
                None if range.end.saturating_sub(address) >= 8 => self.read(address).ok(),
                None => None,
            }
        };
        read(range.start).ok_or(Error::System(libc::EFAULT))?;
        Ok(use_code(&Code { range: range.clone(), read: &read }))
    }

    fn is_executable(&self, address: u64) -> bool {
        self.space.is_executable(address)
    }

    fn rule_cache(&self) -> Option<&RuleCache> {
        Some(self.rules)
    }

    fn permanence(&self, address: u64) -> Permanence {
        let alias = self.space.module_at(address).and_then(|module| module.alias_at(address));
        let Some(alias) = alias else { return Permanence::Unknown };
        let [first, second, third, _] = self.checked.get();
        self.checked.set([alias, first, second, third]);
        Permanence::Transient(alias)
    }

    fn checked_aliases(&self) -> impl Iterator<Item = Alias> {
        self.checked.get().into_iter()
    }

    fn address_mask(&self) -> u64 {
        self.address_mask
    }

    fn thread_register(&self, register: Register) -> Option<u64> {
        if register == crate::aarch64::VG { Some(self.space.vector_length()? / 8) } else { None }
    }
}

impl<S> fmt::Debug for Remote<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Remote")
    }
}
