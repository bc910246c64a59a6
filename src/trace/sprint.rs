//! The hot loop of a trace: ordinary frames, and only the three registers that link them.

use super::{Output, TraceEnd};
use crate::arch::Arch;
use crate::cache::{Part, Rule, lookup};
use crate::context::Context;
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::AddressSpace;
use crate::state::State;
use crate::step::packed;

/// A frame that is in a call.
#[derive(Clone, Copy)]
pub(super) struct Position {
    ip: u64,
    sp: u64,
    /// Where the frame pointer was last saved. While this is zero, `first_fp` still holds.
    fp_slot: u64,
    first_fp: u64,
}

pub(super) enum Stop {
    End(TraceEnd),
    /// The frame at the position has been written, but takes a cursor to leave.
    OddFrame,
}

impl Position {
    #[inline]
    pub fn of_context<A: Arch>(context: &Context<A>) -> Option<Self> {
        let pc = context.pc();
        let first_fp = context.get_reg(A::FP).ok().filter(|_| !pc.is_exact)?;
        Some(Self { ip: pc.address, sp: context.sp(), fp_slot: 0, first_fp })
    }

    #[inline]
    pub fn of_frame<A: Arch>(frame: &State<A>, space: &impl AddressSpace) -> Option<Self> {
        let sp = frame.value(A::SP, space).ok().filter(|_| !frame.is_exact)?;
        Some(Self {
            ip: frame.pc().address,
            sp,
            fp_slot: 0,
            first_fp: frame.value(A::FP, space).ok()?,
        })
    }

    /// Brings the frame from which a sprint began to where it stopped.
    pub fn move_frame<A: Arch>(
        self,
        frame: &mut State<A>,
        space: &impl AddressSpace,
    ) -> Result<(), Error> {
        if self.sp != frame.sp() {
            frame.return_to(self.ip, 0, self.sp, FoundBy::Cfi);
            frame.forget_all_but(A::FP);
        }
        if self.fp_slot == 0 { Ok(()) } else { frame.set_slot(A::FP, self.fp_slot, space) }
    }

    #[inline(always)]
    fn fp(&self, space: &impl AddressSpace) -> Option<u64> {
        if self.fp_slot == 0 { Some(self.first_fp) } else { space.read(self.fp_slot).ok() }
    }
}

/// Writes the frame at `position` and its callers, for as long as they are ordinary.
#[inline(never)]
pub(super) fn run<A: Arch>(
    space: &impl AddressSpace,
    position: &mut Position,
    output: &mut Output<'_>,
) -> Stop {
    let (mut at, mut len) = (*position, output.len);
    let stop = loop {
        let Some(place) = output.ips.get_mut(len) else { break Stop::End(TraceEnd::BufferFull) };
        *place = at.ip as usize;
        len += 1;

        let rule = lookup::rule::<A>(space, Pc::after_call(at.ip), Part::Link);
        if !rule.is_packed() {
            break if rule == Rule::OUTERMOST {
                Stop::End(TraceEnd::Complete)
            } else {
                Stop::OddFrame
            };
        }
        let link = A::link(rule);
        let Some(base) = (if link.from_fp { at.fp(space) } else { Some(at.sp) }) else {
            break Stop::OddFrame;
        };
        let cfa = base.wrapping_add(link.size);
        let Some((ip, _)) = packed::return_address(link, at.sp, cfa, space) else {
            break Stop::OddFrame;
        };
        let fp_slot = std::hint::select_unpredictable(
            link.fp_depth == 0,
            at.fp_slot,
            cfa.wrapping_sub(link.fp_depth),
        );
        at = Position { ip, sp: cfa, fp_slot, ..at };
    };
    (*position, output.len) = (at, len);
    stop
}
