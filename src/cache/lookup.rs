//! From an instruction pointer to its rule: through the cache, and on a miss through the tables.

use super::{Key, Part, Rule};
use crate::arch::Arch;
use crate::pc::Pc;
use crate::space::{AddressSpace, Tenure};
use crate::step::classify;

/// The rule for `pc`.
#[inline(always)]
pub(crate) fn rule<A: Arch>(space: &impl AddressSpace, pc: Pc, part: Part) -> Rule {
    at_home::<A>(space, pc, part).unwrap_or_else(|| search::<A>(space, pc, part))
}

/// The rule for `pc`, if its code stays loaded for good and the entry is in its first place.
#[inline(always)]
pub(crate) fn at_home<A: Arch>(space: &impl AddressSpace, pc: Pc, part: Part) -> Option<Rule> {
    space.rule_cache()?.get_at_home(Key::new::<A>(pc, false, part))
}

#[cold]
#[inline(never)]
pub(crate) fn search<A: Arch>(space: &impl AddressSpace, pc: Pc, part: Part) -> Rule {
    let Some(cache) = space.rule_cache() else {
        let rule = classify::<A>(space, pc).link;
        return if rule.is_packed() { Rule::UNPACKED } else { rule };
    };
    let tenure = match space.checked_alias(pc.instruction()) {
        Some(alias) => Tenure::Transient(alias),
        None => match cache.get(Key::new::<A>(pc, false, part)) {
            Some(rule) => return rule,
            None => space.tenure(pc.instruction()),
        },
    };
    let key = |part: Part| match tenure {
        Tenure::Permanent => Some(Key::new::<A>(pc, false, part)),
        Tenure::Transient(alias) => {
            Some(Key::new::<A>(Pc { address: alias.translate(pc.address), ..pc }, true, part))
        }
        Tenure::Unknown => None,
    };
    if let Some(rule) = key(part).and_then(|key| cache.get(key)) {
        return rule;
    }

    let rules = classify::<A>(space, pc);
    if let (Some(link_key), Some(saves_key), true) =
        (key(Part::Link), key(Part::Saves), rules.are_final)
    {
        cache.insert(link_key, rules.link);
        if rules.link.is_packed() && A::has_separate_saves(rules.link) {
            cache.insert(saves_key, rules.saves);
        }
    }
    if part == Part::Link { rules.link } else { rules.saves }
}
