//! `unwind stack` and `unwind core`.

mod names;
mod print;
mod walk;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use unwind_cursor::remote::{Core, Process};

use crate::failure::{self, Outcome, path_text};
use crate::{search, seconds};
use names::Names;

#[derive(clap::Args)]
pub struct Live {
    /// The process, or one of its threads
    pid: u32,
    /// Give up on a thread that has not stopped after this many seconds
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds::parse)]
    timeout: Duration,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    search: search::Arguments,
}

#[derive(clap::Args)]
pub struct Dead {
    /// A core file from the kernel, gcore or qemu
    core: PathBuf,
    /// The program, if it is no longer where it was
    #[arg(short, long, value_name = "FILE")]
    exe: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    search: search::Arguments,
}

#[derive(clap::Args)]
struct Options {
    /// Show the registers that are known in each frame
    #[arg(short, long)]
    registers: bool,
    /// Print a stack once for all the threads that have it
    #[arg(short, long, conflicts_with = "registers")]
    group: bool,
    /// Leave out files, lines and inlined calls, which take most of the time
    #[arg(long)]
    no_lines: bool,
    /// Print at most this many frames of each thread
    #[arg(long, value_name = "FRAMES", default_value = "10000")]
    depth: usize,
    /// Write one JSON document
    #[arg(long)]
    json: bool,
}

pub fn live(Live { pid, timeout, options, search }: Live) -> Outcome {
    let mut process = Process::open_with(pid, &search.paths()?)?;
    let start = Instant::now();
    let mut stacks = {
        let stopped = process.stop(timeout)?;
        walk::all(&*stopped, stopped.threads(), &options)
    };
    let stood_still = start.elapsed();
    stacks.iter_mut().for_each(|stack| stack.name = process.thread_name(stack.thread));
    let names = Names::new(&process, process.search_paths().clone(), &options);
    print::all(&stacks, names, &options, Some(stood_still))
}

pub fn dead(Dead { core: path, exe, options, search }: Dead) -> Outcome {
    let search = search.paths()?;
    let core = Core::open_with(&path, exe.as_deref(), &search)?;
    if core.is_truncated() {
        let cure = "some stacks may end early; check `ulimit -c` and the disk's free space";
        failure::warn(format_args!("{}: truncated: {cure}", path_text(&path)));
    }
    let mut names = Names::new(&core, search, &options);
    // Without the program, qemu's cores do not say where anything else is.
    if let [only] = core.modules() {
        names.check(only);
    }
    let mut stacks = walk::all(&core, core.threads(), &options);
    if let Some(crashed) = stacks.first_mut() {
        crashed.cause = core.cause().map(Into::into);
    }
    print::all(&stacks, names, &options, None)
}
