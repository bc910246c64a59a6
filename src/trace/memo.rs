//! Remembers a stack's last trace, so that the next need only check it.
//!
//! Stepping is slow because each load waits for the one before. But where the remembered frames
//! still are, the address of every return address is known, and the loads can run side by side.
//! Nothing is taken on trust: a frame counts only if each word that a step would read is unchanged.

use arrayvec::ArrayVec;

use super::Output;
use super::fast_loop::{self, Note, Position, Stop};
use crate::arch::{Arch, Link, Native, Rule, machine};
use crate::cache::Alias;
use crate::pc::Pc;
use crate::space::ThisProcess;
use crate::space::local::Window;
use crate::sys;

const CAPACITY: usize = 864;
/// A trace adds at most this many frames to the chain.
const NEW_FRAMES: usize = 64;

/// A chain of frames, each of which was left by a packed rule. Frame 0 is the outermost.
///
/// The arrays grow away from the middle, so that a usual stack touches one page.
#[repr(C)]
pub(super) struct Memo {
    /// From the end, and so in the order of a trace.
    ips: [usize; CAPACITY],
    len: usize,
    /// Whether any frame has ever been left by an inferred rule.
    has_guesses: bool,
    /// The unloadable code in the chain, each with the number of its outermost frame.
    aliases: ArrayVec<(Alias, u32), 8>,
    /// A ring of the frames that this trace has left last.
    new: [Note; NEW_FRAMES],
    notes: [Note; CAPACITY],
}

fn link(note: Note) -> Link {
    Native::link(note.rule())
}

impl Memo {
    pub const fn new() -> Self {
        const NONE: Note = Note::new(0, Rule::EMPTY);
        Self {
            ips: [0; CAPACITY],
            len: 0,
            has_guesses: false,
            aliases: ArrayVec::new_const(),
            new: [NONE; NEW_FRAMES],
            notes: [NONE; CAPACITY],
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.min(CAPACITY)
    }

    /// Does what [`fast_loop::step_on`] does: it steps until it joins the chain, and copies the rest.
    /// `stack` reaches from `at` to the top of the memo's stack.
    #[inline(always)]
    pub fn run(
        &mut self,
        stack: Window,
        space: &ThisProcess,
        at: &mut Position,
        output: &mut Output<'_>,
    ) -> Stop {
        let (start, floor) = (output.len, stack.start());
        // A tagged local may now lie where a remembered frame had its return address.
        let uses_fp = sys::ignoring_tags(|| self.drop_changed_frames(stack));
        for joint in (0..self.len()).rev() {
            let goal = self.notes[joint].sp(floor);
            // The innermost frame may lie under the floor, which makes its address come out too high.
            if goal > stack.end() {
                continue;
            } else if at.sp < goal {
                match fast_loop::step_until(goal, &mut self.new, space, at, output) {
                    Stop::Goal => {}
                    stop => return self.end_apart(stop, stack, space, at, start, output),
                }
            }
            if (at.sp, at.ip) == (goal, self.ip(joint) as u64)
                && (!uses_fp || self.accepts_fp(joint, *at, stack))
                && (self.aliases.is_empty() || self.has_same_code(joint, space))
            {
                self.attach(joint + 1, start, output, space);
                if self.has_guesses {
                    self.note_first_guess(joint, output);
                }
                output.extend(&self.ips[CAPACITY - 1 - joint..CAPACITY - 1]);
                at.ip = self.ip(0) as u64;
                return match self.notes[0].rule() {
                    Rule::OUTERMOST => Stop::Outermost,
                    _ => self.go_beyond(joint, floor, space, at, output),
                };
            }
        }
        self.len = 0;
        let stop = fast_loop::step_until(u64::MAX, &mut self.new, space, at, output);
        self.end_apart(stop, stack, space, at, start, output)
    }

    /// For a trace that has stopped without joining the chain. Its frames are those from `start` on.
    #[inline(never)]
    fn end_apart(
        &mut self,
        stop: Stop,
        stack: Window,
        space: &ThisProcess,
        at: &Position,
        start: usize,
        output: &Output<'_>,
    ) -> Stop {
        // Odd frames cut a stack into several chains, of which the longest is worth most.
        if output.len - start > self.len && at.sp <= stack.end() {
            let rule = if stop == Stop::Outermost { Rule::OUTERMOST } else { Rule::UNPACKED };
            self.aliases.clear();
            (self.ips[CAPACITY - 1], self.notes[0]) = (at.ip as usize, Note::new(at.sp, rule));
            self.attach(1, start, output, space);
        }
        stop
    }

    #[inline(always)]
    fn ip(&self, number: usize) -> usize {
        self.ips[CAPACITY - 1 - number]
    }

    fn code_address(&self, number: usize) -> u64 {
        Pc::after_call(self.ip(number) as u64).instruction()
    }

    /// Keeps only the frames from which stepping would still lead along the chain to its end, and
    /// says whether any is left by its frame pointer.
    #[inline(never)]
    fn drop_changed_frames(&mut self, stack: Window) -> bool {
        let (mut number, len) = (1, self.len());
        while number < len && !link(self.notes[number]).from_fp {
            if !self.has_return_address(number, stack) {
                self.len = number - 1;
                return false;
            }
            number += 1;
        }
        // What the frame pointer must be in the caller, or zero if anything will do.
        let (mut needed_fp, uses_fp) = (0, number < len);
        while number < len {
            let (link, cfa) = (link(self.notes[number]), self.notes[number - 1].sp(stack.start()));
            let is_fp_intact = || match link.fp.slot(cfa) {
                Some(slot) => stack.read(slot) == Some(needed_fp),
                None => !link.from_fp,
            };
            if !self.has_return_address(number, stack) || (needed_fp != 0 && !is_fp_intact()) {
                self.len = number - 1;
                break;
            }
            if link.from_fp {
                needed_fp = cfa.wrapping_sub(link.above_fp);
            } else if needed_fp != 0 && link.fp.is_saved {
                needed_fp = 0;
            }
            number += 1;
        }
        uses_fp
    }

    /// Whether the frame with this `number` still holds its caller's address.
    #[inline(always)]
    fn has_return_address(&self, number: usize, stack: Window) -> bool {
        let cfa = self.notes[number - 1].sp(stack.start());
        let word = stack.read(cfa.wrapping_sub(link(self.notes[number]).ip.depth));
        word.is_some_and(|word| word & machine::address_mask() == self.ip(number - 1) as u64)
    }

    /// Whether a walk that is `at` the frame `joint` brings the frame pointer that the chain needs.
    #[inline(always)]
    fn accepts_fp(&self, joint: usize, at: Position, stack: Window) -> bool {
        for pair in self.notes[..=joint].windows(2).rev() {
            let (link, cfa) = (link(pair[1]), pair[0].sp(stack.start()));
            if link.from_fp {
                return at.fp(|slot| stack.read(slot)) == Some(cfa.wrapping_sub(link.above_fp));
            } else if link.fp.is_saved {
                break;
            }
        }
        true
    }

    /// Whether the code of the frames up to `joint` is what it was. This waits for a walk to join
    /// the chain: a library that is no longer on the stack may be going, and must not be read.
    #[inline(never)]
    fn has_same_code(&self, joint: usize, space: &ThisProcess) -> bool {
        let needed = self.aliases.iter().filter(|&&(_, number)| number as usize <= joint);
        needed
            .rev()
            .all(|&(alias, number)| space.still_has(alias, self.code_address(number as usize)))
    }

    /// Call before the frames from `joint` outwards are added to `output`.
    #[inline(never)]
    fn note_first_guess(&self, joint: usize, output: &mut Output<'_>) {
        let mut notes = self.notes[..=joint].iter().rev();
        let guess = || Some(output.len + 1 + notes.position(|note| note.is_inferred())?);
        output.first_guess = output.first_guess.or_else(guess);
    }

    /// Steps on from the end of a chain that is not the stack's, after joining it at `joint`.
    #[inline(never)]
    fn go_beyond(
        &mut self,
        joint: usize,
        floor: u64,
        space: &ThisProcess,
        at: &mut Position,
        output: &mut Output<'_>,
    ) -> Stop {
        let saved = |pair: &[Note]| link(pair[1]).fp.slot(pair[0].sp(floor));
        at.fp_slot = self.notes[..=joint].windows(2).find_map(saved).unwrap_or(at.fp_slot);
        at.sp = self.notes[0].sp(floor);
        let before = output.len;
        let stop = fast_loop::step_on(space, at, output);
        // A chain can only grow inwards. If it ends too soon, the next trace had better make another.
        if output.len - before > self.len / 2 {
            self.len = 0;
        }
        stop
    }

    /// Makes the output's frames from `start` on the callees of the first `kept` ones.
    #[inline(never)]
    fn attach(&mut self, kept: usize, start: usize, output: &Output<'_>, space: &ThisProcess) {
        let written = &output.ips[..output.len];
        let len = (kept + (written.len() - start).min(NEW_FRAMES)).min(CAPACITY);
        let mut index = written.len();
        for number in kept..len {
            index -= 1;
            self.ips[CAPACITY - 1 - number] = written[index];
            self.notes[number] = self.new[index % NEW_FRAMES];
        }
        self.len = len;
        self.has_guesses |= output.first_guess.is_some();
        if !(space.has_met_only_permanent_code() && self.aliases.is_empty()) {
            self.attach_aliases(kept, space);
        }
    }

    #[inline(never)]
    fn attach_aliases(&mut self, kept: usize, space: &ThisProcess) {
        self.aliases.retain(|&mut (_, number)| (number as usize) < kept);
        let Some(met) = space.all_checked_aliases() else {
            // After a restart, not even the first frame's code is known.
            self.len = if kept > 1 { kept } else { 0 };
            return;
        };
        for alias in met {
            if self.aliases.iter().all(|&(known, _)| known != alias)
                && let Some(number) =
                    (kept - 1..self.len).find(|&at| alias.covers(self.code_address(at)))
                && self.aliases.try_push((alias, number as u32)).is_err()
            {
                self.len = number;
            }
        }
    }
}
