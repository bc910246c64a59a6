//! Works out the rule for an address that the cache does not have.

use super::jumping::is_jumping;
use super::pack::{pack, pack_shape};
use super::stub;
use crate::arch::{Arch, CfaRule, RegisterRule, Role, Row, Rule};
use crate::cfi::Table;
use crate::error::Error;
use crate::instructions;
use crate::pc::Pc;
use crate::space::Space;

pub(crate) struct Rules {
    pub link: Rule,
    pub saves: Rule,
    /// False if the tables were out of reach, say for want of a descriptor, and may not be later.
    pub are_final: bool,
}

/// Each of the three takes much stack, so none calls another.
#[inline(always)]
pub(crate) fn classify<A: Arch, S: Space>(space: &S, pc: Pc) -> Rules {
    let in_tables = by_tables::<A, S>(space, pc);
    by_stubs::<A, S>(space, pc, &in_tables).unwrap_or_else(|| by_instructions::<A, S>(space, pc))
}

/// What the tables say of an address.
struct InTables {
    rules: Result<(Rule, Rule), Error>,
    may_be_planted: bool,
}

#[inline(never)]
fn by_tables<A: Arch, S: Space>(space: &S, pc: Pc) -> InTables {
    let mut may_be_planted = true;
    let read = |table: &Table<'_>| read_table::<A, S>(table, pc, space, &mut may_be_planted);
    InTables { rules: space.with_table(pc.instruction(), read), may_be_planted }
}

/// Gives the tables' answer unless the code is known better. `None` if neither knows it.
#[inline(never)]
fn by_stubs<A: Arch, S: Space>(space: &S, pc: Pc, in_tables: &InTables) -> Option<Rules> {
    let InTables { rules: from_cfi, may_be_planted } = *in_tables;
    // The kernel and `makecontext` plant return addresses that follow no call. The byte before one
    // is padding or the end of a stranger, so the CFI found there says nothing.
    let planted = if may_be_planted { stub::recognise::<A>(space, pc) } else { None };
    let special = |rule: Rule| (rule, rule);
    let (link, saves) = match (planted.map(|stub| stub.role), from_cfi) {
        (Some(Role::SignalReturn), _) => special(Rule::SIGNAL_RETURN),
        (Some(Role::StackEnd), _) => special(Rule::OUTERMOST),
        // Unlike the trampoline's, these instructions could also follow a real call.
        (Some(Role::FiberExit), _) if !stub::follows_call::<A>(space, pc.address) => {
            special(Rule::OUTERMOST)
        }
        (_, Ok(rules)) => rules,
        (_, Err(Error::NoUnwindInfo(_))) if space.is_entry_point(pc.instruction()) => {
            special(Rule::OUTERMOST)
        }
        // Its jump to the loader only looks like a tail call.
        (Some(Role::Linkage), Err(Error::NoUnwindInfo(_))) => special(Rule::NO_CFI),
        (_, Err(Error::NoUnwindInfo(_))) => return None,
        // A step will meet the same error, and report it.
        (_, Err(_)) => special(Rule::UNPACKED),
    };
    Some(Rules { link, saves, are_final: !matches!(from_cfi, Err(Error::System(_))) })
}

/// Not inlined, so that the row is off the stack while its table is being searched for.
#[inline(never)]
fn read_table<A: Arch, S: Space>(
    table: &Table<'_>,
    pc: Pc,
    space: &S,
    may_be_planted: &mut bool,
) -> Result<(Rule, Rule), Error> {
    let mut row = Row::<A>::default();
    let procedure = super::row::fill(&mut row, pc, table, space)?;
    // No frame in a call is empty. The `.debug_frame` that musl generates for its assembly says so of
    // `__clone`, where a thread's stack ends.
    let is_empty = !pc.is_exact && row.cfa == CfaRule::Offset { base: A::SP, offset: 0 };
    *may_be_planted = row.is_signal_frame || procedure.end == pc.address || is_empty;
    Ok(match row.registers[row.return_address.index()] {
        RegisterRule::Undefined => (Rule::OUTERMOST, Rule::OUTERMOST),
        _ if row.is_signal_frame => (Rule::UNPACKED, Rule::UNPACKED),
        _ if is_jumping(&row, pc, space)? => (Rule::JUMPING, Rule::JUMPING),
        _ if !S::PACKS_RULES => (Rule::UNPACKED, Rule::UNPACKED),
        _ => pack(&row, pc.is_exact),
    })
}

/// Generated code is left to the step, which knows of better guesses for it.
#[inline(never)]
fn by_instructions<A: Arch, S: Space>(space: &S, pc: Pc) -> Rules {
    let rules =
        space.with_code(pc.instruction(), |code| match &instructions::shape::<A>(code, pc) {
            Some(shape) if S::PACKS_RULES => pack_shape(shape),
            Some(_) => (Rule::UNPACKED_INFERRED, Rule::UNPACKED_INFERRED),
            None => (Rule::NO_CFI, Rule::NO_CFI),
        });
    let (link, saves) = rules.unwrap_or((Rule::NO_CFI, Rule::NO_CFI));
    Rules { link, saves, are_final: !matches!(rules, Err(Error::System(_))) }
}
