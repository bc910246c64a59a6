//! The ptrace calls, all of which must come from one thread.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use super::{ProcessError, thread_ids};
use crate::remote::registers::{
    FLOATING_POINT, GENERAL, SIGNATURE_MASKS, STREAMING_SVE, SVE, VectorHeader, words,
};
use crate::remote::{Registers, Thread};
use crate::sys::thread_id;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

pub(super) struct Tracer {
    process: u32,
    threads: BTreeMap<u32, State>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Interrupted,
    /// With the signal that it was about to get, or zero.
    Stopped(c_int),
    Ended,
}

/// # Safety
///
/// Whatever the request asks of `data`.
unsafe fn ptrace(
    request: impl Into<i64>,
    thread: u32,
    address: u32,
    data: usize,
) -> io::Result<()> {
    // SAFETY: The caller vouches for it.
    match unsafe {
        libc::syscall(libc::SYS_ptrace, request.into(), thread as usize, address as usize, data)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Reads or writes as much of a set of registers as both sides have, and returns that part.
fn transfer(
    request: impl Into<i64>,
    thread: u32,
    kind: u32,
    set: &mut [u8],
) -> io::Result<&mut [u8]> {
    let mut vector = libc::iovec { iov_base: set.as_mut_ptr().cast(), iov_len: set.len() };
    // SAFETY: The kernel stays within the vector.
    unsafe { ptrace(request, thread, kind, &raw mut vector as usize) }?;
    Ok(&mut set[..vector.iov_len])
}

impl Registers {
    /// Those of a thread of this machine that the calling thread has stopped with ptrace.
    /// Not signal-safe.
    pub fn of_tracee(thread: u32) -> Result<Self, ProcessError> {
        let machine = if IS_AARCH64 { object::elf::EM_AARCH64 } else { object::elf::EM_X86_64 };
        let mut set = [0; 528];
        let general = transfer(libc::PTRACE_GETREGSET, thread, GENERAL, &mut set)
            .map_err(|_| ProcessError::NotStopped(thread))?;
        let mut registers = Self::new(machine, general).ok_or(ProcessError::Unsupported(thread))?;
        for kind in [FLOATING_POINT, SVE, STREAMING_SVE].into_iter().filter(|_| IS_AARCH64) {
            transfer(libc::PTRACE_GETREGSET, thread, kind, &mut set)
                .into_iter()
                .for_each(|set| registers.add(kind, set));
        }
        Ok(registers)
    }

    /// Gives such a thread those of these registers that are known. Not signal-safe.
    pub fn write_to_tracee(&self, thread: u32) -> Result<(), ProcessError> {
        /// Where x86-64 has these in the general set.
        const SYSTEM_CALL: std::ops::Range<usize> = 120..128;
        const IP: std::ops::Range<usize> = 128..136;
        if matches!(self, Self::Aarch64(_)) != IS_AARCH64 {
            return Err(ProcessError::NotStopped(thread));
        }
        let write = |kind: u32| {
            let mut set = [0; 528];
            let set = transfer(libc::PTRACE_GETREGSET, thread, kind, &mut set)?;
            let old = set.to_vec();
            self.store(kind, set);
            if *set == *old {
                return Ok(());
            } else if kind == FLOATING_POINT
                && let Some(outcome) = write_to_vectors(thread, set)
            {
                return outcome;
            }
            // Or the kernel would move the new ip back, to repeat the call that was interrupted.
            if !IS_AARCH64 && set.get(IP) != old.get(IP) {
                set[SYSTEM_CALL].fill(0xff);
            }
            transfer(libc::PTRACE_SETREGSET, thread, kind, set).map(drop)
        };
        let kinds: &[u32] = if IS_AARCH64 { &[GENERAL, FLOATING_POINT] } else { &[GENERAL] };
        kinds.iter().copied().try_for_each(write).map_err(|_| ProcessError::NotStopped(thread))
    }
}

/// Writing the [`FLOATING_POINT`] set would cut every SVE vector short. So if the thread is using
/// those, this copies d8 to d15 from that `set` into them.
fn write_to_vectors(thread: u32, set: &[u8]) -> Option<io::Result<()>> {
    let (kind, header) = [STREAMING_SVE, SVE].into_iter().find_map(|kind| {
        let header = VectorHeader::read(
            transfer(libc::PTRACE_GETREGSET, thread, kind, &mut [0; VectorHeader::SIZE]).ok()?,
        )?;
        header.is_live.then_some((kind, header))
    })?;
    let mut vectors = vec![0; header.size_of_set.next_multiple_of(16)];
    let vectors = transfer(libc::PTRACE_GETREGSET, thread, kind, &mut vectors).ok()?;
    for number in 8..16 {
        let place =
            vectors.get_mut(VectorHeader::SIZE + number * header.vector_length..)?.get_mut(..8)?;
        place.copy_from_slice(set.get(16 * number..)?.get(..8)?);
    }
    Some(transfer(libc::PTRACE_SETREGSET, thread, kind, vectors).map(drop))
}

/// Never takes the news from the kernel. That would clear the signal at which a thread has stopped,
/// and lose it if we were killed. Nor does it need the news, which the program may have taken.
fn poll(thread: u32) -> State {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: Zeros are a valid `siginfo_t`, and the calls write only to that.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if ptrace(libc::PTRACE_GETSIGINFO, thread, 0, &raw mut info as usize).is_ok() {
            let is_for_signal = info.si_code != libc::PTRACE_EVENT_STOP << 8 | info.si_signo;
            return State::Stopped(if is_for_signal { info.si_signo } else { 0 });
        }
        match (libc::waitid(libc::P_PID, thread, &mut info, options), info.si_code) {
            (0, 0 | libc::CLD_TRAPPED) => State::Interrupted,
            _ => State::Ended,
        }
    }
}

/// A thread that executes a program first waits until the others are gone, and a traced one is gone
/// only once it is reaped. Attaching blocks meanwhile, so another thread than the tracer must call this.
pub(super) fn reap_ended_threads(process: u32) {
    let main = main_thread(process);
    for thread in thread_ids(main).unwrap_or_default() {
        if thread != main && has_ended(thread) {
            // SAFETY: No memory is involved.
            unsafe { libc::waitpid(thread as i32, null_mut(), libc::WNOHANG | libc::__WALL) };
        }
    }
}

pub(super) fn main_thread(thread: u32) -> u32 {
    status_field(thread, "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(thread)
}

fn status_field(thread: u32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().into()))
}

fn has_ended(thread: u32) -> bool {
    status_field(thread, "State:").is_none_or(|state| state.starts_with(['Z', 'X']))
}

fn tracer_of(thread: u32) -> Option<u32> {
    status_field(thread, "TracerPid:")?.parse().ok().filter(|&tracer| tracer != 0)
}

fn still_holds(state: State, thread: u32) -> bool {
    match state {
        State::Stopped(_) => poll(thread) == state,
        State::Interrupted => tracer_of(thread) == Some(thread_id()),
        State::Ended => has_ended(thread),
    }
}

impl Tracer {
    pub fn new(process: u32) -> Self {
        Self { process: main_thread(process), threads: BTreeMap::new() }
    }

    /// Also returns the bits of a signature, where the kernel tells them.
    pub fn stop_all(
        &mut self,
        limit: Duration,
    ) -> Result<(Vec<Thread>, Option<u64>), ProcessError> {
        let start = Instant::now();
        // Only threads that run can start others.
        while self.interrupt_new()? > 0 {
            self.wait(|| limit.checked_sub(start.elapsed()));
            if start.elapsed() > limit {
                break;
            }
        }
        let mut threads = Vec::new();
        for (&id, &state) in &self.threads {
            let (registers, signal) = match (state, Registers::of_tracee(id)) {
                (_, Err(ProcessError::Unsupported(_))) => {
                    return Err(ProcessError::Unsupported(self.process));
                }
                (State::Stopped(signal), Ok(registers)) => {
                    (Some(registers), Some(signal).filter(|&signal| signal != 0))
                }
                (State::Interrupted, _) if !has_ended(id) => (None, None),
                _ => continue,
            };
            threads.push(Thread { id, registers, signal });
        }
        threads.sort_by_key(|thread| thread.id != self.process);
        let first = threads.first().ok_or(ProcessError::NoSuchProcess(self.process))?.id;
        let masks = transfer(libc::PTRACE_GETREGSET, first, SIGNATURE_MASKS, &mut [0; 16])
            .map(|set| words(set).nth(1));
        Ok((threads, masks.ok().flatten()))
    }

    /// Returns how many.
    fn interrupt_new(&mut self) -> Result<usize, ProcessError> {
        let mut count = 0;
        for id in thread_ids(self.process)? {
            let state = match self.threads.get(&id) {
                None => self.interrupt(id)?,
                // A thread that executes a program takes the ID of the main one.
                Some(&known) if id == self.process && !still_holds(known, id) => {
                    self.interrupt(id)?
                }
                Some(_) => continue,
            };
            self.threads.insert(id, state);
            count += 1;
        }
        Ok(count)
    }

    fn interrupt(&self, thread: u32) -> Result<State, ProcessError> {
        // SAFETY: No memory is involved.
        let seize = || unsafe {
            ptrace(libc::PTRACE_SEIZE, thread, 0, 0)
                .map(|()| ptrace(libc::PTRACE_INTERRUPT, thread, 0, 0))
        };
        // The first call may have waited for a main thread that has been replaced since.
        match seize().or_else(|_| seize()) {
            Ok(_) => Ok(State::Interrupted),
            Err(_) if has_ended(thread) => Ok(State::Ended),
            Err(error) => Err(match tracer_of(thread) {
                Some(tracer) if tracer == thread_id() => return Ok(State::Interrupted),
                Some(tracer) => ProcessError::AlreadyTraced(self.process, tracer),
                None => ProcessError::from_io(self.process, &error),
            }),
        }
    }

    /// Until all have stopped, or no time is `left`.
    fn wait(&mut self, left: impl Fn() -> Option<Duration>) {
        for round in 0u32.. {
            for (&id, state) in
                self.threads.iter_mut().filter(|(_, state)| **state == State::Interrupted)
            {
                *state = poll(id);
                if *state == State::Interrupted && round > 20 {
                    // SAFETY: No memory is involved. The first call may have missed a thread that
                    // was just taking the main one's ID.
                    let _ = unsafe { ptrace(libc::PTRACE_INTERRUPT, id, 0, 0) };
                    // A main thread that has ended is not reported while others live.
                    *state = if has_ended(id) { State::Ended } else { *state };
                }
            }
            let is_any_running = self.threads.values().any(|&state| state == State::Interrupted);
            let Some(left) = left().filter(|_| is_any_running) else { return };
            std::thread::sleep(left.min(Duration::from_micros(10) * (round.min(30) + 1).pow(2)));
        }
    }

    /// Returns the registers that it has afterwards.
    pub fn set_registers(
        &mut self,
        thread: u32,
        registers: &Registers,
    ) -> Result<Registers, ProcessError> {
        registers.write_to_tracee(thread).and_then(|()| Registers::of_tracee(thread))
    }

    /// Returns the ID of the calling thread, if some tracee is let go only by its end.
    pub fn let_go(self) -> Option<u32> {
        let detach = |(&id, &state): (&u32, &State)| {
            let state = if state == State::Interrupted { poll(id) } else { state };
            let State::Stopped(signal) = state else { return false };
            // SAFETY: No memory is involved.
            unsafe { ptrace(libc::PTRACE_DETACH, id, 0, signal as usize) }.is_ok()
        };
        let detached = self.threads.iter().map(detach).filter(|&is_done| is_done).count();
        (detached < self.threads.len()).then(thread_id)
    }
}
