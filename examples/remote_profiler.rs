//! Samples another process from outside: `remote_profiler PID [SAMPLES]` prints folded stacks.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::time::Duration;

use unwind_cursor::remote::{AddressSpace, Process, Registers};
use unwind_cursor::{Architecture, Context, UnwindCursor, demangle};

/// An address inside each frame's instruction, innermost first.
fn walk<A: Architecture>(process: &Process, context: &Context<A>) -> Vec<u64> {
    let frames = UnwindCursor::remote(process, context).frames().map_while(Result::ok);
    frames.take(256).map(|frame| frame.lookup_address()).collect()
}

fn name(process: &Process, address: u64) -> String {
    let mut buffer = [0; 4096];
    let name =
        process.module_at(address).and_then(|module| module.proc_name(address, &mut buffer).ok());
    name.map_or(format!("{address:#x}"), |name| demangle(name.raw()).to_string().replace(';', ":"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.parse::<u32>());
    let mut process =
        Process::open(arguments.next().ok_or("usage: remote_profiler PID [SAMPLES]")??)?;
    let mut counts = HashMap::<Vec<u64>, u32>::new();
    for _ in 0..arguments.next().unwrap_or(Ok(100))? {
        let stopped = process.stop(Duration::from_millis(100))?;
        for thread in stopped.threads() {
            let stack = match &thread.registers {
                Some(Registers::X86_64(context)) => walk(&stopped, context),
                Some(Registers::Aarch64(context)) => walk(&stopped, context),
                _ => continue,
            };
            *counts.entry(stack).or_default() += 1;
        }
        drop(stopped);
        std::thread::sleep(Duration::from_millis(10));
    }

    // Names are looked up while the process runs.
    let mut folded = BTreeMap::<String, u32>::new();
    for (stack, count) in counts {
        let names: Vec<String> =
            stack.iter().rev().map(|&address| name(&process, address)).collect();
        *folded.entry(names.join(";")).or_default() += count;
    }
    folded.iter().for_each(|(names, count)| println!("{names} {count}"));
    Ok(())
}
