//! Addresses only, as fast as they can be had.

mod sprint;

use sprint::{Position, Stop};

use crate::arch::Arch;
use crate::context::{Context, getcontext};
use crate::cursor::UnwindCursor;
use crate::error::Error;
use crate::space::{AddressSpace, ThisProcess};

/// What [`trace`] found. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// How many addresses it wrote, innermost first.
    pub len: usize,
    /// Why it wrote no more.
    pub end: TraceEnd,
    /// The index of the first address that [rests on a guess](UnwindCursor::is_guessed), if any does.
    pub first_guess: Option<usize>,
}

/// Why a trace ended. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceEnd {
    /// It reached the outermost frame.
    Complete,
    /// There are more frames than the buffer holds.
    BufferFull,
    /// The last frame's caller could not be found.
    Failed(Error),
}

/// Writes the instruction pointers of the calling function and its callers to `ips`.
///
/// They are those that a cursor would give. Signal-safe.
///
/// ```
/// let mut ips = [0; 128];
/// let trace = unwind_cursor::trace(&mut ips);
/// assert_eq!(trace.end, unwind_cursor::TraceEnd::Complete);
/// println!("{:x?}", &ips[..trace.len]);
/// ```
#[inline(always)]
pub fn trace(ips: &mut [usize]) -> Trace {
    trace_from(&getcontext(), 0, ips)
}

/// Like [`trace`], but from `context`, and leaving out its first `skip` frames. Signal-safe.
#[inline(never)]
pub fn trace_from(context: &Context, skip: usize, ips: &mut [usize]) -> Trace {
    let space = ThisProcess::for_stack_at(context.sp());
    let mut output = Output { ips, len: 0, first_guess: None };
    let mut position = Position::of_context(context).filter(|_| skip == 0);
    let stop = position
        .as_mut()
        .map(|position| sprint::run::<crate::arch::Native>(&space, position, &mut output));
    let end = match stop {
        Some(Stop::End(end)) => end,
        _ => go_on_with_cursor(&space, context, position, skip, &mut output),
    };
    Trace {
        len: output.len,
        end,
        first_guess: output.first_guess.filter(|&index| index < output.len),
    }
}

struct Output<'a> {
    ips: &'a mut [usize],
    len: usize,
    first_guess: Option<usize>,
}

/// Takes the trace from `context`, or from where a sprint from there has `stopped`.
#[inline(never)]
fn go_on_with_cursor<S: AddressSpace, A: Arch>(
    space: &S,
    context: &Context<A>,
    mut stopped: Option<Position>,
    skip: usize,
    output: &mut Output<'_>,
) -> TraceEnd {
    let mut may_sprint = true;
    loop {
        let mut cursor = UnwindCursor::in_space(space.clone(), context);
        match alternate(&mut cursor, stopped.take(), may_sprint, skip, output) {
            // A sprint tracks only three registers, and some frame has needed a fourth.
            Err(Error::UnknownRegister(_)) if may_sprint => {
                (may_sprint, output.len, output.first_guess) = (false, 0, None);
            }
            result => return result.unwrap_or_else(TraceEnd::Failed),
        }
    }
}

/// Sprints over the ordinary frames, and has the cursor step over each of the others.
#[inline(always)]
fn alternate<S: AddressSpace, A: Arch>(
    cursor: &mut UnwindCursor<S, A>,
    mut stopped: Option<Position>,
    may_sprint: bool,
    mut skip: usize,
    output: &mut Output<'_>,
) -> Result<TraceEnd, Error> {
    loop {
        if cursor.is_guessed() {
            output.first_guess.get_or_insert(output.len);
        }
        if let Some(position) = stopped.take() {
            position.move_frame(&mut cursor.frame, &cursor.space)?;
        } else if skip > 0 {
            skip -= 1;
        } else if let Some(mut position) =
            Position::of_frame(&cursor.frame, &cursor.space).filter(|_| may_sprint)
        {
            match sprint::run::<A>(&cursor.space, &mut position, output) {
                Stop::End(end) => return Ok(end),
                Stop::OddFrame => position.move_frame(&mut cursor.frame, &cursor.space)?,
            }
        } else {
            let Some(place) = output.ips.get_mut(output.len) else {
                return Ok(TraceEnd::BufferFull);
            };
            *place = cursor.ip() as usize;
            output.len += 1;
        }
        if !cursor.step()? {
            return Ok(TraceEnd::Complete);
        }
    }
}
