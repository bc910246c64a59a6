//! The engine's parts, for this repository's tests, fuzzers and benchmarks. They may change at any time.

pub use crate::arch::{Arch, Link};
pub use crate::cache::Rule;
pub use crate::cfi::{Bytes, CfaRule, RegisterRule, Row, SearchTable, Table};
pub use crate::space::Space;
pub use crate::symbols::{ElfSymbol, Symbol, SymbolIndex};

use crate::cache::{Alias, RuleCache};
use crate::registers::RegisterMask;
use crate::space::{Tenure, ThisProcess};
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
    crate::space::local::rules::clear();
}

/// How many nodes the longest search among the registered generated code visits.
pub fn generated_code_depth() -> usize {
    let read = crate::space::local::generated::update(|tree| Err(crate::jit::depth(tree)));
    read.err().unwrap_or(0)
}

/// A core file from memory, whose files are looked for under `sysroot`.
#[cfg(feature = "remote")]
pub fn read_core(bytes: Vec<u8>, sysroot: &std::path::Path) -> Option<crate::remote::Core> {
    let search = crate::symbolize::SearchPaths::new().sysroot(sysroot);
    crate::remote::Core::parse("core".as_ref(), Box::new(bytes), None, &search).ok()
}

/// The two rules for a row at an interrupted instruction.
pub fn pack<A: Arch>(row: &Row<A>) -> (Rule, Rule) {
    crate::step::packed::pack(row, true)
}

/// What a row says of a register, if it mentions it.
pub fn rule_of<A: Arch>(row: &Row<A>, register: Register) -> Option<RegisterRule> {
    row.described.contains(register).then(|| row.registers[register.index()])
}

/// The registers in a set.
pub fn members<A: Arch>(mask: RegisterMask) -> std::collections::HashSet<Register> {
    mask.iter::<A>().collect()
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

    fn rule_cache(&self) -> Option<&RuleCache> {
        None
    }

    fn tenure(&self, _: u64) -> Tenure {
        Tenure::Unknown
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
