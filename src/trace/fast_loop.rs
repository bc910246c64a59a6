//! The hot loop of a trace: ordinary frames, and only the three registers that link them.

use super::Output;
use crate::arch::{Arch, Context, Link, Native, Rule};
use crate::cache::{Part, RuleCache};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::space::local::Window;
use crate::space::{Space, ThisProcess};
use crate::step::state::{Caller, State};
use crate::step::{credible, lookup, packed};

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
    /// The stack pointer has reached the goal.
    Goal,
}

/// A frame's rule, under the low half of its stack pointer. The bit between says that the rule was
/// read from instructions.
#[derive(Clone, Copy)]
pub(super) struct Note(u64);

impl Note {
    const INFERRED: u64 = 1 << 31;

    #[inline(always)]
    pub const fn new(sp: u64, rule: Rule) -> Self {
        Self(sp << 32 | rule.bits() as u64)
    }

    #[inline(always)]
    fn inferred(sp: u64, layout: Rule) -> Self {
        Self(Self::new(sp, layout).0 | Self::INFERRED)
    }

    #[inline(always)]
    pub fn is_inferred(self) -> bool {
        self.0 & Self::INFERRED != 0
    }

    /// The first address from `floor` on that has this half.
    #[inline(always)]
    pub fn sp(self, floor: u64) -> u64 {
        floor.wrapping_add(u64::from(((self.0 >> 32) as u32).wrapping_sub(floor as u32)))
    }

    /// An inferred rule keeps its bit, which no field of a layout covers.
    #[inline(always)]
    pub fn rule(self) -> Rule {
        Rule::from_bits(self.0 as u32)
    }
}

/// Where the loop notes the frames that it leaves.
pub(super) trait Notes {
    /// `count` frames have come before this one.
    fn add(&mut self, count: usize, note: Note);
}

impl Notes for () {
    #[inline(always)]
    fn add(&mut self, _: usize, _: Note) {}
}

/// A ring of the last frames.
impl<const LEN: usize> Notes for [Note; LEN] {
    #[inline(always)]
    fn add(&mut self, count: usize, note: Note) {
        self[count % LEN] = note;
    }
}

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
    fn leave_cached(
        self,
        cache: &RuleCache,
        stack: Window,
        space: &ThisProcess,
    ) -> Option<(Rule, Self)> {
        let rule = lookup::cached::<Native>(cache, space, Pc::after_call(self.ip), Part::Link)?;
        let link = rule.is_packed().then(|| Native::link(rule))?;
        if !link.has_record {
            return Some((rule, self.caller(link, |address| stack.read(address), space)?));
        }
        // Only the branch needs the rule, so the processor runs down a chain of records while the
        // rules that confirm it are loading.
        let record = self.fp(|slot| stack.read(slot))?;
        let ip_slot = record.wrapping_add(8);
        let ip = stack.read(ip_slot)? & space.address_mask();
        let caller = Self { ip, sp: record.wrapping_add(link.above_fp), fp_slot: record, ..self };
        (ip_slot >= self.sp && ip != 0 && record != 0).then_some((rule, caller))
    }

    /// Like [`Self::leave_cached`], for code without CFI.
    #[inline(always)]
    fn leave_inferred(
        self,
        cache: &RuleCache,
        stack: Window,
        space: &ThisProcess,
    ) -> Option<(Rule, Self)> {
        let rule = lookup::cached::<Native>(cache, space, Pc::after_call(self.ip), Part::Link)?;
        Some((rule.inferred()?, self.checked_caller(rule, |address| stack.read(address), space)?))
    }

    #[inline(never)]
    fn leave(&mut self, space: &ThisProcess) -> Result<Note, Stop> {
        let rule = lookup::rule::<Native>(space, Pc::after_call(self.ip), Part::Link);
        let note = match rule.inferred() {
            Some(layout) => Note::inferred(self.sp, layout),
            None if rule.is_packed() => Note::new(self.sp, rule),
            None if rule == Rule::OUTERMOST => return Err(Stop::Outermost),
            None => return Err(Stop::OddFrame),
        };
        let read = |address: u64| space.read(address).ok();
        *self = self.checked_caller(rule, read, space).ok_or(Stop::OddFrame)?;
        Ok(note)
    }

    /// The caller by a `rule` that is packed or inferred. By the latter it must have passed its check
    /// before: a first check takes much stack, and is left to the cursor.
    #[inline(always)]
    fn checked_caller(
        self,
        rule: Rule,
        read: impl Fn(u64) -> Option<u64> + Copy,
        space: &ThisProcess,
    ) -> Option<Self> {
        let inferred = rule.inferred();
        let caller = self.caller(Native::link(inferred.unwrap_or(rule)), read, space)?;
        (inferred.is_none() || credible::has_passed(Pc::after_call(self.ip), caller.ip))
            .then_some(caller)
    }

    #[inline(always)]
    fn caller(
        self,
        link: Link,
        read: impl Fn(u64) -> Option<u64> + Copy,
        space: &ThisProcess,
    ) -> Option<Self> {
        let Caller { ip, sp, .. } = packed::follow(link, self.sp, || self.fp(read), read, space)?;
        Some(Self { ip, sp, fp_slot: link.fp.slot_or(sp, self.fp_slot), ..self })
    }
}

/// Leaves frame after frame, and adds each to `output`.
#[inline(never)]
pub(super) fn step_on(space: &ThisProcess, at: &mut Position, output: &mut Output<'_>) -> Stop {
    step_until(u64::MAX, &mut (), space, at, output)
}

/// Like [`step_on`], but only while the stack pointer is under `goal`.
#[inline(always)]
pub(super) fn step_until(
    goal: u64,
    notes: &mut impl Notes,
    space: &ThisProcess,
    at: &mut Position,
    output: &mut Output<'_>,
) -> Stop {
    loop {
        step_while_cached::<false>(goal, notes, space, at, output);
        if at.sp >= goal && goal != u64::MAX {
            return Stop::Goal;
        } else if output.len >= output.ips.len() {
            return Stop::Full;
        }
        let ip = at.ip;
        let note = match at.leave(space) {
            Ok(note) => note,
            Err(stop) => return stop,
        };
        notes.add(output.len, note);
        output.push(ip);
        if note.is_inferred() {
            output.first_guess.get_or_insert(output.len);
            step_while_cached::<true>(goal, notes, space, at, output);
        }
    }
}

/// This is the hot loop. It calls nothing and stays a function, so that it has all the registers.
/// With `INFERS`, it goes through code without CFI too.
#[inline(never)]
fn step_while_cached<const INFERS: bool>(
    goal: u64,
    notes: &mut impl Notes,
    space: &ThisProcess,
    position: &mut Position,
    output: &mut Output<'_>,
) {
    let Some(cache) = space.rule_cache() else { return };
    let (mut at, mut count, stack) = (*position, output.len, space.latest_window());
    let ips = &mut *output.ips;
    while at.sp < goal && count < ips.len() {
        let (note, caller) = match at.leave_cached(cache, stack, space) {
            Some((rule, caller)) => (Note::new(at.sp, rule), caller),
            None if INFERS => match at.leave_inferred(cache, stack, space) {
                Some((layout, caller)) => (Note::inferred(at.sp, layout), caller),
                None => break,
            },
            None => break,
        };
        ips[count] = at.ip as usize;
        notes.add(count, note);
        (at, count) = (caller, count + 1);
    }
    (position.ip, position.sp, position.fp_slot, output.len) = (at.ip, at.sp, at.fp_slot, count);
}
