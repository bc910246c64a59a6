//! Becomes the tracer of a process and its descendants.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use unwind_cursor::remote::ProcessError;

use super::calls;
use crate::record::proc::{self, Stat};
use crate::record::target::Target;

/// Returns their threads, which go on.
pub fn seize_family(Target { process, is_child, .. }: Target) -> Result<Vec<u32>, ProcessError> {
    if is_child {
        return seize(process, process).map(|_| vec![process]);
    }
    let (done, wait) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while wait.recv_timeout(Duration::from_millis(100))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                reap_ended_threads(process);
            }
        });
        let _done = done;
        seize_until_none_is_new(process)
    })
}

/// A thread that one of our tracees starts is traced already, and will say so by a stop.
fn seize_until_none_is_new(root: u32) -> Result<Vec<u32>, ProcessError> {
    let (mut seen, mut seized) = (BTreeSet::new(), Vec::new());
    loop {
        let before = seized.len();
        for process in proc::family(root) {
            for thread in proc::threads(process).into_iter().filter(|&thread| seen.insert(thread)) {
                match seize(process, thread) {
                    Ok(true) => seized.push(thread),
                    Err(error) if process == root => return Err(error),
                    // A descendant can be another user's, or a debugger's.
                    Ok(false) | Err(_) => {}
                }
            }
        }
        match seized.len() {
            0 => return Err(ProcessError::NoSuchProcess(root)),
            now if now == before => return Ok(seized),
            _ => {}
        }
    }
}

/// False if it has ended, or is ours already.
fn seize(process: u32, thread: u32) -> Result<bool, ProcessError> {
    let Err(error) = calls::seize(thread) else { return Ok(true) };
    match (proc::tracer_of(thread), error.raw_os_error().unwrap_or(0)) {
        _ if Stat::of(thread).is_none_or(|stat| stat.has_ended()) => Ok(false),
        (Some(tracer), _) if proc::process_of(tracer) == Some(std::process::id()) => Ok(false),
        (Some(tracer), _) => {
            Err(ProcessError::AlreadyTraced(process, proc::process_of(tracer).unwrap_or(tracer)))
        }
        (None, libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            Err(ProcessError::NotPermitted(process))
        }
        (None, errno) => Err(ProcessError::System(process, errno)),
    }
}

/// A thread that executes a program first waits until the others are gone, and a traced one is gone
/// only once it is reaped. Seizing blocks meanwhile, so this is another thread's job.
fn reap_ended_threads(root: u32) {
    for process in proc::family(root) {
        let others = proc::threads(process).into_iter().filter(|&thread| thread != process);
        others
            .filter(|&it| Stat::of(it).is_some_and(|stat| stat.has_ended()))
            .for_each(calls::take_news);
    }
}

/// The error, with the setting that would cure it here.
pub fn explain(error: ProcessError) -> String {
    const SETTING: &str = "kernel.yama.ptrace_scope";
    match (error, proc::setting(SETTING)) {
        (ProcessError::NotPermitted(_), Some(scope @ 1..)) => {
            format!("ptrace is forbidden: lower {SETTING} from {scope} to 0, or run as root")
        }
        (ProcessError::NotPermitted(_), _) => format!(
            "ptrace is forbidden: it needs {SETTING}=0, the process's own user, and in a container \
             --cap-add SYS_PTRACE"
        ),
        _ => error.to_string(),
    }
}
