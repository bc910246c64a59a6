//! Translates Go's frame sizes to an `.eh_frame`, so that the one reader serves for them too.

use std::ffi::CStr;

use gimli::constants::{
    DW_CFA_advance_loc4, DW_CFA_def_cfa, DW_CFA_def_cfa_offset, DW_CFA_offset, DW_CFA_register,
    DW_CFA_same_value, DW_CFA_undefined,
};
use gimli::leb128::write::Leb128;
use gimli::{AArch64, Register, X86_64};

use super::{Function, Functions};
use crate::objects::frames::append_record;

/// How a function comes to run.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Called,
    /// A signal handler has made it look as if the interrupted instruction had called it.
    Injected,
    /// A stack begins with it.
    Root,
}

impl Entry {
    /// `None` if it switches stacks, so that its sizes say nothing of where its caller is.
    fn of(function: &Function<'_>, names: &[u8]) -> Option<Self> {
        const IS_TOP_FRAME: u8 = 1;
        const SWITCHES_STACKS: u8 = 2;
        let from_name = names.get(function.name as usize..)?;
        let is = |name: &CStr| from_name.starts_with(name.to_bytes_with_nul());
        // Go's own walks end at the handler. Ours go on through the kernel's frame.
        if function.flags & IS_TOP_FRAME != 0 && !is(c"runtime.sigtramp") {
            Some(Self::Root)
        } else if function.flags & SWITCHES_STACKS != 0 {
            None
        } else if is(c"runtime.sigpanic")
            || is(c"runtime.asyncPreempt")
            || is(c"runtime.debugCallV2")
        {
            Some(Self::Injected)
        } else {
            Some(Self::Called)
        }
    }
}

#[derive(Clone, Copy)]
enum Machine {
    X86,
    Arm,
}

impl Machine {
    fn sp(self) -> Register {
        match self {
            Self::X86 => X86_64::RSP,
            Self::Arm => AArch64::SP,
        }
    }

    fn return_address(self, entry: Entry) -> Register {
        match (self, entry) {
            (Self::X86, _) => X86_64::RA,
            (Self::Arm, Entry::Injected) => AArch64::PC,
            (Self::Arm, _) => AArch64::X30,
        }
    }

    /// Adds the rules for a frame of this `size`. One of zero has saved nothing.
    fn describe(self, rules: &mut Rules, entry: Entry, size: u64) {
        match (self, entry) {
            (_, Entry::Root) => rules.unknown(self.return_address(entry)),
            // (ip, sp, fp) = (*(sp + size), sp + size + 8, *(sp + size - 8))
            (Self::X86, _) => {
                rules.cfa_above_sp(size + 8);
                rules.saved(X86_64::RA, Some(8));
                // It leads on through a function that switches stacks.
                rules.saved(X86_64::RBP, (size > 0).then_some(16));
            }
            // (ip, sp) = (*sp, sp + size). The frame pointer is saved under sp, where no copy has it.
            (Self::Arm, Entry::Called) => {
                rules.cfa_above_sp(size);
                rules.saved(AArch64::X30, (size > 0).then_some(size));
            }
            // (ip, sp, link) = (*sp, sp + size + 16, *(sp + size))
            (Self::Arm, Entry::Injected) => {
                rules.cfa_above_sp(size + 16);
                rules.saved(AArch64::X30, Some(16));
                match size {
                    0 => rules.moved(AArch64::PC, AArch64::X30),
                    _ => rules.saved(AArch64::PC, Some(size + 16)),
                }
            }
        }
    }
}

pub fn to_eh_frame(functions: &Functions<'_>) -> Option<Vec<u8>> {
    let machine = if functions.quantum == 1 { Machine::X86 } else { Machine::Arm };
    let mut section = Vec::new();
    let usual_cie = append_record(&mut section, &cie(machine, Entry::Called))?;
    let injected_cie = append_record(&mut section, &cie(machine, Entry::Injected))?;
    for function in functions.iter() {
        let Some(entry) = Entry::of(&function, functions.names) else { continue };
        let cie = if entry == Entry::Injected { injected_cie } else { usual_cie };
        let Ok(to_cie) = u32::try_from(section.len() + 4 - cie) else { break };
        append_record(&mut section, &fde(machine, entry, &function, to_cie))?;
    }
    Some(section)
}

fn cie(machine: Machine, entry: Entry) -> Vec<u8> {
    // The caller of a signal frame is at an instruction, and not after a call.
    let augmentation: &[u8] = if entry == Entry::Injected { b"zS\0" } else { b"z\0" };
    // Code is counted in bytes, and slots in bytes downwards.
    let fields = [1, 0x7f, machine.return_address(entry).0 as u8, 0];
    [&[0, 0, 0, 0, 1], augmentation, &fields, &[DW_CFA_def_cfa.0, machine.sp().0 as u8, 0]].concat()
}

fn fde(machine: Machine, entry: Entry, function: &Function<'_>, to_cie: u32) -> Vec<u8> {
    let (mut rules, mut len) = (Rules(Vec::new()), 0);
    for run in function.runs() {
        machine.describe(&mut rules, entry, run.frame_size.into());
        rules.advance(run.end - len);
        len = run.end;
    }
    let range = [function.start, len.into()].map(u64::to_le_bytes);
    [&to_cie.to_le_bytes(), range.as_flattened(), &[0], &rules.0].concat()
}

/// CFI instructions.
struct Rules(Vec<u8>);

impl Rules {
    fn advance(&mut self, bytes: u32) {
        self.0.push(DW_CFA_advance_loc4.0);
        self.0.extend(bytes.to_le_bytes());
    }

    fn cfa_above_sp(&mut self, bytes: u64) {
        self.0.push(DW_CFA_def_cfa_offset.0);
        self.0.extend(Leb128::unsigned(bytes).bytes());
    }

    /// Without a `depth` under the CFA, it is still in the register.
    fn saved(&mut self, Register(number): Register, depth: Option<u64>) {
        let Some(depth) = depth else { return self.0.extend([DW_CFA_same_value.0, number as u8]) };
        self.0.push(DW_CFA_offset.0 | number as u8);
        self.0.extend(Leb128::unsigned(depth).bytes());
    }

    fn moved(&mut self, Register(number): Register, Register(to): Register) {
        self.0.extend([DW_CFA_register.0, number as u8, to as u8]);
    }

    fn unknown(&mut self, Register(number): Register) {
        self.0.extend([DW_CFA_undefined.0, number as u8]);
    }
}
