//! Addresses only, as fast as they can be had.

mod fast_loop;
mod memo;
#[allow(unsafe_code)]
mod memo_pool;

use fast_loop::{Position, Stop};

use crate::arch::{Context, Native, getcontext};
use crate::cursor;
use crate::error::Error;
use crate::space::ThisProcess;
use crate::step::state::State;

/// What [`trace`] found. Signal-safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// How many addresses it wrote, innermost first.
    pub len: usize,
    /// Why it wrote no more.
    pub end: TraceEnd,
    /// The index of the first address that [rests on a guess](crate::UnwindCursor::is_guessed), if any does.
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
    if let Some(position) = &mut position {
        let end = match run_fast(&space, position, &mut output) {
            Stop::Outermost => TraceEnd::Complete,
            Stop::Full => TraceEnd::BufferFull,
            _ => return go_on_with_cursor(&space, context, Some(*position), skip, &mut output),
        };
        return output.finish(end);
    }
    go_on_with_cursor(&space, context, None, skip, &mut output)
}

struct Output<'a> {
    ips: &'a mut [usize],
    len: usize,
    first_guess: Option<usize>,
}

impl Output<'_> {
    #[inline(always)]
    fn finish(&self, end: TraceEnd) -> Trace {
        let first_guess = self.first_guess.filter(|&index| index < self.len);
        Trace { len: self.len, end, first_guess }
    }

    #[inline(always)]
    fn room(&mut self) -> &mut [usize] {
        self.ips.get_mut(self.len..).unwrap_or_default()
    }

    /// False if the buffer is full.
    #[inline(always)]
    fn push(&mut self, ip: u64) -> bool {
        let has_room = self.room().first_mut().map(|place| *place = ip as usize).is_some();
        self.len += usize::from(has_room);
        has_room
    }

    /// Adds as many of `ips` as fit.
    #[inline(always)]
    fn extend(&mut self, ips: &[usize]) {
        let count = ips.len().min(self.room().len());
        self.room()[..count].copy_from_slice(&ips[..count]);
        self.len += count;
    }
}

/// Takes the trace from `context`, or from where the fast loop has `stopped`.
#[inline(never)]
fn go_on_with_cursor(
    space: &ThisProcess,
    context: &Context,
    mut stopped: Option<Position>,
    skip: usize,
    output: &mut Output<'_>,
) -> Trace {
    let mut may_use_fast_loop = true;
    loop {
        let mut frame = State::new(context);
        match alternate(&mut frame, space, stopped.take(), may_use_fast_loop, skip, output) {
            // The fast loop tracks only three registers, and some frame has needed a fourth.
            Err(Error::UnknownRegister(_)) if may_use_fast_loop => {
                (may_use_fast_loop, output.len, output.first_guess) = (false, 0, None);
            }
            result => return output.finish(result.unwrap_or_else(TraceEnd::Failed)),
        }
    }
}

/// Runs the fast loop over the ordinary frames, and has the cursor step over each of the others.
#[inline(always)]
fn alternate(
    frame: &mut State<Native>,
    space: &ThisProcess,
    mut stopped: Option<Position>,
    may_use_fast_loop: bool,
    mut skip: usize,
    output: &mut Output<'_>,
) -> Result<TraceEnd, Error> {
    loop {
        if frame.is_guessed {
            output.first_guess.get_or_insert(output.len);
        }
        let start = || Position::of_frame(frame, space).filter(|_| may_use_fast_loop);
        if let Some(position) = stopped.take() {
            position.move_frame(frame, space)?;
        } else if skip > 0 {
            skip -= 1;
        } else if let Some(mut position) = start() {
            match run_fast(space, &mut position, output) {
                Stop::Outermost => return Ok(TraceEnd::Complete),
                Stop::Full => return Ok(TraceEnd::BufferFull),
                _ => position.move_frame(frame, space)?,
            }
        } else if !output.push(frame.pc().address) {
            return Ok(TraceEnd::BufferFull);
        }
        if !cursor::step_by_rule(frame, space)? {
            return Ok(TraceEnd::Complete);
        }
    }
}

/// Writes the frame `at` and its callers, for as long as they are ordinary. After
/// [`Stop::OddFrame`], `at` is the last one written.
#[inline(never)]
fn run_fast(space: &ThisProcess, at: &mut Position, output: &mut Output<'_>) -> Stop {
    let stop = match memo_pool::borrow(space, at.sp) {
        // Checking a frame costs about an eighth of stepping over one.
        Some((mut memo, stack)) if memo.len() / 8 <= output.room().len() => {
            memo.run(stack, space, at, output)
        }
        _ => fast_loop::step_on(space, at, output),
    };
    if output.push(at.ip) { stop } else { Stop::Full }
}
