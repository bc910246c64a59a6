//! A signal in words.

use std::ffi::c_int;
use std::fmt;

use crate::signals::FAULTS;
use crate::sys::is_readable;
use crate::{Context, native};

/// Each with the meanings of its codes, from 1.
#[rustfmt::skip]
const SIGNALS: &[(c_int, &str, &[&str])] = &[
    (libc::SIGSEGV, "SIGSEGV", &[
        "address not mapped", "access not permitted", "address out of bounds",
        "access denied by a protection key", "", "", "", "memory tag mismatch, found late",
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

const OVERFLOW: &str = "stack overflow";

pub(crate) struct Cause {
    signal: c_int,
    code: c_int,
    /// Each means something only with some codes.
    address: u64,
    sender: u32,
    ip: u64,
    sp: u64,
}

impl Cause {
    #[allow(unsafe_code)]
    pub fn new(info: &libc::siginfo_t, interrupted: &Context) -> Self {
        // SAFETY: These only read integers from the union.
        let (address, sender) = unsafe { (info.si_addr() as u64, info.si_pid() as u32) };
        let [ip, sp] =
            [native::IP, native::SP].map(|register| interrupted.get_reg(register).unwrap_or(0));
        Self { signal: info.si_signo, code: info.si_code, address, sender, ip, sp }
    }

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
            Some(above) => above < 1 << 30 && !is_readable(sp),
        };
        match address {
            ..NULL_PAGE if address == ip => Some("call through a null pointer"),
            _ if address == ip => Some("call or return to an address that holds no code"),
            ..NULL_PAGE => Some("use of a null pointer"),
            _ => has_run_out.then_some(OVERFLOW),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = SIGNALS.iter().find(|&&(signal, ..)| signal == self.signal);
        match known {
            Some((_, name, _)) => f.write_str(name)?,
            None => write!(f, "Signal {}", self.signal)?,
        }
        match (self.code, self.signal) {
            (libc::SI_TKILL, libc::SIGABRT) if self.sender == std::process::id() => {
                f.write_str(": the program aborted")
            }
            (libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE, _) => {
                write!(f, ": sent by process {}", self.sender)
            }
            (libc::SI_KERNEL, libc::SIGTRAP) => f.write_str(": breakpoint"),
            (libc::SI_KERNEL, libc::SIGSEGV | libc::SIGBUS) => f.write_str(
                ": protection fault, as from a non-canonical address, which is not reported",
            ),
            (code @ 1.., signal) if FAULTS.contains(&signal) => {
                write!(f, " at {:#018x}", self.address)?;
                let meaning = known.and_then(|(.., meanings)| meanings.get(code as usize - 1));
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
