//! The general way: read the frame's row of CFI, and apply each of its rules.

use std::ops::Range;

use super::state::{Caller, State};
use crate::arch::{Arch, CfaRule, RegisterRule, Row, Span};
use crate::cfi::{Table, expression};
use crate::error::Error;
use crate::frame::FoundBy;
use crate::pc::Pc;
use crate::registers::Register;
use crate::space::Space;

/// Moves `frame` to its caller, or leaves it alone.
#[inline(never)]
pub(crate) fn step<A: Arch>(frame: &mut State<A>, space: &impl Space) -> Result<(), Error> {
    with_row(frame.pc(), space, |row, table| apply(frame, row, table, space))
}

pub(crate) fn cfa<A: Arch>(frame: &State<A>, space: &impl Space) -> Result<u64, Error> {
    with_row(frame.pc(), space, |row, table| BoundRow { row, table, frame, space }.cfa())
}

/// How many bytes of arguments the call at `pc` has on the stack. Code without CFI declares none.
pub(crate) fn args_size<A: Arch>(pc: Pc, space: &impl Space) -> Result<u64, Error> {
    match with_row::<A, _>(pc, space, |row, _| Ok(row.args_size.into())) {
        Err(Error::NoUnwindInfo(_)) => Ok(0),
        outcome => outcome,
    }
}

/// How far above its stack pointer the frame at `pc` has saved the frame pointer.
#[inline(never)]
pub(super) fn record_height<A: Arch>(pc: Pc, space: &impl Space) -> Option<u64> {
    let height = |row: &Row<A>| match (row.cfa, row.registers[A::FP.index()]) {
        (CfaRule::Offset { base, offset }, RegisterRule::Offset(slot)) if base == A::SP => {
            Some(offset.wrapping_add(slot.into()) as u64)
        }
        _ => None,
    };
    with_row(pc, space, |row, _| Ok(height(row))).ok()?
}

#[inline]
fn with_row<A: Arch, T>(
    pc: Pc,
    space: &impl Space,
    use_row: impl FnOnce(&Row<A>, &Table<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    space.with_table(pc.instruction(), |table| with_row_of(table, pc, space, use_row))
}

/// Not inlined, so that the row is off the stack while its table is being searched for.
#[inline(never)]
fn with_row_of<A: Arch, T>(
    table: &Table<'_>,
    pc: Pc,
    space: &impl Space,
    use_row: impl FnOnce(&Row<A>, &Table<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut row = Row::default();
    fill(&mut row, pc, table, space)?;
    use_row(&row, table)
}

/// Rules read the frame's registers, so they write to a copy.
#[inline(never)]
fn apply<A: Arch>(
    frame: &mut State<A>,
    row: &Row<A>,
    table: &Table<'_>,
    space: &impl Space,
) -> Result<(), Error> {
    let mut caller = *frame;
    BoundRow { row, table, frame, space }.apply(&mut caller)?;
    let (ip, ip_slot, sp) = (caller.pc().address, caller.slot(A::IP).unwrap_or(0), caller.sp());
    frame.check_progress(Caller { ip, ip_slot, sp }, caller.is_exact)?;
    caller.progress = frame.progress;
    *frame = caller;
    Ok(())
}

/// Turns a new `row` into the one for `pc`, and returns the range of its procedure.
#[inline]
pub(super) fn fill<A: Arch>(
    row: &mut Row<A>,
    pc: Pc,
    table: &Table<'_>,
    space: &impl Space,
) -> Result<Range<u64>, Error> {
    let procedure = table.fill_row(pc.instruction(), row)?;
    A::repair(row, pc, |address| super::stub::read_code(space, address));
    Ok(procedure)
}

/// A row, with all that its rules may refer to.
struct BoundRow<'a, A: Arch, S> {
    row: &'a Row<A>,
    table: &'a Table<'a>,
    frame: &'a State<A>,
    space: &'a S,
}

impl<A: Arch, S: Space> BoundRow<'_, A, S> {
    fn apply(&self, caller: &mut State<A>) -> Result<(), Error> {
        let (row, frame) = (self.row, self.frame);
        let cfa = self.cfa()?;
        caller.return_to(Caller { ip: frame.pc().address, ip_slot: 0, sp: cfa }, FoundBy::Cfi);
        caller.set_value(A::SP, cfa);

        let has_left_realigned_frame = self.has_left_realigned_frame(cfa);
        for register in row.described.without(row.return_address).without(A::IP).iter::<A>() {
            let rule = row.registers[register.index()];
            if has_left_realigned_frame && self.is_relative_to_fp(rule) {
                continue;
            }
            match self.recover(register, rule, cfa, caller) {
                Err(error) if register == A::SP => return Err(error),
                // The walk can go on without it, until something asks for it.
                Err(_) => caller.forget(register),
                Ok(()) => {}
            }
        }

        self.recover(A::IP, self.return_address_rule()?, cfa, caller)?;
        if row.is_signal_frame {
            (caller.found_by, caller.is_exact) = (FoundBy::SignalFrame, true);
        }
        Ok(())
    }

    fn cfa(&self) -> Result<u64, Error> {
        match self.row.cfa {
            CfaRule::Offset { base, offset } => {
                Ok(self.frame.value(base, self.space)?.wrapping_add_signed(offset))
            }
            CfaRule::Expression(span) => self.evaluate(span, None),
            CfaRule::Undefined => Err(self.bad_cfi()),
        }
    }

    fn return_address_rule(&self) -> Result<RegisterRule, Error> {
        let column = self.row.return_address;
        let was_overwritten = column == A::IP || (Some(column) == A::LINK && !self.frame.is_exact);
        match self.row.registers[column.index()] {
            RegisterRule::SameValue if was_overwritten => Err(self.bad_cfi()),
            RegisterRule::SameValue => Ok(RegisterRule::Register(column)),
            rule => Ok(rule),
        }
    }

    fn recover(
        &self,
        register: Register,
        rule: RegisterRule,
        cfa: u64,
        caller: &mut State<A>,
    ) -> Result<(), Error> {
        let (frame, space) = (self.frame, self.space);
        match rule {
            RegisterRule::Undefined => return Err(Error::UnknownRegister(register)),
            RegisterRule::SameValue if !frame.live.contains(register) => {}
            RegisterRule::SameValue => caller.copy(register, frame, register, space)?,
            RegisterRule::Register(source) => caller.copy(register, frame, source, space)?,
            RegisterRule::Offset(offset) => {
                caller.set_slot(register, cfa.wrapping_add_signed(offset.into()), space)?;
            }
            RegisterRule::ValOffset(offset) => {
                caller.set_value(register, cfa.wrapping_add_signed(offset.into()))
            }
            RegisterRule::Expression(span) => {
                caller.set_slot(register, self.evaluate(span, Some(cfa))?, space)?
            }
            RegisterRule::ValExpression(span) => {
                caller.set_value(register, self.evaluate(span, Some(cfa))?)
            }
        }
        Ok(())
    }

    /// In a function that realigns its stack, gcc places saved registers relative to the frame
    /// pointer, and keeps those rules after the epilogue has restored it. They are stale once it
    /// no longer points into the frame. By then each register holds the caller's value again.
    fn has_left_realigned_frame(&self, cfa: u64) -> bool {
        self.frame.is_exact
            && self.is_relative_to_fp(self.row.registers[A::FP.index()])
            && self
                .frame
                .value(A::FP, self.space)
                .is_ok_and(|fp| !(self.frame.sp()..cfa).contains(&fp))
    }

    fn is_relative_to_fp(&self, rule: RegisterRule) -> bool {
        matches!(rule, RegisterRule::Expression(span)
            if expression::base_register::<A>(self.table.bytes_of(span)) == Some(A::FP))
    }

    fn evaluate(&self, span: Span, pushed: Option<u64>) -> Result<u64, Error> {
        let register = |register: Register| self.frame.value(register, self.space);
        let memory = |address: u64| self.space.read(address);
        expression::evaluate::<A>(self.table.bytes_of(span), pushed, &register, &memory)
            .map_err(|cause| cause.unwrap_or(self.bad_cfi()))
    }

    fn bad_cfi(&self) -> Error {
        Error::BadUnwindInfo(self.frame.pc().instruction())
    }
}
