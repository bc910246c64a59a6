//! What a report says, from top to bottom.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::helper::Helper;
use super::message;
use super::output::{Output, Sink};
use super::stack::StackPrinter;
use super::threads::{Others, Reply};
use crate::cause::Cause;
use crate::text::Text;
use crate::{Context, UnwindCursor, native, signals};

pub(super) struct Request<'a> {
    pub occasion: Occasion<'a>,
    pub sink: Sink<'a>,
    pub has_all_threads: bool,
    pub limits: Limits,
    pub helper: Option<&'a Helper>,
}

#[derive(Clone, Copy)]
pub(super) enum Occasion<'a> {
    Signal {
        info: &'a libc::siginfo_t,
        ucontext: &'a libc::ucontext_t,
        is_fatal: bool,
    },
    /// With the number of frames to leave out.
    Call(&'a Context, usize),
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub for_threads: Duration,
    pub when_stuck: Duration,
}

impl Limits {
    pub const DEFAULT: Self =
        Self { for_threads: Duration::from_secs(1), when_stuck: Duration::from_secs(5) };
}

impl Request<'_> {
    pub fn is_fatal(&self) -> bool {
        matches!(self.occasion, Occasion::Signal { is_fatal: true, .. })
    }
}

pub(super) fn write(
    request: &Request<'_>,
    context: &Context,
    others: &Others,
    out: &mut Output<'_>,
) {
    write_plain(request, true, context, others, out);
    let Some(helper) = request.helper else { return };
    (out.allow)(helper.limit);
    let outcome = out.extend(|report, room| helper.run(report, room));
    (out.allow)(Duration::ZERO);
    // Displaying the error itself would allocate.
    outcome
        .unwrap_or_else(|error| writeln!(out, "\n*** the symbolizer failed: {} ***", error.kind()));
    out.flush();
}

/// To standard error, after the first attempt has met this `failure`.
pub(super) fn write_again(
    request: &Request<'_>,
    failure: &str,
    context: &Context,
    others: &Others,
    out: &mut Output<'_>,
) {
    // It would only get stuck again.
    if request.sink.descriptor() == Some(libc::STDERR_FILENO) && failure != "crashed" {
        return;
    }
    let is_whole = out.take_kept();
    writeln!(out, "\n*** the report {failure} while it was being written ***");
    // The messages may be what failed: they come from memory that the program can have damaged.
    let has_messages = !message::were_interrupted();
    if is_whole { out.flush() } else { write_plain(request, has_messages, context, others, out) }
}

fn write_plain(
    request: &Request<'_>,
    has_messages: bool,
    context: &Context,
    others: &Others,
    out: &mut Output<'_>,
) {
    // Each part of a crash report goes out at once, in case there is no next. Any other report is
    // kept back until the threads run again, since one of them may be its reader.
    let end_part = |out: &mut Output<'_>| {
        if request.is_fatal() { out.flush() } else { (out.allow)(Duration::ZERO) }
    };
    let mut cursor = UnwindCursor::new(context);
    writeln!(out, "*** unwind-cursor report, version 1 ***");
    match request.occasion {
        Occasion::Signal { info, is_fatal, .. } => {
            writeln!(out, "{}", Cause::new(info, context));
            if is_fatal && has_messages {
                message::write(&cursor, info.si_signo == libc::SIGABRT, out);
            }
        }
        Occasion::Call(_, skip) => {
            (0..skip).for_each(|_| _ = cursor.step());
            writeln!(out, "The program asked for this report.");
        }
    }
    let time = humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH));
    writeln!(out, "Process {} at {time}", std::process::id());
    write_heading(
        signals::thread_id(),
        signals::thread_name().split(|&byte| byte == 0).next().unwrap_or_default(),
        out,
    );
    write_registers(&cursor, out);
    end_part(out);

    let mut stacks = StackPrinter::new();
    stacks.print_new_build_ids(&cursor, out);
    stacks.print(cursor, out);
    end_part(out);
    (out.allow)(request.limits.for_threads);
    let shown = if request.has_all_threads { usize::MAX } else { 0 };
    for (thread, reply) in others.replies(request.limits.for_threads).take(shown) {
        if let Reply::Registers(context) = &reply {
            stacks.print_new_build_ids(&UnwindCursor::new(context), out);
        }
        let mut name = [0; 16];
        let name = thread.read("comm", &mut name);
        write_heading(thread.id, name.strip_suffix(b"\n").unwrap_or(name), out);
        match reply {
            Reply::Registers(context) => stacks.print(UnwindCursor::new(&context), out),
            Reply::Ended => writeln!(out, "It has ended."),
            Reply::Silent => writeln!(out, "It did not answer in time."),
        }
        end_part(out);
        (out.allow)(request.limits.for_threads);
    }
    if shown > 0
        && let Some(gap) = others.gap
    {
        writeln!(out, "\nThreads are missing: {gap}.");
    }
    stacks.print_build_ids(out);
    writeln!(out, "*** end of report ***");
    if !request.is_fatal() {
        out.keep();
        others.release(false);
    }
    (out.allow)(Duration::ZERO);
    out.flush();
}

fn write_heading(thread: u32, name: &[u8], out: &mut Output<'_>) {
    writeln!(out, "\nThread {thread} \"{}\"", Text(name));
}

fn write_registers(cursor: &UnwindCursor, out: &mut Output<'_>) {
    let known =
        native::ALL.iter().filter_map(|&register| Some((register, cursor.get_reg(register).ok()?)));
    for (count, (register, value)) in known.enumerate() {
        let separator = if count > 0 && count % 4 == 0 { "\n" } else { "" };
        write!(out, "{separator}{register:>5} {value:#018x}");
    }
    writeln!(out);
}
