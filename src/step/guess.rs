//! The ways that are left where CFI is missing. Each says in `found_by` that it was taken.

use super::state::{Caller, State};
use super::stub::{self, Recognised};
use super::{credible, lookup};
use crate::arch::{Arch, Call, Role, Rule};
use crate::cache::Part;
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::Space;

/// How far from its start a function is searched for the set-up of a frame record, in bytes.
const FRAMELESS_REACH: u64 = 512;
/// A frame pointer that is further above the stack pointer is likely to be something else.
const LARGEST_LIKELY_FRAME: u64 = 1 << 20;

/// What a frame without CFI seems to be.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Code from the linker, which is known to touch no preserved register.
    Linkage,
    /// A function at its first or last instructions, or a bad pointer that never ran one.
    Untouched,
    /// A leaf, which may have taken stack and saved registers for all that we know.
    Leaf,
    /// A function with a frame record.
    Record,
}

/// Moves `frame` to its likely caller, after the proper way failed with `cause`. If nothing likely
/// is found, `cause` is the error.
#[inline(never)]
pub(crate) fn step<A: Arch>(
    frame: &mut State<A>,
    space: &impl Space,
    cause: Error,
) -> Result<(), Error> {
    let lacks_cfi =
        matches!(cause, Error::NoUnwindInfo(_) | Error::BadUnwindInfo(_) | Error::System(_));
    // Any other cause is damage to the stack, over which a guess would only paint.
    if !lacks_cfi && cause != Error::UnknownRegister(A::SP) {
        return Err(cause);
    }
    let (kind, mut caller) = Guess { frame, space }.caller()?.ok_or(cause)?;
    let record = caller.ip_slot.wrapping_sub(8);
    let loses_registers = matches!(kind, Kind::Leaf | Kind::Record);
    let mut has_sp = true;
    if loses_registers && !A::RECORD_TOPS_FRAME {
        let fp = if kind == Kind::Record { space.read(record) } else { frame.value(A::FP, space) };
        let sp = fp.ok().and_then(|fp| recover_sp::<A>(caller, fp, space));
        (caller.sp, has_sp) = (sp.unwrap_or(caller.sp), sp.is_some());
    }
    frame.check_progress(caller, false)?;

    match (kind, A::LINK) {
        (Kind::Record, _) => {
            frame.return_to(caller, FoundBy::FramePointer);
            frame.set_slot(A::FP, record, space)?;
        }
        (_, Some(link)) => frame.return_by_link(link, caller, kind.found_by()),
        (_, None) => frame.return_to(caller, kind.found_by()),
    }
    frame.is_guessed |= kind != Kind::Linkage;
    if loses_registers {
        frame.forget_all_but_fp();
    }
    if !has_sp {
        frame.live = frame.live.without(A::SP);
    }
    Ok(())
}

impl Kind {
    fn found_by(self) -> FoundBy {
        match self {
            Self::Linkage => FoundBy::Stub,
            Self::Untouched | Self::Leaf => FoundBy::ReturnAddress,
            Self::Record => FoundBy::FramePointer,
        }
    }
}

struct Guess<'a, A: Arch, S> {
    frame: &'a State<A>,
    space: &'a S,
}

impl<A: Arch, S: Space> Guess<'_, A, S> {
    fn caller(&self) -> Result<Option<(Kind, Caller)>, Error> {
        let pc = self.frame.pc();
        // The checks below read code, which in another process takes a system call each time.
        if !pc.is_exact
            && let Some(caller) = self.caller_by_record()
            && credible::has_record_passed(pc, caller.ip)
        {
            return Ok(Some((Kind::Record, caller)));
        }
        let frameless = |kind: Kind, pushed: u64| Some((kind, self.frameless_caller(pushed)?));
        if fetch_faulted(self.frame, self.space) {
            return Ok(frameless(Kind::Untouched, 0));
        }
        if let Some(Recognised { role, pushed }) = stub::recognise::<A>(self.space, pc)
            && let kind = if role == Role::Linkage { Kind::Linkage } else { Kind::Untouched }
            && let Some(found) = frameless(kind, pushed)
        {
            return Ok(Some(found));
        }
        if !(pc.is_exact && self.seems_frameless()) {
            self.frame.value(A::FP, self.space)?;
            if let Some(caller) =
                self.caller_by_record().filter(|caller| self.is_believable(*caller))
            {
                if !pc.is_exact {
                    credible::note_record(pc, caller.ip);
                }
                return Ok(Some((Kind::Record, caller)));
            }
            // With more of the stack, the chain may go on.
            if !pc.is_exact
                && let Some(slot) = self.slot_in_record()
                && slot.wrapping_sub(self.frame.sp()) < LARGEST_LIKELY_FRAME
                && let Err(end @ Error::EndOfCopy(_)) = self.space.read(slot)
            {
                return Err(end);
            }
        }
        Ok(if pc.is_exact { frameless(Kind::Leaf, 0) } else { None })
    }

    fn rule_after_call(&self, address: u64) -> Rule {
        lookup::rule::<A>(self.space, Pc::after_call(address), Part::Link)
    }

    fn is_believable(&self, Caller { ip, ip_slot, .. }: Caller) -> bool {
        /// Larger than any frame of generated code.
        const REACH: u64 = 16 << 20;
        // The JVM's interpreter pushes a return address, and jumps. Asking the kernel is slow, so
        // the chain must first be seen to go on.
        let is_generated = || {
            let next = self.space.read(ip_slot.wrapping_sub(8));
            next.is_ok_and(|next| next.wrapping_sub(ip_slot) < REACH && next % 8 == 0)
                && self.space.read_code(ip & !7).is_ok()
                && self.space.is_executable(ip)
        };
        ip != 0
            && (self.rule_after_call(ip) != Rule::NO_CFI
                || stub::follows_call::<A>(self.space, ip)
                || is_generated())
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
                    && !self.rule_after_call(candidate).lacks_cfi()
                    && self.caller_by_record().is_none_or(|caller| caller.ip != candidate)
            }
        }
    }

    /// `(ip, sp) = (*(sp + pushed), sp + pushed + 8)`, or `(link, sp + pushed)`.
    fn frameless_caller(&self, pushed: u64) -> Option<Caller> {
        let ip = self.fresh_return_address(pushed)?;
        // A handler, too, can be a bad pointer or begin in a PLT entry.
        let is_planted =
            || matches!(self.rule_after_call(ip), Rule::SIGNAL_RETURN | Rule::OUTERMOST);
        let top = self.frame.value(A::SP, self.space).ok()?.wrapping_add(pushed);
        (stub::follows_call::<A>(self.space, ip) || is_planted()).then(|| match A::LINK {
            Some(link) => Caller { ip, ip_slot: self.frame.slot(link).unwrap_or(0), sp: top },
            None => Caller { ip, ip_slot: top, sp: top.wrapping_add(8) },
        })
    }

    /// `(ip, sp) = (*(fp + 8), fp + 16)`
    fn caller_by_record(&self) -> Option<Caller> {
        let ip_slot = self.slot_in_record()?;
        let ip = self.space.read(ip_slot).ok()? & self.space.address_mask();
        Some(Caller { ip, ip_slot, sp: ip_slot.wrapping_add(8) })
    }

    /// That of the return address, if the frame pointer can be the address of a record.
    fn slot_in_record(&self) -> Option<u64> {
        let record = self.frame.value(A::FP, self.space).ok()?;
        record.checked_add(8).filter(|slot| record >= self.frame.sp() && slot % 8 == 0)
    }
}

/// Whether the frame is a call through a bad pointer, which never ran an instruction.
pub(super) fn fetch_faulted<A: Arch>(frame: &State<A>, space: &impl Space) -> bool {
    let (ip, ucontext) = (frame.pc().address, frame.ucontext);
    let fault_address = || space.read(ucontext.wrapping_add(A::FAULT_ADDRESS_OFFSET));
    frame.is_exact
        && (stub::read_code(space, ip).is_none() || (ucontext != 0 && fault_address() == Ok(ip)))
}

/// A guess on aarch64 gives only a lower bound for the caller's stack pointer. But the frame
/// pointer leads to the caller's own `record`, and its rule says how far above sp that lies.
fn recover_sp<A: Arch>(caller: Caller, record: u64, space: &impl Space) -> Option<u64> {
    let pc = Pc::after_call(caller.ip);
    let sp = match lookup::rule::<A>(space, pc, Part::Link) {
        Rule::SIGNAL_RETURN => super::signal::sp_under_record::<A>(record, caller.sp, space)?,
        Rule::UNPACKED => record.wrapping_sub(super::row::record_height::<A>(pc, space)?),
        rule => {
            let rule = rule.inferred().unwrap_or(rule);
            let link = A::link(rule);
            if !rule.is_packed() || link.from_fp || !link.fp.is_saved {
                return None;
            }
            record.wrapping_add(link.fp.depth).wrapping_sub(link.above_sp)
        }
    };
    (sp >= caller.sp).then_some(sp)
}
