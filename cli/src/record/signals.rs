//! The signals that this process gets. Those meant for the program reach it once.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal, Signal::*};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp};

use super::proc;

/// Without a program of our own, these end the recording.
const ENDING: [Signal; 3] = [SIGHUP, SIGINT, SIGTERM];
/// With one, those and these are the program's.
const PASSED_ON: [Signal; 7] = [SIGALRM, SIGCONT, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH];

pub struct Signals {
    pending: SignalFd,
    /// There is one if there is a program.
    witness: Option<Witness>,
    is_asked_to_suspend: bool,
    is_under_nohup: bool,
    mask_before: SigSet,
    /// If it is ignored, the kernel sends none, and keeps no exit status.
    sigchld_before: SigHandler,
}

pub enum Request {
    Quit,
    /// It may have ended.
    LookAtProgram,
}

impl Signals {
    /// This process must have only one thread.
    pub fn catch(has_program: bool) -> nix::Result<Self> {
        let passed_on = PASSED_ON.into_iter().filter(|_| has_program);
        let caught = SigSet::from_iter(ENDING.into_iter().chain(passed_on).chain([SIGCHLD]));
        let mask_before = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: No handler is installed.
        let sigchld_before = unsafe { signal::signal(SIGCHLD, SigHandler::SigDfl) }?;
        let pending =
            SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let witness = has_program.then(|| Witness::start(&pending)).transpose()?;
        Ok(Self {
            pending,
            witness,
            is_asked_to_suspend: false,
            is_under_nohup: proc::is_ignoring(SIGHUP as i32),
            mask_before,
            sigchld_before,
        })
    }

    /// Leaves signals as this process found them.
    pub fn restore(&self) {
        // SAFETY: A process starts with no handler, so none is installed.
        let _ = unsafe { signal::signal(SIGCHLD, self.sigchld_before) };
        let _ = self.mask_before.thread_set_mask();
    }

    /// From now on, a signal ends this process. Those that have come so far do not.
    pub fn stop_catching(&self) {
        while let Ok(Some(_)) = self.pending.read_signal() {}
        let _ = self.mask_before.thread_set_mask();
    }

    /// Waits at most `patience` for a signal, or until one of the `others` can be read.
    pub fn wait(
        &mut self,
        program: u32,
        patience: Duration,
        others: &[BorrowedFd<'_>],
    ) -> Option<Request> {
        let descriptors = [self.pending.as_fd()].into_iter().chain(others.iter().copied());
        let mut polled: Vec<_> = descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        ppoll(&mut polled, Some(patience.into()), None).ok()?;
        polled[0].any().filter(|&has_signal| has_signal)?;
        let details = self.pending.read_signal().ok()??;
        match (Signal::try_from(details.ssi_signo as i32).ok()?, &mut self.witness) {
            (SIGCHLD, _) => {
                (details.ssi_code != libc::CLD_TRAPPED).then_some(Request::LookAtProgram)
            }
            (SIGHUP, None) if self.is_under_nohup => None,
            (_, None) => Some(Request::Quit),
            (signal, Some(witness)) => {
                let program = Pid::from_raw(program as i32);
                // `timeout`, for one, leaves for a group of its own.
                if !witness.has_had(signal) || getpgid(Some(program)) != Ok(getpgrp()) {
                    let _ = signal::kill(program, signal);
                }
                if matches!(signal, SIGTSTP | SIGCONT) {
                    self.is_asked_to_suspend = signal == SIGTSTP;
                }
                None
            }
        }
    }

    /// After Ctrl-Z, this process stops only once the program has: a traced one needs us to get
    /// its signal.
    pub fn follow_suspension(&mut self, has_program_stopped: impl FnOnce() -> bool) {
        if self.is_asked_to_suspend && has_program_stopped() {
            self.is_asked_to_suspend = false;
            let _ = signal::raise(SIGSTOP);
        }
    }
}

/// An idle process in our group, which is the program's too. Nothing in a signal says whether it
/// was sent to the whole group, as Ctrl-C's is. But if so, this process has it pending.
struct Witness(UnixStream);

impl Witness {
    fn start(pending: &SignalFd) -> nix::Result<Self> {
        let (ours, mut its) = UnixStream::pair().map_err(|_| nix::Error::last())?;
        // SAFETY: There is no other thread, so the child may do anything.
        if let ForkResult::Parent { .. } = unsafe { fork() }? {
            return Ok(Self(ours));
        }
        drop(ours);
        // `pkill unwind` is no signal to the group.
        let _ = nix::sys::prctl::set_name(c"signal-witness");
        let (mut had, mut asked) = (0u64, [0]);
        while its.read_exact(&mut asked).is_ok() {
            while let Ok(Some(details)) = pending.read_signal() {
                had |= 1 << details.ssi_signo;
            }
            let _ = its.write_all(&[(had >> asked[0] & 1) as u8]);
            had &= !(1 << asked[0]);
        }
        std::process::exit(0)
    }

    fn has_had(&mut self, signal: Signal) -> bool {
        let mut answer = [0];
        let asked = self.0.write_all(&[signal as u8]).and_then(|()| self.0.read_exact(&mut answer));
        asked.is_ok() && answer == [1]
    }
}

/// Ends this process as if by `signal`, which may be one that nix has no name for.
pub fn die_of(signal: i32) -> ! {
    // SAFETY: No handler is installed, and no memory is involved.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    let mut others = SigSet::all();
    Signal::try_from(signal).into_iter().for_each(|signal| others.remove(signal));
    let _ = others.thread_set_mask();
    // The first process of a container cannot kill itself.
    std::process::exit(128 + signal)
}
