//! What the code around an address says of a frame there, for stacks that are bare addresses.

use object::LittleEndian as Le;
use object::elf::{EM_AARCH64, EM_X86_64, PF_X};

use crate::arch::aarch64::Aarch64;
use crate::arch::x86_64::X86_64;
use crate::arch::{Arch, Role};
use crate::elf::Source;
use crate::objects::{Binary, SearchPaths};

/// How a frame can come to be at an address. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Site {
    /// What precedes it reads as a call, so it may be a return address.
    AfterCall,
    /// Signal handlers return here, so the next frame was interrupted.
    SignalReturn,
    /// No call returns here, so the frame was interrupted.
    Interrupted,
}

impl Binary {
    /// Reads the code at `address` of the file, for a stack that does not say which of its addresses
    /// are return addresses. `None` if there is none, as in a debug file. Not signal-safe.
    pub fn site(&self, address: u64) -> Option<Site> {
        let file = SearchPaths::new().open(self, &mut Vec::new()).ok()?;
        let segment = file.segments().load_at(address, PF_X)?;
        let bytes = file.bytes();
        let code = bytes.bytes(segment.p_offset.get(Le), segment.p_filesz.get(Le))?;
        let (before, after) = code.split_at((address - segment.p_vaddr.get(Le)) as usize);
        match crate::elf::header(&bytes, 0)?.e_machine.get(Le) {
            EM_X86_64 => Some(site::<X86_64>(address, before, after)),
            EM_AARCH64 => Some(site::<Aarch64>(address, before, after)),
            _ => None,
        }
    }
}

fn site<A: Arch>(address: u64, before: &[u8], after: &[u8]) -> Site {
    let last_word = before.iter().rev().take(8).enumerate();
    let last_word = last_word.fold(0, |word, (n, &byte)| word | u64::from(byte) << (56 - 8 * n));
    let word_at = |offset: u64| {
        let code = after.get(offset as usize..)?;
        Some(code.iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte)))
    };
    if A::STUBS.iter().any(|stub| stub.role == Role::SignalReturn && stub.is_at(0, word_at)) {
        Site::SignalReturn
    } else if A::call_before(address, last_word).is_some() {
        Site::AfterCall
    } else {
        Site::Interrupted
    }
}
