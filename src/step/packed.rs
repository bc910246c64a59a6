//! The fast way: a frame whose layout fits a cached rule.

use crate::arch::{Arch, Layout, Link};
use crate::cache::{Part, Rule, lookup};
use crate::cfi::{CfaRule, RegisterRule, Row};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::space::AddressSpace;
use crate::state::State;

/// Moves `frame` to its caller. If anything is out of the ordinary, it leaves `frame` alone and
/// returns false: the slow way then finds the caller, or names the error.
#[inline(always)]
pub(crate) fn step<A: Arch>(frame: &mut State<A>, rule: Rule, space: &impl AddressSpace) -> bool {
    let link = A::link(rule);
    let Ok(cfa) = cfa(frame, link, space) else { return false };
    let Some((ip, ip_slot)) = return_address(link, frame.sp(), cfa, space) else { return false };
    let saves = match A::has_separate_saves(rule) {
        true => lookup::rule::<A>(space, frame.pc(), Part::Saves),
        false => rule,
    };
    if !saves.is_packed() {
        return false;
    }
    frame.return_to(ip, ip_slot, cfa, FoundBy::Cfi);
    frame.note_save(A::FP, cfa, link.fp_depth);
    A::saves(rule, saves, |register, depth| frame.note_save(register, cfa, depth));
    true
}

#[inline(always)]
pub(crate) fn cfa<A: Arch>(
    frame: &State<A>,
    link: Link,
    space: &impl AddressSpace,
) -> Result<u64, Error> {
    let base = match link.from_fp {
        true => frame.value(A::FP, space)?,
        false if A::RECORD_TOPS_FRAME => frame.sp(),
        false => frame.value(A::SP, space)?,
    };
    Ok(base.wrapping_add(link.size))
}

/// The return address and its slot. The slot must lie inside the frame: each step then uses up
/// some readable stack, so that a walk must end.
#[inline(always)]
pub(crate) fn return_address(
    link: Link,
    sp: u64,
    cfa: u64,
    space: &impl AddressSpace,
) -> Option<(u64, u64)> {
    let slot = cfa.wrapping_sub(link.ip_depth);
    if link.ip_depth == 0 || slot < sp {
        return None;
    }
    let ip = space.read(slot).ok()? & space.address_mask();
    (ip != 0).then_some((ip, slot))
}

/// The two rules for a row. See [`Arch::pack`].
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
