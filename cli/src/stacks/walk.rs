//! All that is read while a process stands still.

use unwind_cursor::remote::{AddressSpace, Registers, Thread};
use unwind_cursor::{Architecture, Context, Frame, Register, UnwindCursor};

use super::Options;

pub struct Stack {
    pub thread: u32,
    pub name: Option<String>,
    pub signal: Option<i32>,
    /// That signal in words, where a core has its details.
    pub cause: Option<String>,
    pub frames: Vec<(Frame, Values)>,
    /// Why there are no more, unless the stack has no more.
    pub cut_short: Option<String>,
}

/// The registers that were asked for and are known.
pub type Values = Vec<(Register, u64)>;

pub fn all(space: &impl AddressSpace, threads: &[Thread], options: &Options) -> Vec<Stack> {
    let walk = |thread: &Thread| {
        let (frames, cut_short) = match &thread.registers {
            Some(Registers::X86_64(context)) => one(space, context, options),
            Some(Registers::Aarch64(context)) => one(space, context, options),
            _ => (Vec::new(), Some(NOT_STOPPED.into())),
        };
        Stack {
            thread: thread.id,
            name: None,
            signal: thread.signal,
            cause: None,
            frames,
            cut_short,
        }
    };
    threads.iter().map(walk).collect()
}

const NOT_STOPPED: &str =
    "the thread could not be stopped in time, as in uninterruptible sleep; try a longer --timeout";

fn one<A: Architecture>(
    space: &impl AddressSpace,
    context: &Context<A>,
    options: &Options,
) -> (Vec<(Frame, Values)>, Option<String>) {
    let (mut cursor, mut frames) = (UnwindCursor::remote(space, context), Vec::new());
    while frames.len() < options.depth {
        let wanted = if options.registers { A::registers() } else { &[] };
        let registers = wanted
            .iter()
            .filter_map(|&register| Some((register, cursor.get_reg(register).ok()?)))
            .collect();
        frames.push((cursor.frame(), registers));
        match cursor.step() {
            Ok(true) => {}
            end => return (frames, end.err().map(|error| error.to_string())),
        }
    }
    (frames, Some("there are more frames; raise --depth".into()))
}
