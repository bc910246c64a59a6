//! Runs an FDE's instructions up to one address.

use gimli::constants as dw;
use gimli::{DwCfa, Pointer};

use super::Bytes;
use super::fde::{Cie, Fde};
use crate::arch::{Arch, CfaRule, RegisterRule, Row, Span};
use crate::registers::{Register, RegisterMask};

/// Compilers remember one state at a time. Each level can cost a pass over the instructions.
const MAX_REMEMBERED: u32 = 16;

/// Room for a rule for every register. Each `DW_CFA_restore` can cost a pass over them.
const MAX_INITIAL_BYTES: usize = 1024;

/// From aarch64's PAuth_LR extension. gimli has no name for it.
const DW_CFA_AARCH64_NEGATE_RA_STATE_WITH_PC: DwCfa = DwCfa(0x2c);

/// Turns a new `row` into the one for `target`. `section` is the address of `.eh_frame`.
#[inline]
pub(super) fn run<A: Arch>(
    fde: &Fde<'_>,
    section: u64,
    target: u64,
    row: &mut Row<A>,
) -> Option<()> {
    let cie = &fde.cie;
    if cie.instructions.data().len() > MAX_INITIAL_BYTES {
        return None;
    }
    let location = fde.range().start;
    row.return_address = A::from_dwarf(cie.return_address)?;
    (row.is_signal_frame, row.start) = (cie.is_signal_frame, location);
    let mut program = Program {
        cie,
        section,
        target,
        location,
        row,
        cfa_offset: 0,
        skip_depth: 0,
        source: Source::Cie,
    };
    program.run(cie.instructions)?;
    program.source = Source::Fde { in_cie: program.row.described };
    program.run(fde.instructions)
}

struct Program<'a, A: Arch> {
    cie: &'a Cie<'a>,
    section: u64,
    target: u64,
    location: u64,
    row: &'a mut Row<A>,
    /// Kept through an expression: hand-written code goes back to a register without restating it.
    cfa_offset: i64,
    /// A remembered state is never stored, for that would take a row of stack each. The
    /// instructions up to its restoration are skipped, since they would be undone. This is how
    /// many restorations the skip still waits for.
    skip_depth: u32,
    source: Source,
}

/// Whose instructions are running.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Cie,
    /// With the registers that its CIE describes.
    Fde {
        in_cie: RegisterMask,
    },
    /// The CIE's once more, for one register's rule. That is rare, and spares the stack a row.
    CieFor(Register),
}

impl<A: Arch> Program<'_, A> {
    fn run(&mut self, mut code: Bytes<'_>) -> Option<()> {
        let mut skip_start = (code, self.location);
        for _ in 0..=MAX_REMEMBERED {
            while !code.data().is_empty() && self.location <= self.target {
                self.row.start = self.location;
                let before = self.skip_depth;
                self.execute(&mut code)?;
                if before == 0 && self.skip_depth == 1 {
                    skip_start = (code, self.location);
                }
            }
            if self.skip_depth == 0 {
                return Some(());
            }
            // The target lies among the skipped instructions, so their state is never restored.
            ((code, self.location), self.skip_depth) = (skip_start, 0);
        }
        None
    }

    #[inline(always)]
    fn execute(&mut self, code: &mut Bytes<'_>) -> Option<()> {
        let opcode = code.byte()?;
        let operand = opcode & 0x3f;
        match DwCfa(if opcode == operand { opcode } else { opcode - operand }) {
            dw::DW_CFA_advance_loc => self.advance(operand.into())?,
            dw::DW_CFA_offset => {
                let rule = RegisterRule::Offset(self.scale(code.unsigned()? as i64)?);
                self.set(A::from_dwarf(operand.into()), rule);
            }
            dw::DW_CFA_restore => self.restore(A::from_dwarf(operand.into()))?,
            dw::DW_CFA_def_cfa_offset => self.move_cfa(code.unsigned()? as i64),
            dw::DW_CFA_def_cfa => self.define_cfa(register::<A>(code)?, code.unsigned()? as i64),
            dw::DW_CFA_def_cfa_register => self.define_cfa(register::<A>(code)?, self.cfa_offset),
            dw::DW_CFA_advance_loc1 => self.advance(code.byte()?.into())?,
            dw::DW_CFA_advance_loc2 => self.advance(u16::from_le_bytes(code.array()?).into())?,
            dw::DW_CFA_remember_state => self.skip_depth = self.skip_depth.checked_add(1)?,
            dw::DW_CFA_restore_state => self.skip_depth = self.skip_depth.checked_sub(1)?,
            dw::DW_CFA_nop => {}
            opcode => code.out_of_line(|copy| self.execute_rare(opcode, copy))?,
        }
        Some(())
    }

    #[inline(never)]
    fn execute_rare(&mut self, opcode: DwCfa, code: &mut Bytes<'_>) -> Option<()> {
        match opcode {
            dw::DW_CFA_advance_loc4 => self.advance(u32::from_le_bytes(code.array()?).into())?,
            dw::DW_CFA_set_loc => match code.pointer(self.cie.address_encoding)? {
                Pointer::Direct(address) if address >= self.location => self.location = address,
                _ => return None,
            },
            dw::DW_CFA_def_cfa_sf => {
                self.define_cfa(register::<A>(code)?, self.scale(code.signed()?)?.into());
            }
            dw::DW_CFA_def_cfa_offset_sf => self.move_cfa(self.scale(code.signed()?)?.into()),
            dw::DW_CFA_def_cfa_expression => {
                self.set_cfa(CfaRule::Expression(self.span(code)?), self.cfa_offset);
            }
            dw::DW_CFA_restore_extended => self.restore(register::<A>(code)?)?,
            dw::DW_CFA_GNU_args_size => {
                let size = code.unsigned()?.try_into().ok()?;
                // It is never skipped: to gcc and libgcc, it is no part of a remembered state.
                if !matches!(self.source, Source::CieFor(_)) {
                    self.row.args_size = size;
                }
            }
            // Every return address is stripped, signed or not.
            dw::DW_CFA_AARCH64_negate_ra_state | DW_CFA_AARCH64_NEGATE_RA_STATE_WITH_PC
                if A::LINK.is_some() => {}
            _ => self.set(register::<A>(code)?, self.register_rule(opcode, code)?),
        }
        Some(())
    }

    fn register_rule(&self, opcode: DwCfa, code: &mut Bytes<'_>) -> Option<RegisterRule> {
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
    fn advance(&mut self, units: u64) -> Option<()> {
        self.location = self.location.checked_add(units.checked_mul(self.cie.code_factor)?)?;
        Some(())
    }

    #[inline]
    fn define_cfa(&mut self, base: Option<Register>, offset: i64) {
        let rule = base.map_or(CfaRule::Undefined, |base| CfaRule::Offset { base, offset });
        self.set_cfa(rule, offset);
    }

    #[inline]
    fn move_cfa(&mut self, to: i64) {
        if self.changes_cfa() {
            self.cfa_offset = to;
            if let CfaRule::Offset { offset, .. } = &mut self.row.cfa {
                *offset = to;
            }
        }
    }

    #[inline]
    fn set_cfa(&mut self, rule: CfaRule, offset: i64) {
        if self.changes_cfa() {
            (self.row.cfa, self.cfa_offset) = (rule, offset);
        }
    }

    #[inline]
    fn changes_cfa(&self) -> bool {
        self.skip_depth == 0 && !matches!(self.source, Source::CieFor(_))
    }

    /// A register of `None` is one that is not tracked.
    #[inline]
    fn set(&mut self, register: Option<Register>, rule: RegisterRule) {
        if let Some(register) = register
            && self.skip_depth == 0
            && !matches!(self.source, Source::CieFor(wanted) if wanted != register)
        {
            self.row.set(register, rule);
        }
    }

    #[inline]
    fn restore(&mut self, register: Option<Register>) -> Option<()> {
        let Some(register) = register.filter(|_| self.skip_depth == 0) else { return Some(()) };
        let Source::Fde { in_cie } = self.source else { return None };
        if in_cie.contains(register) {
            return self.restore_from_cie(register);
        }
        self.row.registers[register.index()] = RegisterRule::SameValue;
        self.row.described = self.row.described.without(register);
        Some(())
    }

    #[cold]
    fn restore_from_cie(&mut self, register: Register) -> Option<()> {
        let source = Source::CieFor(register);
        Program { row: &mut *self.row, source, ..*self }.run(self.cie.instructions)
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
#[inline(always)]
fn register<A: Arch>(code: &mut Bytes<'_>) -> Option<Option<Register>> {
    Some(A::from_dwarf(code.unsigned()?.try_into().ok()?))
}
