//! Finds the nearest prologue before an address, without knowing where any function starts.

use super::Code;
use crate::arch::{Arch, Effect, Flow, Instruction};

/// A prologue further off than this is not found. The largest functions of interpreters are half as long.
const REACH: u64 = 256 << 10;
/// A decoder that starts inside an instruction has fallen into step after so many bytes. Long runs
/// of like instructions, as in a copy of a large value, keep it out of step for longest.
const RUN_UP: u64 = 256;

/// The first instruction that takes stack, in the last prologue that begins before `address`.
#[inline(never)]
pub(super) fn before<A: Arch>(code: &Code<'_>, address: u64) -> Option<u64> {
    let (mut distance, run_up) = (256, if A::ALIGNMENT_BITS == 0 { RUN_UP } else { RUN_UP / 4 });
    loop {
        let start = address.saturating_sub(distance + run_up).max(code.range.start);
        let is_last = start == code.range.start || distance >= REACH;
        let found = last_between::<A>(code, start, address);
        match found.filter(|&prologue| is_last || prologue >= start.saturating_add(run_up)) {
            None if !is_last => distance *= 4,
            found => return found,
        }
    }
}

fn last_between<A: Arch>(code: &Code<'_>, mut address: u64, end: u64) -> Option<u64> {
    let (mut run, mut latest) = (Run::default(), None);
    while address < end {
        let Some(instruction) = code.instruction::<A>(address) else {
            (run, address) = (Run::default(), address.saturating_add(1 << A::ALIGNMENT_BITS));
            continue;
        };
        run.add::<A>(address, &instruction);
        address = instruction.end;
        let goes_on = instruction.flow == Flow::Next || is_probe_loop(&instruction, run.taken);
        if !goes_on || address >= end {
            latest = run.first_take.filter(|_| run.is_prologue::<A>(instruction.flow)).or(latest);
            run = Run::default();
        }
    }
    latest
}

/// Whether this ends the loop that touches each page of a large frame, of which some bytes are `taken`.
pub(super) fn is_probe_loop(instruction: &Instruction, taken: i32) -> bool {
    matches!(instruction.flow, Flow::Branch(target) if instruction.end.wrapping_sub(target) <= 24)
        && taken >= 4096
}

/// Instructions up to a jump or a call.
#[derive(Default)]
struct Run {
    first_take: Option<u64>,
    /// The bytes of stack that it has taken.
    taken: i32,
    /// The bytes of registers that it has saved.
    saved: i32,
    has_saved_fp: bool,
    makes_record: bool,
    pushes_constant: bool,
}

impl Run {
    fn add<A: Arch>(&mut self, address: u64, instruction: &Instruction) {
        let rise = match instruction.effect {
            Effect::Set { to, from, offset } if to == A::SP && from == A::SP => {
                // No other way to change sp by a constant is this short.
                self.pushes_constant |= offset < 0 && instruction.end.wrapping_sub(address) == 2;
                offset
            }
            Effect::Set { to, from, offset: 0 } if to == A::FP && from == A::SP => {
                self.makes_record |= self.has_saved_fp && self.taken == 8;
                0
            }
            Effect::Transfer(transfer) if transfer.base == A::SP => {
                for (register, _) in transfer.slots().filter(|_| !transfer.is_load) {
                    self.saved = self.saved.saturating_add(8);
                    self.has_saved_fp |= register == A::FP;
                }
                transfer.new_sp.unwrap_or(0)
            }
            _ => 0,
        };
        self.taken = self.taken.wrapping_sub(rise);
        if rise < 0 || instruction.effect == Effect::LoseSp {
            self.first_take.get_or_insert(address);
        }
    }

    fn is_prologue<A: Arch>(&self, end: Flow) -> bool {
        if A::LINK.is_some() {
            return self.taken > 0 && self.saved > 0;
        }
        // Code that is optimised for size loads a constant by `push` and `pop`, maybe after a jump.
        if self.pushes_constant && self.taken == 8 {
            return false;
        }
        // Arguments are pushed too. But they keep the stack aligned, where a prologue must make up
        // for the return address. That of a leaf need not.
        let is_leafs = self.taken == self.saved && !matches!(end, Flow::Call(_));
        self.makes_record || (self.taken > 0 && (self.taken % 16 == 8 || is_leafs))
    }
}
