//! The way for code without CFI, by what its instructions imply.

use super::state::{Caller, State};
use super::{credible, guess, packed, shapes, stub};
use crate::arch::{Arch, RegisterRule, Rule};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::instructions::{self, Code, Shape};
use crate::space::Space;

/// Moves `frame` to its caller by a packed `layout`, if that caller is credible. `None` leaves it to
/// [`step_by_shape`].
#[inline(never)]
pub(crate) fn step<A: Arch>(
    frame: &mut State<A>,
    layout: Rule,
    space: &impl Space,
) -> Option<Result<(), Error>> {
    let link = A::link(layout);
    let cfa = packed::cfa(frame, link, space);
    if let Err(error) = cfa.and_then(|cfa| credible_caller(frame, link.ip.slot(cfa), space)) {
        return Some(Err(error));
    }
    packed::step(frame, layout, space)?;
    (frame.found_by, frame.is_guessed) = (FoundBy::Instructions, true);
    Some(Ok(()))
}

/// The general way, for a frame that fits no rule.
#[inline(never)]
pub(crate) fn step_by_shape<A: Arch>(
    frame: &mut State<A>,
    space: &impl Space,
) -> Result<(), Error> {
    let unknown = Error::NoUnwindInfo(frame.pc().instruction());
    match &shapes::of(frame.pc(), space) {
        Some(shape) => follow(frame, shape, space),
        None => Err(unknown),
    }
}

/// For a frame that has no rule, if it is outside all modules. Nothing is cached for such code, so
/// where it has a frame record, this leaves that to lead on.
#[inline(never)]
pub(crate) fn step_in_generated_code<A: Arch>(
    frame: &mut State<A>,
    space: &impl Space,
) -> Result<(), Error> {
    let unknown = Error::NoUnwindInfo(frame.pc().instruction());
    match &shape_of_generated(frame, space) {
        Some(shape) => follow(frame, shape, space).or(Err(unknown)),
        None => Err(unknown),
    }
}

#[inline(never)]
fn shape_of_generated<A: Arch>(frame: &State<A>, space: &impl Space) -> Option<Shape<A>> {
    /// How far from the frame's address code is read.
    const REACH: u64 = 64 << 10;
    let (pc, is_in_chain) = (frame.pc(), frame.found_by == FoundBy::FramePointer);
    if is_in_chain
        || guess::fetch_faulted(frame, space)
        || !matches!(space.with_code(pc.instruction(), |_| ()), Err(Error::NoModule(_)))
    {
        return None;
    }
    let after = if pc.is_exact { None } else { Some(stub::call_before::<A>(space, pc.address)?) };
    let range = pc.address.saturating_sub(REACH)..pc.address.saturating_add(REACH);
    let read = &|address: u64| range.contains(&address).then(|| space.read_data(address).ok())?;
    let shape = instructions::shape_in_generated::<A>(
        &Code { range: range.clone(), read },
        pc.address,
        after,
    )?;
    let (size, fp) = (shape.above_sp? as u64, frame.value(A::FP, space));
    let has_record = fp.is_ok_and(|fp| fp.wrapping_sub(frame.sp()) < size);
    (!has_record).then_some(shape)
}

/// The check may read the caller's instructions, so this keeps little else on the stack.
#[inline(always)]
fn follow<A: Arch>(
    frame: &mut State<A>,
    shape: &Shape<A>,
    space: &impl Space,
) -> Result<(), Error> {
    let (base, size) = shape.cfa();
    let cfa = frame.value(base, space)?.wrapping_add_signed(size.into());
    let ip = credible_caller(frame, shape.slot(A::IP, cfa), space)?;
    move_to(frame, ip, cfa, shape, space)
}

#[inline(never)]
fn move_to<A: Arch>(
    frame: &mut State<A>,
    ip: u64,
    cfa: u64,
    shape: &Shape<A>,
    space: &impl Space,
) -> Result<(), Error> {
    let slot = shape.slot(A::IP, cfa);
    let ip_slot = slot.or_else(|| frame.slot(A::LINK?)).unwrap_or(0);
    let caller = Caller { ip, ip_slot, sp: cfa };
    frame.check_progress(caller, false)?;
    match A::LINK.filter(|_| slot.is_none()) {
        Some(link) => frame.return_by_link(link, caller, FoundBy::Instructions),
        None => frame.return_to(caller, FoundBy::Instructions),
    }
    frame.is_guessed = true;
    for register in A::CALLEE_SAVED.iter::<A>() {
        match shape.slot(register, cfa) {
            Some(slot) => frame.set_slot(register, slot, space)?,
            None if shape.rule(register) == RegisterRule::Undefined => frame.forget(register),
            None => {}
        }
    }
    Ok(())
}

/// The return address in `slot`, or else in the link register.
#[inline(always)]
fn credible_caller<A: Arch>(
    frame: &State<A>,
    slot: Option<u64>,
    space: &impl Space,
) -> Result<u64, Error> {
    let (pc, unknown) = (frame.pc(), Error::NoUnwindInfo(frame.pc().instruction()));
    let address = match (slot, A::LINK) {
        (Some(slot), _) if slot >= frame.sp() => match space.read(slot) {
            // The rule may be what is wrong, so the frame pointer gets its turn.
            Err(Error::UnreadableMemory(_)) => return Err(unknown),
            word => word?,
        },
        (None, Some(link)) if pc.is_exact => frame.live_value(link, space)?,
        _ => return Err(unknown),
    };
    match address & space.address_mask() {
        0 => Err(unknown),
        address if credible::is_caller::<A>(space, pc, address) => Ok(address),
        _ => Err(unknown),
    }
}
