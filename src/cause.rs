//! A signal in words.

use std::ffi::c_int;
use std::fmt;

use crate::arch::{Arch, Context};

/// Each with the meanings of its codes, from 1. Only those that an instruction raises have any.
/// Both architectures number them alike.
#[rustfmt::skip]
const SIGNALS: &[(c_int, &str, &[&str])] = &[
    (libc::SIGSEGV, "SIGSEGV", &[
        "address not mapped", "access not permitted", "address out of bounds",
        "access denied by a protection key", "", "", "", "",
        "memory tag mismatch", "control protection fault",
    ]),
    (libc::SIGBUS, "SIGBUS", &[
        "misaligned address", "no memory behind the address, as past the end of a mapped file",
        "error of the mapped object", "hardware memory error", "hardware memory error, found late",
    ]),
    (libc::SIGILL, "SIGILL", &[
        "illegal instruction", "illegal instruction or operand", "illegal addressing mode",
        "illegal trap", "privileged instruction", "privileged register", "coprocessor error",
        "internal stack error",
    ]),
    (libc::SIGFPE, "SIGFPE", &[
        "integer division by zero, or its overflow", "integer overflow",
        "floating-point division by zero", "floating-point overflow", "floating-point underflow",
        "inexact floating-point result", "invalid floating-point operation", "subscript out of range",
    ]),
    (libc::SIGTRAP, "SIGTRAP", &["breakpoint", "single step", "branch taken", "hardware breakpoint"]),
    (libc::SIGSYS, "SIGSYS", &["system call forbidden by seccomp"]),
    (libc::SIGABRT, "SIGABRT", &[]), (libc::SIGTERM, "SIGTERM", &[]), (libc::SIGQUIT, "SIGQUIT", &[]),
    (libc::SIGINT, "SIGINT", &[]), (libc::SIGHUP, "SIGHUP", &[]), (libc::SIGALRM, "SIGALRM", &[]),
    (libc::SIGPIPE, "SIGPIPE", &[]), (libc::SIGXCPU, "SIGXCPU", &[]), (libc::SIGXFSZ, "SIGXFSZ", &[]),
    (libc::SIGUSR1, "SIGUSR1", &[]), (libc::SIGUSR2, "SIGUSR2", &[]),
];

/// It has no address.
const LATE_TAG_FAULT: c_int = 8;
const OVERFLOW: &str = "stack overflow";

pub(crate) struct Cause {
    signal: c_int,
    code: c_int,
    /// Each means something only with some codes.
    address: u64,
    sender: u32,
    /// The process that got the signal, if that is known.
    receiver: Option<u32>,
    ip: u64,
    sp: u64,
    is_sp_readable: bool,
}

impl Cause {
    #[cfg(feature = "crash")]
    #[allow(unsafe_code)]
    pub fn new(info: &libc::siginfo_t, interrupted: &Context) -> Self {
        // SAFETY: These only read integers from the union.
        let (address, sender) = unsafe { (info.si_addr() as u64, info.si_pid() as u32) };
        let (ip, sp) = ip_and_sp(interrupted);
        Self {
            signal: info.si_signo,
            code: info.si_code,
            address,
            sender,
            receiver: Some(std::process::id()),
            ip,
            sp,
            is_sp_readable: crate::sys::is_readable_with_some_tag(sp),
        }
    }

    /// From the bytes of a `siginfo_t`, which both architectures lay out alike. `None` if they are
    /// too few, or are about another signal than `signal`.
    #[cfg(feature = "remote")]
    pub fn from_core<A: Arch>(
        signal: c_int,
        info: &[u8],
        interrupted: &Context<A>,
        receiver: Option<u32>,
        is_readable: impl FnOnce(u64) -> bool,
    ) -> Option<Self> {
        const SIGNAL: usize = 0;
        const CODE: usize = 8;
        /// It begins with the address or the sender.
        const UNION: usize = 16;
        let integer = |at: usize| Some(c_int::from_le_bytes(*info.get(at..)?.first_chunk()?));
        let (ip, sp) = ip_and_sp(interrupted);
        Some(Self {
            signal: integer(SIGNAL).filter(|&found| found == signal)?,
            code: integer(CODE)?,
            address: u64::from_le_bytes(*info.get(UNION..)?.first_chunk()?),
            sender: integer(UNION)? as u32,
            receiver,
            ip,
            sp,
            is_sp_readable: is_readable(sp),
        })
    }

    #[cfg(feature = "crash")]
    pub fn is_overflow(&self) -> bool {
        self.signal == libc::SIGSEGV
            && (1..libc::SI_KERNEL).contains(&self.code)
            && self.diagnosis() == Some(OVERFLOW)
    }

    /// The bug that usually lies behind such a bad address.
    fn diagnosis(&self) -> Option<&'static str> {
        const NULL_PAGE: u64 = 4096;
        /// Pushes, calls and the probes of large frames reach no further under sp.
        const REACH: u64 = 128 << 10;
        let Self { address, ip, sp, .. } = *self;
        let has_run_out = match address.checked_sub(sp) {
            None => sp - address < REACH,
            Some(above) => above < 1 << 30 && !self.is_sp_readable,
        };
        match address {
            ..NULL_PAGE if address == ip => Some("call through a null pointer"),
            _ if address == ip => Some("call or return to an address that holds no code"),
            ..NULL_PAGE => Some("use of a null pointer"),
            _ => has_run_out.then_some(OVERFLOW),
        }
    }
}

fn ip_and_sp<A: Arch>(context: &Context<A>) -> (u64, u64) {
    (context.pc().address, context.sp())
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = SIGNALS.iter().find(|&&(signal, ..)| signal == self.signal);
        match known {
            Some((_, name, _)) => f.write_str(name)?,
            None => write!(f, "Signal {}", self.signal)?,
        }
        let meanings = known.map_or(&[][..], |&(.., meanings)| meanings);
        match (self.code, self.signal) {
            (libc::SI_TKILL, libc::SIGABRT) if Some(self.sender) == self.receiver => {
                f.write_str(": the program aborted")
            }
            (libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE, _) => {
                write!(f, ": sent by process {}", self.sender)
            }
            (libc::SI_KERNEL, libc::SIGTRAP) => f.write_str(": breakpoint"),
            (libc::SI_KERNEL, libc::SIGSEGV | libc::SIGBUS) => f.write_str(
                ": protection fault, as from a non-canonical address, which is not reported",
            ),
            (LATE_TAG_FAULT, libc::SIGSEGV) => {
                f.write_str(": memory tag mismatch, found some time after the access")
            }
            (code @ 1.., signal) if !meanings.is_empty() => {
                write!(f, " at {:#018x}", self.address)?;
                let meaning = meanings.get(code as usize - 1);
                match meaning.filter(|meaning| !meaning.is_empty()) {
                    Some(meaning) => write!(f, ": {meaning}")?,
                    None => write!(f, ": code {code}")?,
                }
                let diagnosis =
                    self.diagnosis().filter(|_| matches!(signal, libc::SIGSEGV | libc::SIGBUS));
                diagnosis.map_or(Ok(()), |diagnosis| write!(f, " ({diagnosis})"))
            }
            _ => f.write_str(": sent by the kernel"),
        }
    }
}
