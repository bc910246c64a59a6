//! Works out a frame's row by following its code to the return. That suits the vDSO, which has no
//! CFI, but is plain compiled code in which every call returns.

use super::late_cfi::{Effect, decode};
use super::{ALL, Aarch64, SP, X30};
use crate::arch::{CfaRule, RegisterRule, Row};

/// Far more instructions than a way through the vDSO has.
const MAX_STEPS: usize = 4096;

enum Flow {
    Next,
    Jump(i64),
    Either(i64),
    Return,
    Unknown,
}

/// Fills a new `row` for the frame that goes on at `ip`.
#[inline(never)]
pub(super) fn fill_row(
    row: &mut Row<Aarch64>,
    mut ip: u64,
    read: &dyn Fn(u64) -> Option<u32>,
) -> Option<()> {
    // Each is a distance above the present stack pointer.
    let (mut sp, mut stored_at) = (0i32, [None; ALL.len()]);
    // Every way leads to the same row, and tossing a coin gets out of any loop.
    let mut coin = 0x9e37_79b9u32;
    for _ in 0..MAX_STEPS {
        let code = read(ip)?;
        match decode(code) {
            Effect::MoveSp(amount) => sp = sp.checked_add(amount as i32)?,
            Effect::SpFromFp(_) => return None,
            Effect::Transfer { is_load, registers, offset, writeback } => {
                for (register, offset) in registers.into_iter().zip([offset, offset + 8]) {
                    let (Some(register), slot) = (register, sp.checked_add(offset as i32)?) else {
                        continue;
                    };
                    if !is_load {
                        stored_at[register.index()] = Some(slot);
                    } else if stored_at[register.index()] != Some(slot) {
                        row.set(register, RegisterRule::Offset(slot));
                    }
                }
                sp = sp.checked_add(writeback as i32)?;
            }
            _ => {}
        }
        coin = coin.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        ip = ip.wrapping_add_signed(match flow(code) {
            Flow::Jump(distance) => distance,
            Flow::Either(distance) if coin >> 31 == 1 => distance,
            Flow::Next | Flow::Either(_) => 4,
            Flow::Return => return finish(row, sp),
            Flow::Unknown => return None,
        });
    }
    None
}

/// The stack pointer at the return is the CFA, from which a row counts.
fn finish(row: &mut Row<Aarch64>, size: i32) -> Option<()> {
    for rule in &mut row.registers {
        if let RegisterRule::Offset(slot) = rule {
            *slot = slot.checked_sub(size)?;
        }
    }
    (row.cfa, row.return_address) = (CfaRule::Offset { base: SP, offset: size.into() }, X30);
    (size >= 0).then_some(())
}

fn flow(code: u32) -> Flow {
    let distance = |shift: u32, width: u32| {
        4 * i64::from((code << (32 - shift - width)) as i32 >> (32 - width))
    };
    match code >> 24 {
        0x14..=0x17 => Flow::Jump(distance(0, 26)),
        // b.cond, cbz and cbnz
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Either(distance(5, 19)),
        // tbz and tbnz
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Either(distance(5, 14)),
        // ret, retaa and retab
        _ if matches!(code, 0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff) => Flow::Return,
        // svc
        _ if code == 0xd400_0001 => Flow::Next,
        0x00 | 0xd4 | 0xd6 | 0xd7 => Flow::Unknown,
        _ => Flow::Next,
    }
}

#[cfg(test)]
mod tests {
    use super::super::{X19, X29};
    use super::*;

    /// A function that saves x29, x30 and x19, and has a loop with a call in it.
    const CODE: [u32; 9] = [
        0xa9be_7bfd, // stp x29, x30, [sp, -32]!
        0x9100_03fd, // mov x29, sp
        0xf900_0bf3, // str x19, [sp, 16]
        0x9400_0100, // bl
        0xb400_0040, // cbz x0, past the next
        0x17ff_fffe, // b, to the call
        0xf940_0bf3, // ldr x19, [sp, 16]
        0xa8c2_7bfd, // ldp x29, x30, [sp], 32
        0xd65f_03c0, // ret
    ];

    #[test]
    fn each_instruction_has_the_row_that_its_prologue_implies() {
        for index in 0..CODE.len() {
            let mut row = Row::default();
            fill_row(&mut row, 4 * index as u64, &|ip| CODE.get(ip as usize / 4).copied()).unwrap();
            let (has_frame, has_x19) = ((1..8).contains(&index), (3..7).contains(&index));
            let size = if has_frame { 32 } else { 0 };
            assert!(matches!(row.cfa, CfaRule::Offset { base: SP, offset } if offset == size));
            for (register, slot, is_saved) in
                [(X29, -32, has_frame), (X30, -24, has_frame), (X19, -16, has_x19)]
            {
                let found = match row.registers[register.index()] {
                    RegisterRule::Offset(slot) => Some(slot),
                    _ => None,
                };
                assert_eq!(found, is_saved.then_some(slot), "{register} at {index}");
            }
        }
    }

    #[test]
    fn code_that_never_returns_has_no_row() {
        for code in [0x1400_0000, 0xd61f_0200, 0xd420_0000] {
            assert!(fill_row(&mut Row::default(), 0, &|_| Some(code)).is_none());
        }
    }
}
