//! All that the rest of the crate may know of an architecture.
//!
//! Both architectures compile on every host. Only `machine.rs`, the assembly, is behind `cfg`.

pub mod aarch64;
mod context;
mod instruction;
mod register_list;
mod row;
mod rule;
pub mod x86_64;

use std::fmt::Debug;
use std::ops::IndexMut;

pub use context::Context;
pub(crate) use context::STOPPED;
pub use instruction::{Call, Effect, Flow, Instruction, Transfer};
pub use row::{CfaRule, RegisterRule, Row, Span};
use rule::Field;
pub use rule::Rule;

use crate::pc::Pc;
use crate::registers::{Register, RegisterMask};

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::machine;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::machine;

/// The [`Architecture`] that this is compiled for.
#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;
/// The [`Architecture`] that this is compiled for.
#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;

/// Captures the caller's instruction pointer, stack pointer and callee-saved registers.
///
/// Walk from the result before the calling function returns. Signal-safe, and makes no system call.
#[inline(always)]
#[must_use]
pub fn getcontext() -> Context {
    machine::capture()
}

/// [`X86_64`](x86_64::X86_64) or [`Aarch64`](aarch64::Aarch64), for code that is generic over a
/// cursor's architecture. Its functions are signal-safe. What it inherits is not part of the API.
pub trait Architecture: Arch {
    /// Every register that a cursor tracks.
    fn registers() -> &'static [Register] {
        Self::REGISTERS
    }

    /// Those that a function keeps for its caller.
    fn callee_saved() -> impl Iterator<Item = Register> {
        Self::CALLEE_SAVED.iter::<Self>()
    }
}

impl Architecture for x86_64::X86_64 {}
impl Architecture for aarch64::Aarch64 {}

/// An architecture with its Linux ABI.
#[doc(hidden)]
pub trait Arch: Copy + Debug + 'static {
    /// One `T` for each of [`Self::REGISTERS`].
    type PerRegister<T: Copy>: Copy + AsRef<[T]> + IndexMut<usize, Output = T>;

    /// The registers that a cursor tracks, in the order of [`Register::index`].
    const REGISTERS: &'static [Register];
    /// The instruction pointer.
    const IP: Register;
    /// The stack pointer.
    const SP: Register;
    /// The frame pointer.
    const FP: Register;
    /// The register in which a call leaves its return address. With `None`, a call pushes it.
    const LINK: Option<Register>;
    /// The registers that a function must give back to its caller.
    const CALLEE_SAVED: RegisterMask;
    /// The registers that still mean something to a caller after a call.
    const PRESERVED: RegisterMask;

    /// Instructions start at multiples of two to this power.
    const ALIGNMENT_BITS: u32;
    /// Whether a frame record always lies directly under the caller's stack pointer.
    const RECORD_TOPS_FRAME: bool;
    /// Whether gcc moves a function's unlikely blocks away from the rest.
    const HAS_COLD_FRAGMENTS: bool;
    /// Code that is recognised by its instructions. The first match counts.
    const STUBS: &'static [Stub];
    /// From the stack pointer at the signal trampoline to the kernel's `ucontext_t`.
    const UCONTEXT_OFFSET: u64;
    /// From a `ucontext_t` to the address of the fault that raised the signal.
    const FAULT_ADDRESS_OFFSET: u64;

    /// The words of `NT_PRSTATUS`, as from ptrace and in a core file.
    const PTRACE_ORDER: &'static [Option<Register>];
    /// The bits of a perf event's `sample_regs_user`.
    const PERF_ORDER: &'static [Option<Register>];

    /// A `PerRegister` filled with `value`.
    fn per_register<T: Copy>(value: T) -> Self::PerRegister<T>;

    /// The tracked register with this DWARF number.
    fn from_dwarf(number: u16) -> Option<Register>;

    /// Packs a layout into two rules: the one for [`Self::link`] and the one for [`Self::saves`].
    /// Either is [`Rule::UNPACKED`] if its part does not fit.
    fn pack(layout: &Layout<Self>) -> (Rule, Rule);

    /// The way to the caller.
    fn link(rule: Rule) -> Link;

    /// Whether the other saved registers are in a second rule, or in `link` itself.
    fn has_separate_saves(link: Rule) -> bool;

    /// Calls `save` with callee-saved registers and where they are, and returns those that are saved.
    fn saves(link: Rule, saves: Rule, save: impl FnMut(Register, Save)) -> RegisterMask;

    /// Where the `ucontext_t` at `ucontext` holds each register, or zero.
    fn ucontext_slots(ucontext: u64, read: impl Fn(u64) -> Option<u64>) -> Self::PerRegister<u64>;

    /// A register that it has no slot for, and the value that follows from it.
    fn derived_from_ucontext(
        _ucontext: u64,
        _read: impl Fn(u64) -> Option<u64>,
    ) -> Option<(Register, u64)> {
        None
    }

    /// The instruction at `address`. `read_code` gives the eight bytes at an address.
    fn decode(address: u64, read_code: impl Fn(u64) -> Option<u64>) -> Option<Instruction>;

    /// Calls `found` with the address and target of all that may be a jump to a cold fragment, and
    /// begins in the first half of `bytes`.
    fn long_jumps(_address: u64, _bytes: u128, _found: impl FnMut(u64, u64)) {}

    /// The call that ends at `address`, given the eight bytes before it.
    fn call_before(address: u64, code: u64) -> Option<Call>;

    /// Whether these eight bytes begin by pointing the frame pointer at a new frame record.
    fn starts_frame(code: u64) -> bool;

    /// Corrects the row for `pc` where a compiler or C library is known to get it wrong.
    /// `read_code` gives the eight bytes at an address.
    fn repair(row: &mut Row<Self>, pc: Pc, read_code: impl Fn(u64) -> Option<u64>);
}

/// A frame of the plain kind that compilers make: the CFA is a fixed distance above the stack or
/// frame pointer, and each saved register a fixed depth below the CFA.
#[derive(Clone, Copy)]
pub struct Layout<A: Arch> {
    /// Whether the CFA is measured from the frame pointer, not the stack pointer.
    pub from_fp: bool,
    /// From that register to the CFA.
    pub size: u64,
    /// Zero for a register that is not saved. The return address counts as [`Arch::IP`].
    pub depths: A::PerRegister<u64>,
}

/// The part of a `Layout` that leads to the caller:
///
/// ```text
/// cfa = from_fp ? fp + above_fp : sp + above_sp
/// (ip, sp, fp) = (*(cfa - ip.depth), cfa, *(cfa - fp.depth))
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// As in `Layout`.
    pub from_fp: bool,
    /// From the stack pointer to the CFA, unless `from_fp`.
    pub above_sp: u64,
    /// From the frame pointer to the CFA, if `from_fp`. One field for both would put a choice on the
    /// path from each frame to the next.
    pub above_fp: u64,
    /// Not saved while the return address is still in the link register.
    pub ip: Save,
    /// Not saved if the frame leaves the frame pointer alone.
    pub fp: Save,
    /// Whether it is `from_fp`, and that points at the saved frame pointer and return address.
    pub has_record: bool,
}

/// Where a frame has saved a register. Unlike an `Option`, it is unpacked and used without a branch.
#[derive(Clone, Copy, Debug)]
pub struct Save {
    /// Without this, `depth` means nothing.
    pub is_saved: bool,
    /// Below the CFA.
    pub depth: u64,
}

impl Save {
    /// The slot, if the register is saved.
    #[inline(always)]
    pub fn slot(self, cfa: u64) -> Option<u64> {
        self.is_saved.then_some(cfa.wrapping_sub(self.depth))
    }

    /// The slot, or `callees_slot` if the register is not saved. No processor can predict which.
    #[inline(always)]
    pub fn slot_or(self, cfa: u64, callees_slot: u64) -> u64 {
        std::hint::select_unpredictable(self.is_saved, cfa.wrapping_sub(self.depth), callees_slot)
    }
}

/// A short, fixed run of instructions whose CFI is missing or cannot be relied on.
pub struct Stub {
    /// What the code is.
    pub role: Role,
    /// Its instructions, in order.
    pub code: &'static [Pattern],
}

impl Stub {
    /// Whether it begins at `address`. `read` gives the eight bytes at an address, little-endian.
    #[inline(always)]
    pub(crate) fn is_at(&self, mut address: u64, read: impl Fn(u64) -> Option<u64>) -> bool {
        self.code.iter().all(|instruction| {
            let code = read(address);
            address = address.wrapping_add(instruction.len.into());
            code.is_some_and(|code| instruction.matches(code))
        })
    }
}

/// What a [`Stub`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The trampoline to which a signal handler returns.
    SignalReturn,
    /// The code to which a `makecontext` fiber returns. Nothing called it.
    FiberExit,
    /// The code that ends a thread or a fiber, from the instruction before its return address on.
    StackEnd,
    /// The last instructions with which libgcc enters a landing pad.
    HandOver,
    /// Code from the linker or the C runtime, which touches no preserved register.
    Linkage,
    /// What looks like a function's first or last instructions.
    FunctionEdge,
}

/// One instruction of a [`Stub`]: it matches if its bytes, little-endian, equal `bits` under `mask`.
pub struct Pattern {
    /// The fixed bits.
    pub bits: u64,
    /// Which bits are fixed.
    pub mask: u64,
    /// In bytes.
    pub len: u8,
    /// The bytes that the stub has taken from the stack before this instruction runs.
    pub pushed: u8,
}

impl Pattern {
    #[inline]
    pub(crate) fn matches(&self, code: u64) -> bool {
        code & self.mask == self.bits
    }
}
