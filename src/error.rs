//! Why a walk ended early, or a question has no answer.

use std::fmt;

use crate::registers::Register;

/// Why a walk ended early, or a question about a frame has no answer.
///
/// Signal-safe: it holds no allocation, and displaying it makes none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The memory at this address is not mapped or not readable.
    UnreadableMemory(u64),
    /// The copy of the stack ends before this address.
    EndOfCopy(u64),
    /// No CFI covers the code at this address, and nothing else leads to its caller.
    NoUnwindInfo(u64),
    /// The CFI for the code at this address is damaged, or uses what this crate does not know.
    BadUnwindInfo(u64),
    /// The return address is zero. Some fiber libraries end a stack so, but an overwritten stack
    /// looks the same.
    NullReturnAddress,
    /// The frames go round in a circle, or keep moving without using up any stack.
    NoProgress,
    /// The thread is jumping to an outer frame, by `longjmp` or to catch an exception. The registers
    /// that led to this frame's caller are being replaced.
    JumpInProgress,
    /// This register's value cannot be known in this frame.
    UnknownRegister(Register),
    /// This register belongs to another architecture than the cursor's.
    ForeignRegister(Register),
    /// This register has no slot in memory through which it could be changed.
    NotWritable(Register),
    /// No loaded ELF file holds this address.
    NoModule(u64),
    /// No symbol covers this address.
    NoName(u64),
    /// The buffer is too small: the answer needs this many bytes.
    BufferTooSmall(usize),
    /// A system call failed with this `errno`.
    System(i32),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UnreadableMemory(address) => write!(f, "memory at {address:#x} is not readable"),
            Self::EndOfCopy(address) => write!(f, "the copy of the stack ends before {address:#x}"),
            Self::NoUnwindInfo(address) => write!(f, "no unwind information for {address:#x}"),
            Self::BadUnwindInfo(address) => {
                write!(f, "damaged or unsupported unwind information for {address:#x}")
            }
            Self::NullReturnAddress => f.write_str("the return address is zero"),
            Self::NoProgress => f.write_str("the frames repeat without end"),
            Self::JumpInProgress => f.write_str("the thread is jumping to an outer frame"),
            Self::UnknownRegister(register) => write!(f, "{register} is not known in this frame"),
            Self::ForeignRegister(register) => {
                write!(f, "{register} is a register of another architecture")
            }
            Self::NotWritable(register) => write!(f, "{register} has no slot to be written to"),
            Self::NoModule(address) => write!(f, "no module holds {address:#x}"),
            Self::NoName(address) => write!(f, "no symbol covers {address:#x}"),
            Self::BufferTooSmall(needed) => write!(f, "the buffer needs {needed} bytes"),
            Self::System(errno) => write!(f, "a system call failed with errno {errno}"),
        }
    }
}

impl std::error::Error for Error {}
