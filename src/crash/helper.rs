//! Pipes a report through another program, which has a sound heap with which to read DWARF.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::descriptors::{self, KeptFile};
use super::error::InstallError;
use crate::signals::{Action, Mask, check};

pub(super) struct Helper {
    /// The environment is copied too, since a crash may have damaged the process's own.
    arguments: Strings,
    environment: Strings,
    pub limit: Duration,
}

/// As `execve` takes them.
struct Strings {
    _owned: Vec<CString>,
    addresses: Vec<usize>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = OsString>) -> Option<Self> {
        let owned: Vec<CString> =
            strings.map(|string| CString::new(string.into_vec()).ok()).collect::<Option<_>>()?;
        let addresses = owned.iter().map(|string| string.as_ptr() as usize).chain([0]).collect();
        Some(Self { _owned: owned, addresses })
    }
}

impl Helper {
    pub fn find(command: &[OsString], limit: Duration) -> Result<Self, InstallError> {
        let name = command.first().cloned().unwrap_or_default();
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let directories: Vec<PathBuf> = match name.as_encoded_bytes().contains(&b'/') {
            true => vec![".".into()],
            false => std::env::split_paths(&search_path).collect(),
        };
        let prepare = || {
            let program = directories
                .iter()
                .map(|directory| directory.join(&name))
                .find(|path| path.is_file())?;
            let program = std::path::absolute::<&Path>(&program).ok()?.into();
            let arguments =
                Strings::new([program].into_iter().chain(command[1..].iter().cloned()))?;
            let variables =
                std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref()));
            Some(Self { arguments, environment: Strings::new(variables)?, limit })
        };
        prepare().ok_or(InstallError::NoSymbolizer(name.clone()))
    }

    /// Writes its answer to `input` into `answer`, and returns the length. Signal-safe.
    pub fn run(&self, mut input: &[u8], answer: &mut [u8]) -> (usize, io::Result<()>) {
        let (start, mut len) = (Instant::now(), 0);
        let mut converse = |file: KeptFile| loop {
            let left = self.limit.checked_sub(start.elapsed()).ok_or(ErrorKind::TimedOut)?;
            let events = libc::POLLIN | if input.is_empty() { 0 } else { libc::POLLOUT };
            // After a dump the program runs again, and may close it.
            let current = || file.descriptor().ok_or(ErrorKind::BrokenPipe);
            descriptors::wait_for(current()?, events, left);
            let socket = current()?;
            if !input.is_empty()
                && let Ok(sent) = descriptors::write(socket, input)
            {
                input = &input[sent..];
                if input.is_empty() {
                    // SAFETY: No memory is involved.
                    check(unsafe { libc::shutdown(socket, libc::SHUT_WR) })?;
                }
            }
            match descriptors::read(socket, &mut answer[len..]) {
                Ok(0) if len == 0 => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(0) => return Ok(()),
                Ok(more) => len += more,
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        };
        let outcome = self.spawn().and_then(|(child, socket)| {
            let outcome = converse(socket);
            // SAFETY: No memory is involved.
            unsafe {
                let wait =
                    |flags: c_int| libc::syscall(libc::SYS_wait4, child, 0usize, flags, 0usize);
                // The program may have reaped it, and its ID would then be free for another.
                if wait(libc::WNOHANG) == 0 {
                    if outcome.is_err() {
                        libc::kill(child, libc::SIGKILL);
                    }
                    wait(0);
                }
            }
            outcome
        });
        (len, outcome)
    }

    /// Unlike `fork`, this runs no handler of the C library's, and copies no memory.
    fn spawn(&self) -> io::Result<(libc::pid_t, KeptFile)> {
        #[repr(align(16))]
        struct Stack([u8; 64 << 10]);
        extern "C" fn execute(argument: *mut c_void) -> c_int {
            // SAFETY: `spawn` passed this, and is suspended until `execve` or `_exit`.
            unsafe {
                let (helper, socket) = *argument.cast::<(&Helper, RawFd)>();
                (0..3).for_each(|stream| _ = libc::dup2(socket, stream));
                let [arguments, environment] = [&helper.arguments, &helper.environment]
                    .map(|strings| strings.addresses.as_ptr().cast::<*const c_char>());
                // No handler of the program's may run here, in its memory.
                for signal in 1..=libc::SIGRTMAX() {
                    Action::default().set(signal);
                }
                Mask(0).set();
                libc::execve(*arguments, arguments, environment);
                libc::_exit(127)
            }
        }
        let (ours, theirs) = UnixStream::pair()?;
        let [ours, theirs] =
            [ours, theirs].map(|end| descriptors::above_standard_streams(OwnedFd::from(end)));
        let (ours, theirs) = (UnixStream::from(ours?), theirs?);
        ours.set_nonblocking(true)?;
        let (mut stack, mut argument) = (Stack([0; 64 << 10]), (self, theirs.as_raw_fd()));
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: The child has that stack to itself, and runs nothing else.
        let child = Mask(u64::MAX).during(|| unsafe {
            check(libc::clone(
                execute,
                stack.0.as_mut_ptr_range().end.cast(),
                flags,
                (&raw mut argument).cast(),
            ))
        })?;
        let ours = KeptFile::new(ours.into());
        ours.mark();
        Ok((child as libc::pid_t, ours))
    }
}
