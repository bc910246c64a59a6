//! Runs an FDE's instructions up to one address.

use gimli::constants as dw;
use gimli::{DwCfa, Pointer};

use super::fde::{Cie, Fde};
use super::{Bytes, CfaRule, RegisterRule, Row, Span};
use crate::arch::Arch;
use crate::registers::{Register, RegisterMask};

/// Compilers remember one state at a time. Each level can cost a pass over the instructions.
const MAX_REMEMBERED: u32 = 16;

/// Room for a rule for every register. Each `DW_CFA_restore` can cost a pass over them.
const MAX_INITIAL_BYTES: usize = 1024;

/// From aarch64's PAuth_LR extension. gimli has no name for it.
const DW_CFA_AARCH64_NEGATE_RA_STATE_WITH_PC: DwCfa = DwCfa(0x2c);

/// An instruction, with its operands scaled. A register of `None` is one that is not tracked.
enum Operation {
    Advance(u64),
    SetLocation(u64),
    DefineCfa(Option<Register>, i64),
    CfaRegister(Option<Register>),
    CfaOffset(i64),
    CfaExpression(Span),
    Set(Option<Register>, RegisterRule),
    Restore(Option<Register>),
    RememberState,
    RestoreState,
    Nothing,
}

/// Turns a new `row` into the one for `target`. `section` is the address of `.eh_frame`.
#[inline]
pub(super) fn run<A: Arch>(
    fde: &Fde<'_>,
    section: u64,
    target: u64,
    row: &mut Row<A>,
) -> Option<()> {
    let cie = Some(&fde.cie).filter(|cie| cie.instructions.data().len() <= MAX_INITIAL_BYTES)?;
    row.return_address = A::from_dwarf(cie.return_address)?;
    (row.is_signal_frame, row.start) = (cie.is_signal_frame, fde.range().start);
    let mut program = Program { cie, section, target, location: fde.range().start, cfa_offset: 0 };
    program.run(cie.instructions, row, None)?;
    program.run(fde.instructions, row, Some(row.described))
}

struct Program<'a> {
    cie: &'a Cie<'a>,
    section: u64,
    target: u64,
    location: u64,
    /// Kept through an expression: hand-written code goes back to a register without restating it.
    cfa_offset: i64,
}

impl Program<'_> {
    /// `in_cie` has the registers that the CIE describes, unless `code` is the CIE's own.
    fn run<A: Arch>(
        &mut self,
        mut code: Bytes<'_>,
        row: &mut Row<A>,
        in_cie: Option<RegisterMask>,
    ) -> Option<()> {
        // A remembered state is never stored, for that would take a row of stack each. The
        // instructions up to its restoration are skipped, since they would be undone. If the target
        // turns out to lie among them, they are run after all, and the state is never needed.
        let (mut skip_depth, mut skip_start, mut unrestored) = (0u32, (code, self.location), 0);
        loop {
            if code.data().is_empty() || self.location > self.target {
                if skip_depth == 0 {
                    return Some(());
                }
                unrestored = Some(unrestored + 1).filter(|&count| count <= MAX_REMEMBERED)?;
                ((code, self.location), skip_depth) = (skip_start, 0);
                continue;
            }
            row.start = self.location;
            match self.decode::<A>(&mut code)? {
                Operation::Advance(distance) => {
                    self.location = self.location.checked_add(distance)?
                }
                Operation::SetLocation(address) => {
                    self.location = Some(address).filter(|&to| to >= self.location)?
                }
                Operation::RememberState => {
                    if skip_depth == 0 {
                        skip_start = (code, self.location);
                    }
                    skip_depth = skip_depth.checked_add(1)?;
                }
                Operation::RestoreState => skip_depth = skip_depth.checked_sub(1)?,
                _ if skip_depth > 0 => {}
                Operation::DefineCfa(base, offset) => self.define_cfa(row, base, offset),
                Operation::CfaRegister(base) => self.define_cfa(row, base, self.cfa_offset),
                Operation::CfaOffset(offset) => match row.cfa {
                    CfaRule::Offset { base, .. } => self.define_cfa(row, Some(base), offset),
                    _ => self.cfa_offset = offset,
                },
                Operation::CfaExpression(span) => row.cfa = CfaRule::Expression(span),
                Operation::Set(Some(register), rule) => row.set(register, rule),
                Operation::Restore(Some(register)) if in_cie?.contains(register) => {
                    row.set(register, self.initial_rule::<A>(register)?);
                }
                Operation::Restore(Some(register)) => {
                    row.registers[register.index()] = RegisterRule::SameValue;
                    row.described = row.described.without(register);
                }
                Operation::Set(None, _) | Operation::Restore(None) | Operation::Nothing => {}
            }
        }
    }

    /// Reads the CIE again, which is rarely needed, to spare the stack a second row.
    #[cold]
    fn initial_rule<A: Arch>(&self, register: Register) -> Option<RegisterRule> {
        let (mut code, mut found) = (self.cie.instructions, None);
        while !code.data().is_empty() {
            if let Operation::Set(Some(other), rule) = self.decode::<A>(&mut code)?
                && other == register
            {
                found = Some(rule);
            }
        }
        found
    }

    fn define_cfa<A: Arch>(&mut self, row: &mut Row<A>, base: Option<Register>, offset: i64) {
        self.cfa_offset = offset;
        row.cfa = base.map_or(CfaRule::Undefined, |base| CfaRule::Offset { base, offset });
    }

    #[inline(always)]
    fn decode<A: Arch>(&self, code: &mut Bytes<'_>) -> Option<Operation> {
        use Operation::*;
        let opcode = code.byte()?;
        let operand = opcode & 0x3f;
        Some(match DwCfa(if opcode == operand { opcode } else { opcode - operand }) {
            dw::DW_CFA_advance_loc => self.advance(operand.into())?,
            dw::DW_CFA_offset => Set(
                A::from_dwarf(operand.into()),
                RegisterRule::Offset(self.scale(code.unsigned()? as i64)?),
            ),
            dw::DW_CFA_restore => Restore(A::from_dwarf(operand.into())),
            dw::DW_CFA_def_cfa_offset => CfaOffset(code.unsigned()? as i64),
            dw::DW_CFA_def_cfa => DefineCfa(register::<A>(code)?, code.unsigned()? as i64),
            dw::DW_CFA_def_cfa_register => CfaRegister(register::<A>(code)?),
            dw::DW_CFA_advance_loc1 => self.advance(code.byte()?.into())?,
            dw::DW_CFA_advance_loc2 => self.advance(u16::from_le_bytes(code.array()?).into())?,
            dw::DW_CFA_remember_state => RememberState,
            dw::DW_CFA_restore_state => RestoreState,
            dw::DW_CFA_nop => Nothing,
            opcode => return self.decode_rare::<A>(opcode, code),
        })
    }

    #[inline(never)]
    fn decode_rare<A: Arch>(&self, opcode: DwCfa, code: &mut Bytes<'_>) -> Option<Operation> {
        use Operation::*;
        Some(match opcode {
            dw::DW_CFA_advance_loc4 => self.advance(u32::from_le_bytes(code.array()?).into())?,
            dw::DW_CFA_set_loc => match code.pointer(self.cie.address_encoding)? {
                Pointer::Direct(address) => SetLocation(address),
                Pointer::Indirect(_) => return None,
            },
            dw::DW_CFA_def_cfa_sf => {
                DefineCfa(register::<A>(code)?, self.scale(code.signed()?)?.into())
            }
            dw::DW_CFA_def_cfa_offset_sf => CfaOffset(self.scale(code.signed()?)?.into()),
            dw::DW_CFA_def_cfa_expression => CfaExpression(self.span(code)?),
            dw::DW_CFA_restore_extended => Restore(register::<A>(code)?),
            dw::DW_CFA_GNU_args_size => code.unsigned().map(|_| Nothing)?,
            // Every return address is stripped, signed or not.
            dw::DW_CFA_AARCH64_negate_ra_state | DW_CFA_AARCH64_NEGATE_RA_STATE_WITH_PC
                if A::LINK.is_some() =>
            {
                Nothing
            }
            _ => Set(register::<A>(code)?, self.register_rule::<A>(opcode, code)?),
        })
    }

    fn register_rule<A: Arch>(&self, opcode: DwCfa, code: &mut Bytes<'_>) -> Option<RegisterRule> {
        use RegisterRule::*;
        Some(match opcode {
            dw::DW_CFA_undefined => Undefined,
            dw::DW_CFA_same_value => SameValue,
            dw::DW_CFA_register => register::<A>(code)?.map_or(Undefined, Register),
            dw::DW_CFA_offset_extended => Offset(self.scale(code.unsigned()? as i64)?),
            dw::DW_CFA_offset_extended_sf => Offset(self.scale(code.signed()?)?),
            dw::DW_CFA_GNU_negative_offset_extended => {
                Offset(self.scale(code.unsigned()? as i64)?.checked_neg()?)
            }
            dw::DW_CFA_val_offset => ValOffset(self.scale(code.unsigned()? as i64)?),
            dw::DW_CFA_val_offset_sf => ValOffset(self.scale(code.signed()?)?),
            dw::DW_CFA_expression => Expression(self.span(code)?),
            dw::DW_CFA_val_expression => ValExpression(self.span(code)?),
            _ => return None,
        })
    }

    #[inline]
    fn advance(&self, units: u64) -> Option<Operation> {
        units.checked_mul(self.cie.code_factor).map(Operation::Advance)
    }

    #[inline]
    fn scale(&self, factored: i64) -> Option<i32> {
        factored.wrapping_mul(self.cie.data_factor).try_into().ok()
    }

    fn span(&self, code: &mut Bytes<'_>) -> Option<Span> {
        let block = code.block()?;
        Some(Span {
            offset: block.address().wrapping_sub(self.section).try_into().ok()?,
            len: block.data().len().try_into().ok()?,
        })
    }
}

/// Reads a register's number. The inner `None` is a register that is not tracked.
#[inline]
fn register<A: Arch>(code: &mut Bytes<'_>) -> Option<Option<Register>> {
    Some(A::from_dwarf(code.unsigned()?.try_into().ok()?))
}
