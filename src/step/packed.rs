//! The fast way: a frame whose layout fits a cached rule.

use crate::arch::{Arch, Layout, Link};
use crate::cache::{Part, Rule, lookup};
use crate::cfi::{CfaRule, RegisterRule, Row};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::Space;
use crate::state::{Caller, State};

/// Moves a `frame` that is in a call to its caller, if all that this takes is at hand. It calls
/// nothing, so that the loop around it keeps its registers.
#[inline(always)]
pub(crate) fn step_at_hand<A: Arch>(frame: &mut State<A>, space: &impl Space) -> Option<()> {
    let (pc, cache) = (Pc::after_call(frame.pc().address), space.rule_cache()?);
    let rule_for = |part: Part| lookup::at_hand::<A>(cache, space, pc, part);
    let rule = rule_for(Part::Link).filter(|_| !frame.is_exact)?;
    apply(frame, rule, || rule_for(Part::Saves), |address| space.read_at_hand(address), space)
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
    read: impl Fn(u64) -> Option<u64>,
    space: &impl Space,
) -> Option<()> {
    let link = rule.is_packed().then(|| A::link(rule))?;
    if !A::RECORD_TOPS_FRAME && !link.from_fp && !frame.live.contains(A::SP) {
        return None;
    }
    let fp = || frame.fp(&read);
    let caller = follow(link, frame.sp(), fp, &read, space)?;
    let saves = saves_of::<A>(rule, saves)?;
    frame.return_to(caller, FoundBy::Cfi);
    frame.note_saves(rule, saves, caller.sp);
    Some(())
}

#[inline(always)]
fn saves_of<A: Arch>(link: Rule, look_up: impl FnOnce() -> Option<Rule>) -> Option<Rule> {
    if A::has_separate_saves(link) {
        look_up().filter(|saves| saves.is_packed())
    } else {
        Some(link)
    }
}

/// Like [`step`], for a frame that was interrupted with its return address still in the link
/// register. Such a step uses up no stack, so its progress needs checking.
#[inline]
fn step_from_leaf<A: Arch>(frame: &mut State<A>, rule: Rule, space: &impl Space) -> Option<()> {
    let link_register = A::LINK.filter(|_| frame.is_exact && rule.is_packed())?;
    let link = Some(A::link(rule)).filter(|link| !link.ip.is_saved)?;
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

/// The two rules for a row. See [`Arch::pack`].
#[inline(never)]
pub(crate) fn pack<A: Arch>(row: &Row<A>, is_exact: bool) -> (Rule, Rule) {
    match layout(row, is_exact) {
        Some(layout) => A::pack(&layout),
        None => (Rule::UNPACKED, Rule::UNPACKED),
    }
}

fn layout<A: Arch>(row: &Row<A>, is_exact: bool) -> Option<Layout<A>> {
    let CfaRule::Offset { base, offset } = row.cfa else { return None };
    let size = u64::try_from(offset).ok().filter(|size| size % 8 == 0)?;
    if (base != A::SP && base != A::FP) || row.return_address != A::LINK.unwrap_or(A::IP) {
        return None;
    }
    let mut layout = Layout::<A> { from_fp: base == A::FP, size, depths: A::per_register(0) };
    for register in row.described.iter::<A>() {
        let saved_as = if register == row.return_address { A::IP } else { register };
        if !A::CALLEE_SAVED.contains(register) && register != row.return_address {
            return None;
        }
        match row.registers[register.index()] {
            RegisterRule::SameValue => {}
            RegisterRule::Offset(offset) if offset < 0 && offset % 8 == 0 => {
                layout.depths[saved_as.index()] = offset.unsigned_abs().into();
            }
            _ => return None,
        }
    }
    // Epilogues leave rules for slots that they have popped. In a call, those would be overwritten.
    let slots_are_in_frame =
        layout.from_fp || layout.depths.as_ref().iter().all(|&depth| depth <= size);
    let keeps_own_fp = !layout.from_fp || layout.depths[A::FP.index()] != 0;
    ((is_exact || slots_are_in_frame) && keeps_own_fp).then_some(layout)
}
