//! The `unwind` command.

mod addresses;
mod demangle;
mod failure;
mod json;
mod lines;
mod log;
mod progress;
mod record;
mod search;
mod seconds;
mod stacks;

use std::process::ExitCode;

use clap::Parser;

use failure::{Failure, Outcome};

/// Makes stacks readable.
#[derive(Parser)]
#[command(name = "unwind", version)]
enum Command {
    /// Gives the function, file and line of addresses, or adds them to the frames in a log or a profile
    Symbolize(Symbolize),
    /// Rewrites mangled Rust and C++ names wherever they stand in text
    Demangle(demangle::Arguments),
    /// Prints the stack of each thread of a running process
    ///
    /// The process stands still meanwhile. As under any debugger, a few of its system calls, such
    /// as `epoll_wait`, fail with EINTR.
    Stack(stacks::Live),
    /// Prints the stack of each thread in a core file
    Core(stacks::Dead),
    /// Profiles a program, with its threads and child processes
    ///
    /// The program needs no frame pointers and no rebuild. It keeps its standard streams and its
    /// signals, and its exit status becomes this command's.
    Record(record::Arguments),
}

#[derive(clap::Args)]
#[command(args_override_self = true)]
struct Symbolize {
    /// Take addresses of this ELF file, as addr2line does
    #[arg(short, long, value_name = "FILE")]
    exe: Option<std::path::PathBuf>,
    /// With -e, addresses in hexadecimal, or SYMBOL+OFFSET. Without it, logs, folded stacks or one pprof profile. By default, standard input
    #[arg(value_name = "ADDRESS|LOG")]
    inputs: Vec<std::ffi::OsString>,
    #[command(flatten)]
    format: addresses::Format,
    #[command(flatten)]
    search: search::Arguments,
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Symbolize(Symbolize { exe: Some(exe), inputs, format, search }) => {
                addresses::run(&exe, &inputs, &format, search.paths()?)
            }
            Self::Symbolize(Symbolize { inputs, search, .. }) => log::run(&inputs, search),
            Self::Demangle(arguments) => demangle::run(&arguments),
            Self::Stack(arguments) => stacks::live(arguments),
            Self::Core(arguments) => stacks::dead(arguments),
            Self::Record(arguments) => record::run(arguments),
        }
    }
}

fn main() -> ExitCode {
    match Command::parse().run() {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Reported) => ExitCode::FAILURE,
        Err(Failure::Message(message)) => {
            failure::report(message);
            ExitCode::FAILURE
        }
    }
}
