//! The hot loop of a trace: ordinary frames, and only the three registers that link them.

use super::Output;
use crate::arch::{Arch, Context, Native, Rule};
use crate::cache::Part;
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::{Space, ThisProcess};
use crate::step::state::{Caller, State};
use crate::step::{lookup, packed};

/// A frame that is in a call.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub ip: u64,
    pub sp: u64,
    /// Where the frame pointer was last saved. While this is zero, `first_fp` still holds.
    pub fp_slot: u64,
    pub first_fp: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    /// The frame at the position is the outermost.
    Outermost,
    /// It takes a cursor to leave the frame at the position.
    OddFrame,
    /// There is no room for the frame at the position.
    Full,
    /// The observer knows the frame at the position, by this index.
    Known(usize),
}

/// Watches the loop, and may cut it short.
pub(super) trait Observer {
    #[inline(always)]
    fn knows(&mut self, _: Position) -> Option<usize> {
        None
    }

    /// Takes the number of a frame in this run, its stack pointer and its rule.
    #[inline(always)]
    fn has_left(&mut self, _: usize, _: u64, _: Rule) {}
}

impl Observer for () {}

impl Position {
    #[inline]
    pub fn of_context(context: &Context) -> Option<Self> {
        let pc = context.pc();
        let first_fp = context.get_reg(Native::FP).ok().filter(|_| !pc.is_exact)?;
        Some(Self { ip: pc.address, sp: context.sp(), fp_slot: 0, first_fp })
    }

    #[inline]
    pub fn of_frame(frame: &State<Native>, space: &ThisProcess) -> Option<Self> {
        let sp = frame.value(Native::SP, space).ok().filter(|_| !frame.is_exact)?;
        let first_fp = frame.value(Native::FP, space).ok()?;
        Some(Self { ip: frame.pc().address, sp, fp_slot: 0, first_fp })
    }

    /// Brings the frame from which the loop began to where it stopped.
    pub fn move_frame(self, frame: &mut State<Native>, space: &ThisProcess) -> Result<(), Error> {
        if self.sp != frame.sp() {
            frame.return_to(Caller { ip: self.ip, ip_slot: 0, sp: self.sp }, FoundBy::Cfi);
            frame.forget_all_but_fp();
        }
        if self.fp_slot == 0 { Ok(()) } else { frame.set_slot(Native::FP, self.fp_slot, space) }
    }

    #[inline(always)]
    pub fn fp(&self, read: impl FnOnce(u64) -> Option<u64>) -> Option<u64> {
        if self.fp_slot == 0 { Some(self.first_fp) } else { read(self.fp_slot) }
    }

    /// The frame's rule and its caller, if finding them takes no call.
    #[inline(always)]
    fn leave_cached(self, space: &ThisProcess) -> Option<(Rule, Self)> {
        let pc = Pc::after_call(self.ip);
        let rule = lookup::cached::<Native>(space.rule_cache()?, space, pc, Part::Link)?;
        Some((rule, self.caller(rule, |address| space.read_if_known(address), space)?))
    }

    #[cold]
    #[inline(never)]
    fn leave(&mut self, space: &ThisProcess) -> Result<Rule, Stop> {
        let rule = lookup::rule::<Native>(space, Pc::after_call(self.ip), Part::Link);
        let stop = if rule == Rule::OUTERMOST { Stop::Outermost } else { Stop::OddFrame };
        *self = self.caller(rule, |address| space.read(address).ok(), space).ok_or(stop)?;
        Ok(rule)
    }

    #[inline(always)]
    fn caller(
        self,
        rule: Rule,
        read: impl Fn(u64) -> Option<u64>,
        space: &ThisProcess,
    ) -> Option<Self> {
        let link = rule.is_packed().then(|| Native::link(rule))?;
        let Caller { ip, sp, .. } = packed::follow(link, self.sp, || self.fp(&read), &read, space)?;
        Some(Self { ip, sp, fp_slot: link.fp.slot_or(sp, self.fp_slot), ..self })
    }
}

/// Like [`step_until`], but adds the frames to `output`.
#[inline(never)]
pub(super) fn step_on(
    observer: &mut impl Observer,
    space: &ThisProcess,
    at: &mut Position,
    output: &mut Output<'_>,
) -> Stop {
    let (stop, count) = step_until(observer, space, at, output.room());
    output.len += count;
    stop
}

/// Leaves frame after frame, writes each to `ips`, and returns why it stopped and how many it left.
#[inline(always)]
pub(super) fn step_until(
    observer: &mut impl Observer,
    space: &ThisProcess,
    position: &mut Position,
    ips: &mut [usize],
) -> (Stop, usize) {
    let (mut at, mut count) = (*position, 0);
    let stop = loop {
        if let Some(index) = observer.knows(at) {
            break Stop::Known(index);
        }
        if count >= ips.len() {
            break Stop::Full;
        }
        let (rule, caller) = match at.leave_cached(space) {
            Some(step) => step,
            None => {
                *position = at;
                match position.leave(space) {
                    Ok(rule) => (rule, *position),
                    Err(stop) => break stop,
                }
            }
        };
        ips[count] = at.ip as usize;
        observer.has_left(count, at.sp, rule);
        (at, count) = (caller, count + 1);
    };
    *position = at;
    (stop, count)
}
