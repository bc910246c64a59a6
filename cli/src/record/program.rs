//! The program that is run, from before its start to its exit status.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{ForkResult, fork};

use super::proc;
use super::signals::{self, Signals};
use crate::failure::{self, path_text};

/// A child that waits for a word before it executes the program. If none comes, it ends.
pub struct Program {
    id: u32,
    name: OsString,
    gate: PipeWriter,
    /// Where the child writes the `errno` of an `exec` that has failed.
    failure: PipeReader,
}

impl Program {
    /// This process must have only one thread. `command` is not empty.
    pub fn prepare(command: &[OsString], signals: &Signals) -> nix::Result<Self> {
        let pipe = || io::pipe().map_err(|_| nix::Error::last());
        let ((mut wait, gate), (failure, mut tell)) = (pipe()?, pipe()?);
        // SAFETY: There is no other thread, so the child may do anything.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { id: child.as_raw() as u32, name: command[0].clone(), gate, failure });
        }
        drop(gate);
        if wait.read_exact(&mut [0]).is_ok() {
            signals.restore();
            let error = Command::new(&command[0]).args(&command[1..]).exec();
            let _ = tell.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        }
        std::process::exit(1)
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// It does not wait: a traced child gets nowhere unless its tracer sees to it.
    pub fn start(&mut self) {
        // A child that has been killed has a status like any other.
        let _ = self.gate.write_all(&[0]);
    }

    /// If the program could not be run, says so and ends this process as a shell would.
    pub fn exit_if_it_never_ran(&mut self) {
        let mut errno = [0; 4];
        if self.failure.read_exact(&mut errno).is_ok() {
            let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            failure::report(format_args!(
                "cannot run {}: {cause}",
                path_text(Path::new(&self.name))
            ));
            std::process::exit(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    }

    /// Waits for the program's end, and ends this process in the same way. A success is not passed
    /// on if recording `has_failed`.
    pub fn exit_likewise(self, signals: &mut Signals, has_failed: bool) -> ! {
        while !proc::has_ended(self.id) {
            signals.wait(self.id, Duration::from_millis(200), &[]);
            signals.follow_suspension(|| proc::is_suspended(self.id));
        }
        let mut status = 0;
        // SAFETY: It writes only to `status`.
        unsafe { libc::waitpid(self.id as i32, &mut status, 0) };
        if libc::WIFSIGNALED(status) {
            // A core of this process would take the place of the program's.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = nix::sys::prctl::set_dumpable(false);
            signals::die_of(libc::WTERMSIG(status));
        }
        std::process::exit(libc::WEXITSTATUS(status).max(has_failed.into()))
    }
}
