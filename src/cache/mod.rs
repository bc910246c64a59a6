//! Packed rules by address, in a table of fixed size that nobody waits for.
//!
//! Entries are never removed. Code that can be unloaded is filed under an [`Alias`] that no other
//! code will ever have, so its rules become unreachable with it.

mod alias;
pub(crate) mod local;
mod set;

use std::sync::atomic::{self, AtomicU64};

pub use alias::Alias;
pub(crate) use alias::Aliases;
use set::{Entry, Set, TAG_BITS, WAYS};

use crate::arch::{Arch, Rule};
use crate::pc::Pc;

const SET_BITS: u32 = 15;
/// Addresses that agree in this many low bits have the same home: an entry for each four bytes.
const INDEX_SPAN_BITS: u32 = SET_BITS + WAYS.ilog2() + 2;

/// The rules of one address space: 1 MiB, of which only the used pages are ever touched.
#[repr(align(4096))]
pub struct RuleCache {
    entries: [AtomicU64; WAYS << SET_BITS],
}

/// Which of a frame's two rules is meant. See [`Arch::pack`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Link,
    Saves,
}

/// Where an entry belongs, and what tells it from the others there.
///
/// The place comes from the address's low bits, not from a hash. That saves a multiplication on
/// the path from one frame to the next, and keeps neighbouring code in the same lines and pages.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    home: usize,
    tag: u64,
}

impl Key {
    /// An address that is misaligned or too high gets a tag that no entry can hold.
    #[inline(always)]
    pub fn new<A: Arch>(pc: Pc, is_alias: bool, part: Part) -> Self {
        // An entry for each four bytes of code: hardly any call is shorter.
        let finer_bits = 2 - A::ALIGNMENT_BITS;
        let in_set_bits = finer_bits + WAYS.ilog2();
        let position = pc.address.rotate_right(A::ALIGNMENT_BITS);

        // Only architectures with aligned instructions have a second part, and a bit to spare.
        let (part, flag_bits) = (u64::from(part == Part::Saves), 2 + A::ALIGNMENT_BITS.min(1));
        let flags = part << 2 | u64::from(pc.is_exact) << 1 | u64::from(is_alias);
        let low_bits = (position & ((1 << in_set_bits) - 1)) << flag_bits | flags;
        // The set's number implies the bits that `low_bits` is mixed with, so no mask is needed.
        let high_bits = position >> (SET_BITS - flag_bits);
        // The many addresses at which a hot loop is interrupted must not crowd out its own calls.
        let scatter = if pc.is_exact { 1 << 9 } else { 0 } | part << 1;
        Self {
            home: ((position >> finer_bits) ^ scatter) as usize % (WAYS << SET_BITS),
            tag: high_bits ^ low_bits,
        }
    }
}

impl RuleCache {
    pub(crate) const fn new() -> Self {
        Self { entries: [const { AtomicU64::new(0) }; WAYS << SET_BITS] }
    }

    /// The rule for `pc`, if its entry is in the place where it most likely is. `aliases` are those
    /// of the unloadable code that is known to be still there.
    ///
    /// The next frame waits only for the entry's load. Whether that is the right entry is checked
    /// meanwhile, behind a branch.
    #[inline(always)]
    pub(crate) fn at_home<A: Arch, I: Iterator<Item = Alias>>(
        &self,
        pc: Pc,
        part: Part,
        aliases: impl FnOnce() -> I,
    ) -> Option<Rule> {
        let key = Key::new::<A>(pc, false, part);
        let entry = Entry::load(&self.entries[key.home]);
        let is_aliased = || {
            Alias::translate_by_any(aliases(), pc)
                .is_some_and(|pc| entry.has_tag(Key::new::<A>(pc, true, part).tag))
        };
        (entry.has_tag(key.tag) || is_aliased()).then(|| Rule::from_bits(entry.value()))
    }

    /// Whether the entry in that place is one of unloadable code.
    #[inline(always)]
    pub(crate) fn has_alias_at_home<A: Arch>(&self, pc: Pc, part: Part) -> bool {
        let key = Key::new::<A>(pc, false, part);
        // The tags of an address and of its alias differ in the lowest bit, and above the index.
        Entry::load(&self.entries[key.home]).has_tag_ending_in(key.tag ^ 1, 4)
    }

    #[inline]
    fn set_of(&self, key: Key) -> Set<'_> {
        Set(&self.entries.as_chunks().0[key.home / WAYS])
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<Rule> {
        self.set_of(key).get(key.tag).map(Rule::from_bits)
    }

    #[inline]
    pub(crate) fn insert(&self, key: Key, rule: Rule) {
        if key.tag >> TAG_BITS == 0 {
            self.set_of(key).insert(key.home % WAYS, key.tag, rule.bits());
        }
    }

    #[cfg(feature = "__internals")]
    pub(crate) fn clear(&self) {
        let used = self.entries.iter().filter(|entry| Entry::load(entry).value() != 0);
        used.for_each(|entry| entry.store(0, atomic::Ordering::Relaxed));
    }
}

const _: () = assert!(TAG_BITS + Rule::BITS == u64::BITS && size_of::<RuleCache>() == 1 << 20);
