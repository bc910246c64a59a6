//! This process's rule cache, which opens once the process has walked enough to need it.
//!
//! Each of its pages costs two faults, and a first walk would touch another page for nearly every
//! frame. A crash reporter, which walks once, would pay more for those than for the tables.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{Aliases, RuleCache};

/// How often the tables are read before the cache opens.
const FIRST_READS: u32 = 48;

pub(crate) static ALIASES: Aliases = Aliases::new();
static RULES: RuleCache = RuleCache::new();
static READS: AtomicU32 = AtomicU32::new(0);

/// Once this is `Some`, it stays so.
#[inline(always)]
pub(crate) fn cache() -> Option<&'static RuleCache> {
    (READS.load(Relaxed) >= FIRST_READS).then_some(&RULES)
}

/// Counts a read that is made without the cache, and returns the cache if it is open now.
#[cold]
pub(crate) fn count_table_read() -> Option<&'static RuleCache> {
    READS.fetch_add(1, Relaxed);
    cache()
}

#[cfg(feature = "__internals")]
pub(crate) fn clear() {
    READS.store(FIRST_READS, Relaxed);
    RULES.clear();
}
