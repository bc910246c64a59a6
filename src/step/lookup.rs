//! From an instruction pointer to its rule: through the cache, and on a miss through the tables.

use super::classify::classify;
use crate::arch::{Arch, Rule};
use crate::cache::{Key, Part, RuleCache};
use crate::pc::Pc;
use crate::space::{Permanence, Space};

/// Where the rules for some code are cached.
#[derive(Clone, Copy)]
struct Destination<'a> {
    cache: &'a RuleCache,
    pc: Pc,
    is_alias: bool,
}

/// The rule for `pc`.
#[inline(never)]
pub(crate) fn rule<A: Arch>(space: &impl Space, pc: Pc, part: Part) -> Rule {
    let Some(cache) = space.rule_cache() else { return from_tables::<A>(space, pc, part, None) };
    match cached::<A>(cache, space, pc, part) {
        Some(rule) if rule != Rule::EMPTY => rule,
        _ => search::<A>(cache, space, pc, part),
    }
}

/// The rule for `pc`, if finding it takes one load.
#[inline(always)]
pub(crate) fn cached<A: Arch>(
    cache: &RuleCache,
    space: &impl Space,
    pc: Pc,
    part: Part,
) -> Option<Rule> {
    cache.at_home::<A, _>(pc, part, || space.checked_aliases())
}

#[inline(always)]
fn search<A: Arch>(cache: &RuleCache, space: &impl Space, pc: Pc, part: Part) -> Rule {
    let checked = space.checked_aliases().find(|alias| alias.covers(pc.instruction()));
    let permanence = match checked {
        Some(alias) => Permanence::Transient(alias),
        // As a rule, this is the walk's first frame in a library that can be unloaded.
        None if cache.has_alias_at_home::<A>(pc, part) && space.check_alias(pc.instruction()) => {
            match cached::<A>(cache, space, pc, part) {
                Some(rule) if rule != Rule::EMPTY => return rule,
                _ => space.permanence(pc.instruction()),
            }
        }
        None => match cache.get(Key::new::<A>(pc, false, part)) {
            Some(rule) => return rule,
            None => space.permanence(pc.instruction()),
        },
    };
    let destination = match permanence {
        Permanence::Permanent => Some(Destination { cache, pc, is_alias: false }),
        Permanence::Transient(alias) => {
            let pc = alias.translate(pc);
            if let Some(rule) = cache.get(Key::new::<A>(pc, true, part)) {
                return rule;
            }
            Some(Destination { cache, pc, is_alias: true })
        }
        Permanence::Unknown => None,
    };
    from_tables::<A>(space, pc, part, destination)
}

#[inline(always)]
fn from_tables<A: Arch>(
    space: &impl Space,
    pc: Pc,
    part: Part,
    destination: Option<Destination<'_>>,
) -> Rule {
    let rules = classify::<A, _>(space, pc);
    if let Some(Destination { cache, pc, is_alias }) = destination
        && rules.are_final
    {
        cache.insert(Key::new::<A>(pc, is_alias, Part::Link), rules.link);
        if !rules.link.is_special() && A::has_separate_saves(rules.link) {
            cache.insert(Key::new::<A>(pc, is_alias, Part::Saves), rules.saves);
        }
    }
    if part == Part::Link { rules.link } else { rules.saves }
}
