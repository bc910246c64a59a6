//! The fast way: a frame whose layout fits a cached rule.

use super::lookup;
use super::state::{Caller, State};
use crate::arch::{Arch, Link, Rule};
use crate::cache::Part;
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::Space;

/// Moves a `frame` that is in a call to its caller, if its rule is cached and its stack is known
/// to be readable. It calls nothing, so that the loop around it keeps its registers.
#[inline(always)]
pub(crate) fn step_cached<A: Arch>(frame: &mut State<A>, space: &impl Space) -> Option<()> {
    let (pc, cache) = (Pc::after_call(frame.pc().address), space.rule_cache()?);
    let rule_for = |part: Part| lookup::cached::<A>(cache, space, pc, part);
    let rule = rule_for(Part::Link).filter(|_| !frame.is_exact)?;
    apply(frame, rule, || rule_for(Part::Saves), |address| space.read_if_known(address), space)
}

/// Moves `frame` to its caller. If anything is out of the ordinary, it leaves `frame` alone and
/// returns `None`: the slow way then finds the caller, or names the error.
#[inline(never)]
pub(crate) fn step<A: Arch>(frame: &mut State<A>, rule: Rule, space: &impl Space) -> Option<()> {
    let pc = frame.pc();
    let saves = || Some(lookup::rule::<A>(space, pc, Part::Saves));
    apply(frame, rule, saves, |address| space.read(address).ok(), space)
        .or_else(|| step_from_leaf(frame, rule, space))
}

#[inline(always)]
fn apply<A: Arch>(
    frame: &mut State<A>,
    rule: Rule,
    saves: impl FnOnce() -> Option<Rule>,
    read: impl Fn(u64) -> Option<u64> + Copy,
    space: &impl Space,
) -> Option<()> {
    if !rule.is_packed() {
        return None;
    }
    let link = A::link(rule);
    if !A::RECORD_TOPS_FRAME && !link.from_fp && !frame.live.contains(A::SP) {
        return None;
    }
    let fp = || frame.fp(read);
    let caller = follow(link, frame.sp(), fp, read, space)?;
    let saves = saves_of::<A>(rule, saves)?;
    frame.return_to(caller, FoundBy::Cfi);
    frame.note_saves(rule, saves, caller.sp);
    Some(())
}

#[inline(always)]
fn saves_of<A: Arch>(link: Rule, look_up: impl FnOnce() -> Option<Rule>) -> Option<Rule> {
    if A::has_separate_saves(link) {
        look_up().filter(|saves| !saves.is_special())
    } else {
        Some(link)
    }
}

/// Like [`step`], for a frame that was interrupted with its return address still in the link
/// register. Such a step uses up no stack, so its progress needs checking.
#[inline]
fn step_from_leaf<A: Arch>(frame: &mut State<A>, rule: Rule, space: &impl Space) -> Option<()> {
    let (link_register, link) = (A::LINK?, A::link(rule));
    if !frame.is_exact || !rule.is_packed() || link.ip.is_saved {
        return None;
    }
    let saves = saves_of::<A>(rule, || Some(lookup::rule::<A>(space, frame.pc(), Part::Saves)))?;
    let caller = Caller {
        ip: frame.value(link_register, space).ok()? & space.address_mask(),
        ip_slot: frame.slot(link_register).unwrap_or(0),
        sp: cfa(frame, link, space).ok()?,
    };
    frame.check_progress(caller, false).ok()?;
    frame.return_by_link(link_register, caller, FoundBy::Cfi);
    frame.note_saves(rule, saves, caller.sp);
    Some(())
}

pub(crate) fn cfa<A: Arch>(frame: &State<A>, link: Link, space: &impl Space) -> Result<u64, Error> {
    let (base, distance) =
        if link.from_fp { (A::FP, link.above_fp) } else { (A::SP, link.above_sp) };
    Ok(frame.value(base, space)?.wrapping_add(distance))
}

/// The return address must lie inside the frame: each step then uses up some readable stack, so
/// that a walk must end.
#[inline(always)]
pub(crate) fn follow(
    link: Link,
    sp: u64,
    fp: impl FnOnce() -> Option<u64>,
    read: impl FnOnce(u64) -> Option<u64>,
    space: &impl Space,
) -> Option<Caller> {
    let cfa = if link.from_fp {
        fp()?.wrapping_add(link.above_fp)
    } else {
        sp.wrapping_add(link.above_sp)
    };
    let ip_slot = link.ip.slot(cfa).filter(|&slot| slot >= sp)?;
    let ip = read(ip_slot)? & space.address_mask();
    (ip != 0).then_some(Caller { ip, ip_slot, sp: cfa })
}
