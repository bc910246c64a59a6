//! All that is read while a process stands still.

use unwind_cursor::remote::{AddressSpace, Registers, Thread};
use unwind_cursor::{Architecture, Context, Register, UnwindCursor};

use super::Options;

pub struct Stack {
    pub thread: u32,
    pub name: Option<String>,
    pub signal: Option<i32>,
    pub frames: Vec<Frame>,
    /// Why there are no more, unless the stack has no more.
    pub cut_short: Option<String>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Frame {
    pub site: Site,
    pub is_guessed: bool,
    pub registers: Vec<(Register, u64)>,
}

/// All that a frame's names depend on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub ip: u64,
    /// Whether its code is just before `ip`.
    pub is_in_call: bool,
    pub is_signal_frame: bool,
}

impl Site {
    pub fn is_interrupted(self) -> bool {
        !self.is_in_call && !self.is_signal_frame
    }
}

pub fn all(space: &impl AddressSpace, threads: &[Thread], options: &Options) -> Vec<Stack> {
    let walk = |thread: &Thread| {
        let (frames, cut_short) = match &thread.registers {
            Some(Registers::X86_64(context)) => one(space, context, options),
            Some(Registers::Aarch64(context)) => one(space, context, options),
            _ => (Vec::new(), Some(NOT_STOPPED.into())),
        };
        Stack { thread: thread.id, name: None, signal: thread.signal, frames, cut_short }
    };
    threads.iter().map(walk).collect()
}

const NOT_STOPPED: &str =
    "the thread could not be stopped in time, as in uninterruptible sleep; try a longer --timeout";

fn one<A: Architecture>(
    space: &impl AddressSpace,
    context: &Context<A>,
    options: &Options,
) -> (Vec<Frame>, Option<String>) {
    let (mut cursor, mut frames) = (UnwindCursor::remote(space, context), Vec::new());
    while frames.len() < options.depth {
        let is_signal_frame = cursor.is_signal_frame();
        let site = Site {
            ip: cursor.ip(),
            is_in_call: !cursor.ip_is_exact() && !is_signal_frame,
            is_signal_frame,
        };
        let wanted = if options.registers { A::registers() } else { &[] };
        let registers = wanted
            .iter()
            .filter_map(|&register| Some((register, cursor.get_reg(register).ok()?)))
            .collect();
        frames.push(Frame { site, is_guessed: cursor.is_guessed(), registers });
        match cursor.step() {
            Ok(true) => {}
            end => return (frames, end.err().map(|error| error.to_string())),
        }
    }
    (frames, Some("there are more frames; raise --depth".into()))
}
