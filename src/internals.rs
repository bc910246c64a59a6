//! The engine's parts, for this repository's fuzzers and benchmarks, and the uncached walk that its
//! tests compare with. They may change at any time.

pub use crate::arch::{Arch, CfaRule, RegisterRule, Row};
pub use crate::cfi::{Bytes, FdeIndex, Table};
pub use crate::elf::symbols::{ElfSymbol, SymbolIndex};
pub use crate::instructions::{Code, Shape};
pub use crate::space::Space;

use crate::arch::Rule;
use crate::cache::{Alias, RuleCache};
use crate::space::{Permanence, ThisProcess};
use crate::{Context, Error, Register, UnwindCursor};

/// This process without its cache: every step reads the tables and applies a whole row.
#[derive(Clone, Debug)]
pub struct Uncached(ThisProcess);

/// A cursor that uses neither the cache nor packed rules.
pub fn uncached_cursor(context: &Context) -> UnwindCursor<Uncached> {
    UnwindCursor::in_space(Uncached(ThisProcess::for_stack_at(context.sp())), context)
}

/// Empties this process's rule cache.
pub fn clear_rule_cache() {
    crate::cache::local::clear();
}

/// A core file from memory, whose files are looked for under `sysroot`.
#[cfg(feature = "remote")]
pub fn read_core(bytes: Vec<u8>, sysroot: &std::path::Path) -> Option<crate::remote::Core> {
    let search = crate::symbolize::SearchPaths::new().sysroot(sysroot);
    crate::remote::Core::parse("core".as_ref(), Box::new(bytes), None, &search).ok()
}

/// The two rules for a row at an interrupted instruction.
pub fn pack<A: Arch>(row: &Row<A>) -> (Rule, Rule) {
    crate::step::pack::pack(row, true)
}

/// The value of a DWARF expression. An error of `None` blames the expression itself.
pub fn evaluate<A: Arch>(
    code: &[u8],
    pushed: Option<u64>,
    register: &dyn Fn(Register) -> Result<u64, Error>,
    memory: &dyn Fn(u64) -> Result<u64, Error>,
) -> Result<u64, Option<Error>> {
    crate::cfi::expression::evaluate::<A>(code, pushed, register, memory)
}

impl Space for Uncached {
    const PACKS_RULES: bool = false;

    fn read(&self, address: u64) -> Result<u64, Error> {
        self.0.read(address)
    }

    fn read_code(&self, address: u64) -> Result<u64, Error> {
        self.0.read_code(address)
    }

    fn with_table<T>(
        &self,
        address: u64,
        use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.0.with_table(address, use_table)
    }

    fn is_entry_point(&self, address: u64) -> bool {
        self.0.is_entry_point(address)
    }

    fn with_code<T>(
        &self,
        address: u64,
        use_code: impl FnOnce(&Code<'_>) -> T,
    ) -> Result<T, Error> {
        self.0.with_code(address, use_code)
    }

    fn is_executable(&self, address: u64) -> bool {
        self.0.is_executable(address)
    }

    fn rule_cache(&self) -> Option<&RuleCache> {
        None
    }

    fn permanence(&self, _: u64) -> Permanence {
        Permanence::Unknown
    }

    fn checked_aliases(&self) -> impl Iterator<Item = Alias> {
        std::iter::empty()
    }

    fn address_mask(&self) -> u64 {
        self.0.address_mask()
    }

    fn thread_register(&self, register: Register) -> Option<u64> {
        self.0.thread_register(register)
    }
}

/// The frame that the instructions imply at `address`, which `is_exact` or follows a call.
pub fn shape<A: Arch>(code: &Code<'_>, address: u64, is_exact: bool) -> Option<Shape<A>> {
    crate::instructions::shape(code, crate::pc::Pc { address, is_exact })
}
