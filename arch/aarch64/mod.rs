//! The registers of aarch64, under AAPCS64.

mod decode;
mod dumps;
mod late_cfi;
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
pub(crate) mod machine;
mod registers;
mod resolver;
mod rule;
mod signal;
mod stubs;

pub use registers::*;

use super::{Arch, Call, Instruction, Layout, Link, Row, Rule, Save, Stub};
use crate::pc::Pc;
use crate::registers::{Register, RegisterMask};

/// Names aarch64 as a cursor's architecture. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Aarch64;

impl Arch for Aarch64 {
    type PerRegister<T: Copy> = [T; ALL.len()];

    const REGISTERS: &'static [Register] = ALL;
    const IP: Register = PC;
    const SP: Register = SP;
    const FP: Register = X29;
    const LINK: Option<Register> = Some(X30);
    const CALLEE_SAVED: RegisterMask = RegisterMask::of(CALLEE_SAVED);
    const PRESERVED: RegisterMask = Self::CALLEE_SAVED.with(PC).with(SP).with(VG);

    const ALIGNMENT_BITS: u32 = 2;
    const RECORD_TOPS_FRAME: bool = false;
    const HAS_COLD_FRAGMENTS: bool = false;
    const STUBS: &'static [Stub] = stubs::STUBS;
    const UCONTEXT_OFFSET: u64 = signal::SIGINFO_SIZE;
    const FAULT_ADDRESS_OFFSET: u64 = signal::FAULT_ADDRESS;
    const PTRACE_ORDER: &'static [Option<Register>] = dumps::ORDER;
    const PERF_ORDER: &'static [Option<Register>] = dumps::PERF_ORDER;

    #[inline]
    fn per_register<T: Copy>(value: T) -> Self::PerRegister<T> {
        [value; ALL.len()]
    }

    #[inline]
    fn from_dwarf(number: u16) -> Option<Register> {
        match number {
            0..=32 => Some(ALL[usize::from(number)]),
            46 => Some(VG),
            72..=79 => Some(ALL[D8.index() + usize::from(number - 72)]),
            _ => None,
        }
    }

    fn pack(layout: &Layout<Self>) -> (Rule, Rule) {
        rule::pack(layout).unwrap_or((Rule::UNPACKED, Rule::UNPACKED))
    }

    #[inline(always)]
    fn link(rule: Rule) -> Link {
        rule::link(rule)
    }

    #[inline(always)]
    fn has_separate_saves(link: Rule) -> bool {
        rule::has_saves(link)
    }

    #[inline(always)]
    fn saves(link: Rule, saves: Rule, mut save: impl FnMut(Register, Save)) -> RegisterMask {
        let fp = rule::link(link).fp;
        save(X29, fp);
        let others =
            if rule::has_saves(link) { rule::saves(link, saves, save) } else { RegisterMask::NONE };
        others.with_if(X29, fp.is_saved)
    }

    fn ucontext_slots(ucontext: u64, read: impl Fn(u64) -> Option<u64>) -> Self::PerRegister<u64> {
        signal::slots(ucontext, read)
    }

    fn derived_from_ucontext(
        ucontext: u64,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<(Register, u64)> {
        Some((VG, signal::vector_length(ucontext, read)? / 8))
    }

    #[inline]
    fn decode(address: u64, read_code: impl Fn(u64) -> Option<u64>) -> Option<Instruction> {
        decode::decode(address, read_code)
    }

    fn call_before(address: u64, code: u64) -> Option<Call> {
        decode::call_before(address, code)
    }

    fn starts_frame(code: u64) -> bool {
        stubs::starts_frame(code as u32)
    }

    fn repair(row: &mut Row<Self>, pc: Pc, read_code: impl Fn(u64) -> Option<u64>) {
        let read = |address: u64| Some(read_code(address)? as u32);
        resolver::repair(row, pc, &read);
        if pc.is_exact {
            late_cfi::catch_up(row, pc.address, &read_code);
            late_cfi::forget_popped_slots(row);
        }
    }
}
