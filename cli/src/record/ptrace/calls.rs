//! The system calls of a tracer, all of which must come from one thread. They are libc's, since nix
//! has no name for a real-time signal.

use std::io;

/// What has become of a tracee.
pub enum News {
    Stopped(Stop),
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// It was about to get this signal.
    Signal(i32),
    /// By job control, as after Ctrl-Z.
    Suspended,
    Executed,
    /// We asked it to, or it is new, or it has started another.
    Other,
}

fn request(request: impl Into<i64>, thread: u32, data: i32) -> io::Result<()> {
    // SAFETY: None of the requests that this file makes with it involves memory.
    match unsafe {
        libc::syscall(libc::SYS_ptrace, request.into(), thread as usize, 0usize, data as usize)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The thread goes on. Those that it starts are traced too.
pub fn seize(thread: u32) -> io::Result<()> {
    let starts = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    request(libc::PTRACE_SEIZE, thread, starts | libc::PTRACE_O_TRACEEXEC)
}

/// Its next stop, for whatever cause, is the answer.
pub fn interrupt(thread: u32) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, thread, 0)
}

/// Lets it do what it would have done without us.
pub fn resume(thread: u32, stop: Stop) {
    // One that has been killed meanwhile has news of that.
    let _ = match stop {
        Stop::Signal(signal) => request(libc::PTRACE_CONT, thread, signal),
        Stop::Suspended => request(libc::PTRACE_LISTEN, thread, 0),
        Stop::Executed | Stop::Other => request(libc::PTRACE_CONT, thread, 0),
    };
}

/// It stays news until the thread is resumed, or it is taken. Taking it would clear the
/// signal at which a thread has stopped, and lose that if we were killed.
pub fn peek() -> Option<(u32, News)> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: Zeros are a valid `siginfo_t`, the call writes only to that, and it is one of SIGCHLD.
    let (thread, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, options);
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    let stop = match (status >> 8, status & 0xff) {
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Suspended,
        _ => Stop::Other,
    };
    let news = if code == libc::CLD_TRAPPED { News::Stopped(stop) } else { News::Ended };
    (thread != 0).then_some((thread, news))
}

/// Takes the news. Until then, a thread that has ended does not go on to its parent, and one whose ID
/// has changed in `exec` cannot be resumed.
pub fn take_news(thread: u32) {
    // SAFETY: No memory is involved.
    unsafe { libc::waitpid(thread as i32, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
}

/// Asks the scheduler to run the calling thread as soon as it wakes, by giving it the shortest
/// slice. Or else, since Linux 6.6, a tracee on the same CPU would first finish its burst of work,
/// and never be found running. Kernels before 6.12 ignore this.
pub fn wake_promptly() {
    // SAFETY: Zeros are a valid `sched_attr`, and the calls use only that.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size_of_val(&settings), 0)
            == 0
        {
            settings.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

/// A few system calls fail with EINTR where a stop interrupts them, though they have done nothing.
/// This has the kernel repeat such a call, unless a signal's handler is to run as well.
#[cfg(target_arch = "x86_64")]
pub fn repeat_interrupted_call(thread: u32) {
    use libc::*;
    const ERESTARTNOHAND: c_long = 514;
    const REPEATABLE: [c_long; 12] = [
        SYS_accept,
        SYS_accept4,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_epoll_wait,
        SYS_io_getevents,
        SYS_read,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
    ];
    let (thread, offset) =
        (nix::unistd::Pid::from_raw(thread as i32), |index: c_int| (8 * index) as _);
    let register = |index: c_int| nix::sys::ptrace::read_user(thread, offset(index));
    if register(RAX) == Ok(-c_long::from(EINTR))
        && register(ORIG_RAX).is_ok_and(|call| REPEATABLE.contains(&call))
    {
        let _ = nix::sys::ptrace::write_user(thread, offset(RAX), -ERESTARTNOHAND);
    }
}

/// aarch64 has overwritten the call's first argument by then, and does not tell a tracer what it was.
#[cfg(target_arch = "aarch64")]
pub fn repeat_interrupted_call(_thread: u32) {}
