//! The ways that are left where CFI is missing. Each says in `found_by` that it was taken.

use super::stub::{self, Recognised};
use crate::arch::{Arch, Call, Role};
use crate::cache::{Part, Rule, lookup};
use crate::cfi::{CfaRule, RegisterRule, Row};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::AddressSpace;
use crate::state::State;

/// How far from its start a function is searched for the set-up of a frame record, in bytes.
const FRAMELESS_REACH: u64 = 512;

/// Turns `caller`, a copy of `frame`, into its likely caller, after the proper way failed with
/// `cause`. If nothing likely is found, `cause` is the error.
#[inline(never)]
pub(crate) fn step<A: Arch>(
    frame: &State<A>,
    space: &impl AddressSpace,
    caller: &mut State<A>,
    cause: Error,
) -> Result<(), Error> {
    let lacks_cfi =
        matches!(cause, Error::NoUnwindInfo(_) | Error::BadUnwindInfo(_) | Error::System(_));
    // Any other cause is damage to the stack, over which a guess would only paint.
    if !lacks_cfi && cause != Error::UnknownRegister(A::SP) {
        return Err(cause);
    }
    let guess = Guess { frame, space };
    let pc = frame.pc();

    if pc.is_exact && guess.fetch_faulted() {
        return guess.leave_frameless(0, FoundBy::ReturnAddress, caller).ok_or(cause);
    }
    if let Some(Recognised { role, pushed }) = stub::recognise::<A>(space, pc) {
        let found_by = if role == Role::Linkage { FoundBy::Stub } else { FoundBy::ReturnAddress };
        if guess.leave_frameless(pushed, found_by, caller).is_some() {
            return Ok(());
        }
    }
    let seems_frameless = pc.is_exact && guess.seems_frameless();
    if !seems_frameless && guess.leave_by_frame_record(caller)?.is_some() {
        return Ok(());
    }
    if pc.is_exact && guess.leave_frameless(0, FoundBy::ReturnAddress, caller).is_some() {
        // A leaf may have taken stack and saved registers, for all that we know.
        caller.forget_all_but(A::FP);
        if A::LINK.is_some() {
            recover_sp(caller, space);
        }
        return Ok(());
    }
    Err(cause)
}

struct Guess<'a, A: Arch, S> {
    frame: &'a State<A>,
    space: &'a S,
}

impl<A: Arch, S: AddressSpace> Guess<'_, A, S> {
    /// Whether the frame is a call through a bad pointer, which never ran an instruction.
    fn fetch_faulted(&self) -> bool {
        let (ip, ucontext) = (self.frame.pc().address, self.frame.ucontext);
        stub::read_code(self.space, ip).is_none()
            || (ucontext != 0
                && self.space.read(ucontext.wrapping_add(A::FAULT_ADDRESS_OFFSET)) == Ok(ip))
    }

    /// Where the call left the return address, if the callee has since pushed `pushed` bytes.
    fn fresh_return_address(&self, pushed: u64) -> Option<u64> {
        let address = match A::LINK {
            Some(link) => self.frame.live_value(link, self.space),
            None => self.space.read(self.frame.sp().wrapping_add(pushed)),
        };
        Some(address.ok()? & self.space.address_mask())
    }

    /// Whether the function has made no frame record, so that the frame pointer would skip its caller.
    fn seems_frameless(&self) -> bool {
        let ip = self.frame.pc().address;
        let Some(candidate) = self.fresh_return_address(0) else { return false };
        let starts_frame =
            |address: u64| stub::read_code(self.space, address).is_none_or(A::starts_frame);
        match stub::call_before::<A>(self.space, candidate) {
            None => false,
            Some(Call::Direct(entry)) if ip.wrapping_sub(entry) < FRAMELESS_REACH => {
                !(entry..ip).step_by(1 << A::ALIGNMENT_BITS).any(starts_frame)
            }
            // A stale link register would point into this very function, which has no CFI.
            Some(_) => {
                A::LINK.is_some()
                    && lookup::rule::<A>(self.space, Pc::after_call(candidate), Part::Link)
                        != Rule::NO_CFI
                    && self.frame_record().is_none_or(|(_, ip)| ip != candidate)
            }
        }
    }

    /// `(ip, sp) = (*(sp + pushed), sp + pushed + 8)`, or `(link, sp + pushed)`.
    fn leave_frameless(&self, pushed: u64, found_by: FoundBy, caller: &mut State<A>) -> Option<()> {
        let (frame, space) = (self.frame, self.space);
        let ip = self.fresh_return_address(pushed)?;
        // A handler, too, can be a bad pointer or begin in a PLT entry.
        let is_planted = || {
            matches!(
                lookup::rule::<A>(space, Pc::after_call(ip), Part::Link),
                Rule::SIGNAL_RETURN | Rule::OUTERMOST
            )
        };
        if !stub::follows_call::<A>(space, ip) && !is_planted() {
            return None;
        }
        let top = frame.value(A::SP, space).ok()?.wrapping_add(pushed);
        match A::LINK {
            Some(link) => {
                caller.return_to(ip, 0, top, found_by);
                caller.copy(A::IP, frame, link, space).ok()?;
            }
            None => caller.return_to(ip, top, top.wrapping_add(8), found_by),
        }
        caller.is_guessed |= found_by != FoundBy::Stub;
        Some(())
    }

    /// The frame record's address and the return address in it, if both are believable.
    fn frame_record(&self) -> Option<(u64, u64)> {
        let record = self.frame.value(A::FP, self.space).ok()?;
        if record < self.frame.sp() || record % 8 != 0 {
            return None;
        }
        Some((record, self.space.read(record.checked_add(8)?).ok()? & self.space.address_mask()))
    }

    /// `(ip, sp, fp) = (*(fp + 8), fp + 16, *fp)`
    fn leave_by_frame_record(&self, caller: &mut State<A>) -> Result<Option<()>, Error> {
        let space = self.space;
        self.frame.value(A::FP, space)?;
        let Some((record, ip)) = self.frame_record() else { return Ok(None) };
        let rule = lookup::rule::<A>(space, Pc::after_call(ip), Part::Link);
        if ip == 0 || (rule == Rule::NO_CFI && !stub::follows_call::<A>(space, ip)) {
            return Ok(None);
        }
        caller.return_to(ip, record + 8, record.wrapping_add(16), FoundBy::FramePointer);
        caller.is_guessed = true;
        caller.set_slot(A::FP, record, space)?;
        caller.forget_all_but(A::FP);
        if !A::RECORD_TOPS_FRAME {
            recover_sp(caller, space);
        }
        Ok(Some(()))
    }
}

/// A guess on aarch64 gives only a lower bound for the caller's stack pointer. But the frame
/// pointer leads to the caller's own record, and its CFI says how far above sp that lies.
#[inline(never)]
fn recover_sp<A: Arch>(caller: &mut State<A>, space: &impl AddressSpace) {
    let lower_bound = caller.sp();
    let pc = caller.pc();
    let sp = caller.value(A::FP, space).ok().and_then(|record| {
        if lookup::rule::<A>(space, pc, Part::Link) == Rule::SIGNAL_RETURN {
            return super::signal::sp_under_record::<A>(record, lower_bound, space);
        }
        let mut row = Row::<A>::default();
        space
            .with_table(pc.instruction(), |table| table.fill_row(pc.instruction(), &mut row))
            .ok()?;
        let rule_of = |register: crate::Register| row.registers[register.index()];
        match (row.cfa, rule_of(A::FP), rule_of(row.return_address)) {
            (
                CfaRule::Offset { base, offset: size },
                RegisterRule::Offset(fp),
                RegisterRule::Offset(ip),
            ) if base == A::SP && i64::from(ip) == i64::from(fp) + 8 => {
                Some(record.wrapping_sub(size.wrapping_add(fp.into()) as u64))
            }
            _ => None,
        }
    });
    match sp.filter(|&sp| sp >= lower_bound) {
        Some(sp) => caller.set_value(A::SP, sp),
        None => caller.live = caller.live.without(A::SP),
    }
}
