//! The registers of x86-64, under the System V ABI.

mod decode;
mod dumps;
mod encoding;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
pub(crate) mod machine;
mod registers;
mod rule;
mod signal;
mod stubs;

pub use registers::*;

use super::{Arch, Call, Instruction, Layout, Link, Row, Rule, Save, Stub};
use crate::pc::Pc;
use crate::registers::{Register, RegisterMask};

/// Names x86-64 as a cursor's architecture. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct X86_64;

impl Arch for X86_64 {
    type PerRegister<T: Copy> = [T; ALL.len()];

    const REGISTERS: &'static [Register] = ALL;
    const IP: Register = RIP;
    const SP: Register = RSP;
    const FP: Register = RBP;
    const LINK: Option<Register> = None;
    const CALLEE_SAVED: RegisterMask = RegisterMask::of(CALLEE_SAVED);
    const PRESERVED: RegisterMask = Self::CALLEE_SAVED.with(RIP).with(RSP);

    const ALIGNMENT_BITS: u32 = 0;
    const RECORD_TOPS_FRAME: bool = true;
    const HAS_COLD_FRAGMENTS: bool = true;
    const STUBS: &'static [Stub] = stubs::STUBS;
    const UCONTEXT_OFFSET: u64 = 0;
    const FAULT_ADDRESS_OFFSET: u64 = signal::FAULT_ADDRESS;
    const PTRACE_ORDER: &'static [Option<Register>] = dumps::PTRACE_ORDER;
    const PERF_ORDER: &'static [Option<Register>] = dumps::PERF_ORDER;

    #[inline]
    fn per_register<T: Copy>(value: T) -> Self::PerRegister<T> {
        [value; ALL.len()]
    }

    #[inline]
    fn from_dwarf(number: u16) -> Option<Register> {
        ALL.get(usize::from(number)).copied()
    }

    fn pack(layout: &Layout<Self>) -> (Rule, Rule) {
        let rule = rule::pack(layout).unwrap_or(Rule::UNPACKED);
        (rule, rule)
    }

    #[inline(always)]
    fn link(rule: Rule) -> Link {
        rule::link(rule)
    }

    #[inline(always)]
    fn has_separate_saves(_: Rule) -> bool {
        false
    }

    #[inline(always)]
    fn saves(link: Rule, _: Rule, save: impl FnMut(Register, Save)) -> RegisterMask {
        rule::saves(link, save)
    }

    #[inline]
    fn ucontext_slots(ucontext: u64, _: impl Fn(u64) -> Option<u64>) -> Self::PerRegister<u64> {
        signal::slots(ucontext)
    }

    #[inline]
    fn decode(address: u64, read_code: impl Fn(u64) -> Option<u64>) -> Option<Instruction> {
        decode::decode(address, read_code)
    }

    #[inline(always)]
    fn long_jumps(address: u64, bytes: u128, found: impl FnMut(u64, u64)) {
        decode::long_jumps(address, bytes, found);
    }

    fn call_before(address: u64, code: u64) -> Option<Call> {
        decode::call_before(address, code)
    }

    fn starts_frame(code: u64) -> bool {
        stubs::starts_frame(code)
    }

    #[inline]
    fn repair(_: &mut Row<Self>, _: Pc, _: impl Fn(u64) -> Option<u64>) {}
}
