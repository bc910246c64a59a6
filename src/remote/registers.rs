//! A thread's registers, from the forms in which the kernel hands them out.

use crate::aarch64::{self, Aarch64};
use crate::arch::{Arch, Architecture};
use crate::x86_64::X86_64;
use crate::{Context, Register};

/// A thread of another process. Not signal-safe.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Thread {
    /// As from `gettid`.
    pub id: u32,
    /// `None` if it could not be stopped in time.
    pub registers: Option<Registers>,
    /// The signal that it was about to get, as the one that crashed it.
    pub signal: Option<i32>,
}

/// Registers of an architecture that is known only at run time. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a context is plain data")]
#[non_exhaustive]
pub enum Registers {
    /// Those of x86-64.
    X86_64(Context<X86_64>),
    /// Those of aarch64.
    Aarch64(Context<Aarch64>),
}

/// The sets of registers, as ptrace and a core's notes number them.
pub(super) const GENERAL: u32 = 1;
pub(super) const FLOATING_POINT: u32 = 2;
pub(super) const SVE: u32 = 0x405;
pub(super) const SIGNATURE_MASKS: u32 = 0x406;
pub(super) const STREAMING_SVE: u32 = 0x40b;

/// The header of [`SVE`] and of [`STREAMING_SVE`].
pub(super) struct VectorHeader {
    pub size_of_set: usize,
    pub vector_length: usize,
    /// Whether the thread is using these vectors, which then follow the header.
    pub is_live: bool,
}

impl VectorHeader {
    pub const SIZE: usize = 16;

    pub fn read(set: &[u8]) -> Option<Self> {
        let (sizes, lengths) = (words(set).next()?, words(set).nth(1)?);
        let (size_of_set, vector_length) = (sizes as u32 as usize, (lengths as u16).into());
        Some(Self { size_of_set, vector_length, is_live: lengths >> 32 & 1 != 0 })
    }
}

fn listed<A: Arch>(values: impl Iterator<Item = (Option<Register>, u64)>) -> Option<Context<A>> {
    let mut context =
        Context { known: crate::registers::RegisterMask::NONE, ..Context::at_instruction(0, 0) };
    values
        .filter_map(|(register, value)| Some((register?, value)))
        .for_each(|(register, value)| _ = context.set_reg(register, value));
    (context.get_reg(A::IP).is_ok() && context.get_reg(A::SP).is_ok()).then_some(context)
}

pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

impl<A: Architecture> Context<A> {
    /// From a perf event's `PERF_SAMPLE_REGS_USER`: one value for each bit of `sample_regs_user`.
    /// `None` without the instruction and stack pointers. Signal-safe.
    ///
    /// On aarch64, perf gives the VG of ordinary code even for a sample in SME's streaming mode.
    pub fn from_perf_registers(mask: u64, values: &[u64]) -> Option<Self> {
        let sampled = (0..).zip(A::PERF_ORDER).filter(|(bit, _)| mask >> bit & 1 != 0);
        listed(sampled.map(|(_, &register)| register).zip(values.iter().copied()))
    }
}

impl Registers {
    /// The context, if it is of the architecture that this is compiled for.
    pub fn native(self) -> Option<Context> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::X86_64(context) => Some(context),
            #[cfg(target_arch = "aarch64")]
            Self::Aarch64(context) => Some(context),
            _ => None,
        }
    }

    /// From the [`GENERAL`] set. `None` if that is too short, as a 32-bit process's is.
    pub(super) fn new(machine: object::elf::Machine, set: &[u8]) -> Option<Self> {
        fn general<A: Arch>(set: &[u8]) -> Option<Context<A>> {
            listed(
                A::PTRACE_ORDER.iter().copied().zip(words(set.get(..8 * A::PTRACE_ORDER.len())?)),
            )
        }
        match machine {
            object::elf::EM_X86_64 => general(set).map(Self::X86_64),
            _ => general(set).map(Self::Aarch64),
        }
    }

    /// Takes what a cursor tracks from another set.
    pub(super) fn add(&mut self, kind: u32, set: &[u8]) {
        let Self::Aarch64(context) = self else { return };
        let mut set_reg =
            |(&register, value): (&Register, u64)| _ = context.set_reg(register, value);
        match kind {
            FLOATING_POINT => aarch64::ALL[aarch64::D8.index()..]
                .iter()
                .zip(words(set).step_by(2).skip(8))
                .for_each(set_reg),
            // The streaming set comes later, and counts only in streaming mode.
            SVE | STREAMING_SVE => {
                if let Some(header) =
                    VectorHeader::read(set).filter(|header| kind == SVE || header.is_live)
                {
                    set_reg((&aarch64::VG, header.vector_length as u64 / 8));
                }
            }
            _ => {}
        }
    }

    /// The reverse of [`Self::new`] and [`Self::add`]. Unknown registers stay as they are in `set`.
    pub(super) fn store(&self, kind: u32, set: &mut [u8]) {
        let (order, value): (_, &dyn Fn(Register) -> Option<u64>) = match self {
            Self::X86_64(context) => {
                (X86_64::PTRACE_ORDER, &|register| context.get_reg(register).ok())
            }
            Self::Aarch64(context) => {
                (Aarch64::PTRACE_ORDER, &|register| context.get_reg(register).ok())
            }
        };
        let d_registers =
            aarch64::ALL[aarch64::D8.index()..].iter().flat_map(|&register| [Some(register), None]);
        let order: Vec<Option<Register>> = match kind {
            GENERAL => order.into(),
            _ => [None; 16].into_iter().chain(d_registers).collect(),
        };
        for (register, place) in order.into_iter().zip(set.as_chunks_mut().0) {
            *place = register.and_then(value).map_or(*place, u64::to_le_bytes);
        }
    }
}
