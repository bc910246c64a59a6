//! From an instruction pointer to its rule: through the cache, and on a miss through the tables.

use super::{Alias, Key, Part, Rule, RuleCache};
use crate::arch::Arch;
use crate::pc::Pc;
use crate::space::{Space, Tenure};
use crate::step::classify;

/// The rule for `pc`.
#[inline(never)]
pub(crate) fn rule<A: Arch>(space: &impl Space, pc: Pc, part: Part) -> Rule {
    match space.rule_cache() {
        Some(cache) => at_hand::<A>(cache, space, pc, part)
            .filter(|&rule| rule != Rule::EMPTY)
            .unwrap_or_else(|| search::<A>(cache, space, pc, part)),
        None => work_out::<A>(space, pc, part, None),
    }
}

/// The rule for `pc`, if its entry is in its first place, and its code is known to be still there.
///
/// The next frame waits only for the entry's load. Whether that is the right entry is checked
/// meanwhile, behind a branch.
#[inline(always)]
pub(crate) fn at_hand<A: Arch>(
    cache: &RuleCache,
    space: &impl Space,
    pc: Pc,
    part: Part,
) -> Option<Rule> {
    let key = Key::new::<A>(pc, false, part);
    let entry = cache.at_home(key);
    let is_aliased = || {
        Alias::translate_by_any(space.checked_aliases(), pc)
            .is_some_and(|pc| entry.has_tag(Key::new::<A>(pc, true, part).tag))
    };
    (entry.has_tag(key.tag) || is_aliased()).then(|| Rule::from_bits(entry.value()))
}

#[inline(always)]
fn search<A: Arch>(cache: &RuleCache, space: &impl Space, pc: Pc, part: Part) -> Rule {
    let checked = space.checked_aliases().find(|alias| alias.covers(pc.instruction()));
    if checked.is_none()
        && let Some(rule) = cache.get(Key::new::<A>(pc, false, part))
    {
        return rule;
    }
    let filed_as = match checked.map_or_else(|| space.tenure(pc.instruction()), Tenure::Transient) {
        Tenure::Permanent => Some((cache, pc, false)),
        Tenure::Transient(alias) => match cache.get(Key::new::<A>(alias.translate(pc), true, part))
        {
            Some(rule) => return rule,
            None => Some((cache, alias.translate(pc), true)),
        },
        Tenure::Unknown => None,
    };
    work_out::<A>(space, pc, part, filed_as)
}

/// Reads the tables. `filed_as` says in which cache and under which address the rules are kept, and
/// whether that is an alias.
#[inline(always)]
fn work_out<A: Arch>(
    space: &impl Space,
    pc: Pc,
    part: Part,
    filed_as: Option<(&RuleCache, Pc, bool)>,
) -> Rule {
    let rules = classify::<A, _>(space, pc);
    if let Some((cache, pc, is_alias)) = filed_as.filter(|_| rules.are_final) {
        cache.insert(Key::new::<A>(pc, is_alias, Part::Link), rules.link);
        if rules.link.is_packed() && A::has_separate_saves(rules.link) {
            cache.insert(Key::new::<A>(pc, is_alias, Part::Saves), rules.saves);
        }
    }
    if part == Part::Link { rules.link } else { rules.saves }
}
