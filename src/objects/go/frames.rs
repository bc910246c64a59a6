//! Translates Go's frame sizes to an `.eh_frame`, so that the one reader serves for them too.

use gimli::constants::{
    DW_CFA_advance_loc4, DW_CFA_def_cfa, DW_CFA_def_cfa_offset, DW_CFA_offset, DW_CFA_same_value,
    DW_CFA_undefined,
};
use gimli::leb128::write::Leb128;
use gimli::{AArch64, Register, X86_64};

use super::{Function, Functions};

/// A stack begins with this function.
const IS_ROOT: u8 = 1;
/// The function switches stacks, so its sizes say nothing of where its caller is.
const SWITCHES_STACKS: u8 = 2;

/// Registers go by their DWARF numbers.
#[derive(Clone, Copy)]
struct Machine {
    sp: u8,
    return_address: u8,
    /// Adds the rules for a frame of some size.
    describe: fn(&mut Vec<u8>, u64),
}

/// `(ip, sp) = (*(sp + size), sp + size + 8)`
const X86: Machine = Machine {
    sp: X86_64::RSP.0 as u8,
    return_address: X86_64::RA.0 as u8,
    describe: |rules, size| {
        cfa_above_sp(rules, size + 8);
        saved_at(rules, X86_64::RA, 8);
        // It leads on through a function that switches stacks.
        saved_at(rules, X86_64::RBP, if size > 0 { 16 } else { 0 });
    },
};

/// `(ip, sp) = (*sp, sp + size)`. The frame pointer is saved under sp, where no copy has it.
const ARM: Machine = Machine {
    sp: AArch64::SP.0 as u8,
    return_address: AArch64::X30.0 as u8,
    describe: |rules, size| {
        cfa_above_sp(rules, size);
        saved_at(rules, AArch64::X30, size);
    },
};

fn cfa_above_sp(rules: &mut Vec<u8>, bytes: u64) {
    rules.push(DW_CFA_def_cfa_offset.0);
    rules.extend(Leb128::unsigned(bytes).bytes());
}

/// With a `depth` of zero under the CFA, it is still in the register.
fn saved_at(rules: &mut Vec<u8>, Register(number): Register, depth: u64) {
    if depth == 0 {
        rules.extend([DW_CFA_same_value.0, number as u8]);
    } else {
        rules.push(DW_CFA_offset.0 | number as u8);
        rules.extend(Leb128::unsigned(depth).bytes());
    }
}

pub fn to_eh_frame(functions: &Functions<'_>) -> Vec<u8> {
    let machine = if functions.quantum == 1 { X86 } else { ARM };
    // Version 1, without augmentation. Code is counted in bytes, and slots in bytes downwards.
    let cie = [0, 0, 0, 0, 1, 0, 1, 0x7f, machine.return_address, DW_CFA_def_cfa.0, machine.sp, 0];
    let mut section = Vec::new();
    append(&mut section, &cie);
    for function in functions.iter() {
        let Ok(to_cie) = u32::try_from(section.len() + 4) else { break };
        if function.flags & IS_ROOT != 0 || function.flags & SWITCHES_STACKS == 0 {
            append(&mut section, &fde(machine, &function, to_cie));
        }
    }
    section
}

fn append(section: &mut Vec<u8>, entry: &[u8]) {
    section.extend((entry.len() as u32).to_le_bytes());
    section.extend(entry);
}

fn fde(machine: Machine, function: &Function<'_>, to_cie: u32) -> Vec<u8> {
    let (mut rules, mut len) = (Vec::new(), 0);
    for run in function.runs() {
        (machine.describe)(&mut rules, run.frame_size.into());
        if function.flags & IS_ROOT != 0 {
            rules.extend([DW_CFA_undefined.0, machine.return_address]);
        }
        rules.push(DW_CFA_advance_loc4.0);
        rules.extend((run.end - len).to_le_bytes());
        len = run.end;
    }
    let range = [function.start, len.into()].map(u64::to_le_bytes);
    [&to_cie.to_le_bytes(), range.as_flattened(), &rules].concat()
}
