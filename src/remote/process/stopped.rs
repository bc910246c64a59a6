//! A process while it stands still.

use std::ops::Deref;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::tracer::{Tracer, reap_ended_threads};
use super::{Process, ProcessError};
use crate::remote::{Registers, Thread};

type Job = Box<dyn FnOnce(&mut Tracer) + Send>;

/// A [`Process`] whose threads are stopped until this is dropped. Not signal-safe.
#[derive(Debug)]
pub struct Stopped<'a> {
    process: &'a Process,
    threads: Vec<Thread>,
    tracer: TracerThread,
}

/// ptrace cannot let go of a thread that has not stopped yet, except by the tracer's end. So the
/// tracer is a thread of its own.
#[derive(Debug)]
struct TracerThread {
    process: u32,
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<Option<u32>>>,
}

impl TracerThread {
    fn start(process: u32) -> Result<Self, ProcessError> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let serve = move || {
            let mut tracer = Tracer::new(process);
            queue.into_iter().for_each(|job| job(&mut tracer));
            tracer.let_go()
        };
        let thread = std::thread::Builder::new().name("unwind-tracer".into()).spawn(serve);
        Ok(Self {
            process,
            jobs: Some(jobs),
            thread: Some(thread.map_err(|error| ProcessError::from_io(process, &error))?),
        })
    }

    fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut Tracer) -> T + Send + 'static) -> T {
        let (answer, answered) = mpsc::channel();
        let job: Job = Box::new(move |tracer| _ = answer.send(job(tracer)));
        self.jobs.as_ref().map(|jobs| jobs.send(job));
        loop {
            match answered.recv_timeout(Duration::from_millis(50)) {
                Err(mpsc::RecvTimeoutError::Timeout) => reap_ended_threads(self.process),
                answer => return answer.expect("the tracer does not panic"),
            }
        }
    }
}

impl Drop for TracerThread {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(Ok(Some(tracer))) = self.thread.take().map(JoinHandle::join) {
            // The kernel lets go of the rest a moment after the thread can be joined.
            while std::fs::exists(format!("/proc/self/task/{tracer}")).unwrap_or(false) {
                std::thread::yield_now();
            }
        }
    }
}

impl Process {
    /// Stops every thread with ptrace, waiting at most `limit` for those in uninterruptible sleep.
    ///
    /// No signal is sent and none is lost. Should this process die, that one goes on. As under any
    /// debugger, a few of its system calls, such as `epoll_wait`, fail with EINTR.
    pub fn stop(&mut self, limit: Duration) -> Result<Stopped<'_>, ProcessError> {
        let tracer = TracerThread::start(self.id)?;
        let (threads, signature_bits) = tracer.run(move |tracer| tracer.stop_all(limit))?;
        self.signature_bits = signature_bits.unwrap_or(self.signature_bits);
        self.refresh()?;
        Ok(Stopped { process: self, threads, tracer })
    }
}

impl Stopped<'_> {
    /// In the order of their IDs, but for the main thread, which comes first.
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    /// Gives a thread those of `registers` that are known. It has them when it goes on.
    pub fn set_registers(
        &mut self,
        thread: u32,
        registers: &Registers,
    ) -> Result<(), ProcessError> {
        let registers = *registers;
        let now = self.tracer.run(move |tracer| tracer.set_registers(thread, &registers))?;
        self.threads
            .iter_mut()
            .filter(|known| known.id == thread)
            .for_each(|known| known.registers = Some(now));
        Ok(())
    }
}

impl Deref for Stopped<'_> {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.process
    }
}
