//! `unwind record`.
//!
//! A [`Sampler`] walks each stack as it comes, and adds it to a [`Recording`]. There are two: one
//! reads perf events, and one stops threads with ptrace.

mod code;
mod memory;
mod output;
mod pace;
mod pages;
mod perf;
mod proc;
mod program;
mod ptrace;
mod recording;
mod report;
mod sampler;
mod session;
mod signals;
mod target;
mod walk;

use std::ffi::OsString;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unwind_cursor::profile::Clock;
use unwind_cursor::remote::{Process, ProcessError};
use unwind_cursor::symbolize::SearchPaths;

use crate::failure::{self, Failure, Outcome};
use crate::{search, seconds};
use program::Program;
use recording::Recording;
use sampler::Sampler;
use session::Session;
use signals::Signals;
use target::Target;

#[derive(clap::Args)]
pub struct Arguments {
    /// The program to run, and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Profile a process that is running, until it ends or Ctrl-C is pressed
    #[arg(short, long, conflicts_with = "command", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pid: Option<u32>,
    /// Stop sampling after this many seconds. The program goes on
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds::parse)]
    duration: Option<Duration>,
    /// Samples for each second of a thread's time
    #[arg(short, long, value_name = "HZ", default_value = "997", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    rate: u32,
    /// Count the time that threads spend waiting too. This uses ptrace
    #[arg(long)]
    wall: bool,
    /// Stop each thread for its samples, even where perf events are allowed
    #[arg(long)]
    ptrace: bool,
    #[command(flatten)]
    output: output::Arguments,
    #[command(flatten)]
    search: search::Arguments,
}

pub fn run(arguments: Arguments) -> Outcome {
    let Arguments { command, pid, duration, rate, wall, ptrace, output, search } = arguments;
    let (outputs, search) = (output.check()?, search.paths()?);
    let fail = |error: nix::Error| Failure::Message(format!("cannot start: {}", error.desc()));
    let mut signals = Signals::catch(pid.is_none()).map_err(fail)?;
    let mut program =
        pid.is_none().then(|| Program::prepare(&command, &signals)).transpose().map_err(fail)?;
    // Each thread takes descriptors. The program has the limit that we were given.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));

    let id = pid.or(program.as_ref().map(Program::id)).unwrap_or_default();
    let target = Target {
        process: proc::process_of(id).ok_or(ProcessError::NoSuchProcess(id))?,
        is_child: program.is_some(),
        clock: if wall { Clock::Wall } else { Clock::Cpu },
        period: Duration::from_secs(1) / rate,
    };
    let title = title(&command, target.process);
    // A container's debug files are inside it.
    let process = pid.and_then(|pid| Process::open_with(pid, &search).ok());
    let mut recording =
        Recording::new(target, process.as_ref().map_or(&search, Process::search_paths));

    // The end of the thread that traces lets go of every tracee, in whatever state it is.
    let sample = || {
        let sampler = start_sampler(target, ptrace || wall, &search)?;
        if let Some(program) = &mut program {
            program.start();
        }
        Session::new(target, duration, &mut signals).run(sampler, &mut recording);
        Ok::<(), Failure>(())
    };
    std::thread::scope(|scope| scope.spawn(sample).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;

    if let Some(program) = &mut program {
        program.exit_if_it_never_ran();
    }
    let mut profile = recording.finish();
    let written = outputs.write(&profile, &title, || {
        if program.is_none() || proc::has_ended(target.process) {
            signals.stop_catching();
        }
    });
    profile.take_warnings().into_iter().for_each(failure::warn);
    report::summary(&profile, &written.paths, target.clock);
    match program {
        Some(program) => program.exit_likewise(&mut signals, written.has_failed),
        None if written.has_failed => Err(Failure::Reported),
        None => Ok(()),
    }
}

fn start_sampler(
    target: Target,
    needs_ptrace: bool,
    search: &SearchPaths,
) -> Result<Box<dyn Sampler>, Failure> {
    let refusal = match (!needs_ptrace).then(|| perf::Perf::start(target, search)) {
        Some(Ok(perf)) => return Ok(Box::new(perf)),
        Some(Err(refusal)) => Some(refusal),
        None => None,
    };
    match (ptrace::Ptrace::start(target, search), refusal) {
        (Ok(ptrace), refusal) => {
            if let Some(refusal) = refusal {
                failure::report(format_args!("sampling with ptrace, which is slower: {refusal}"));
            }
            Ok(Box::new(ptrace))
        }
        (Err(error @ ProcessError::NoSuchProcess(_)), _) | (Err(error), None) => {
            Err(Failure::Message(ptrace::explain(error)))
        }
        (Err(error), Some(refusal)) => {
            Err(Failure::Message(format!("{refusal}; and {}", ptrace::explain(error))))
        }
    }
}

fn title(command: &[OsString], process: u32) -> String {
    const MAX_CHARACTERS: usize = 100;
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let line = if words.is_empty() { proc::command_line(process) } else { words.join(" ") };
    match line.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
