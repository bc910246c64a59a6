//! Which function each call enters, as a thread's copies have shown.
//!
//! Frames that have returned stay in memory, under those that have since been made. A walk from the
//! dead ones can go on into the live ones, and then has a call that enters the wrong function.

use std::collections::HashMap;
use std::ops::Range;

use unwind_cursor::{Context, Frame, UnwindCursor};

use crate::record::code::Code;
use crate::record::memory::Excerpt;
use crate::record::walk::is_same;

const MAX_CALLS: usize = 4096;
/// A program that keeps step with the samples can hide a call from about so many in a row.
const RECENT_SAMPLES: u64 = 50;

#[derive(Default)]
pub struct Callees {
    /// By return address.
    calls: HashMap<u64, Callee>,
    /// How many have been noted.
    samples: u64,
}

struct Callee {
    /// `None` for a call that has entered several.
    function: Option<Range<u64>>,
    /// The last sample that was in the call, and the caller's stack pointer there.
    sample: u64,
    sp: u64,
}

fn function(code: &Code, frame: &Frame) -> Option<Range<u64>> {
    let context: Context = Context::at_instruction(frame.lookup_address(), frame.sp);
    UnwindCursor::remote(code, &context).proc_info().map(|info| info.range).ok()
}

/// Each of `callers`, outermost first, with its callee. The last one's is `frame`.
fn calls<'a>(
    frame: &'a Frame,
    callers: &'a [Frame],
) -> impl Iterator<Item = (&'a Frame, &'a Frame)> {
    callers.iter().zip(callers.iter().skip(1).chain([frame]))
}

/// Where the call goes that returns to `ip`, if its instruction says.
fn direct_target(code: &Code, ip: u64) -> Option<u64> {
    let [opcode, last @ ..] =
        *Excerpt::read(code.thread, ip.checked_sub(5)?, 5).bytes.first_chunk::<5>()?;
    let word = i32::from_le_bytes(last);
    // `call`, or `bl`, which counts words from its own address.
    let distance = match cfg!(target_arch = "x86_64") {
        true => (opcode == 0xe8).then_some(word),
        false => (word as u32 >> 26 == 0b10_0101).then_some((word << 6 >> 4) - 4),
    };
    Some(ip.wrapping_add_signed(distance?.into()))
}

impl Callees {
    /// `frames` are from a copy, innermost first.
    pub fn note(&mut self, code: &Code, frames: &[Frame]) {
        if self.calls.len() > MAX_CALLS {
            self.calls.clear();
        }
        self.samples += 1;
        let mut last = None;
        // A recursion repeats one call thousands of times.
        let is_new = |pair: &&[Frame]| {
            last.replace([pair[0].ip, pair[1].ip]) != Some([pair[0].ip, pair[1].ip])
        };
        for pair in frames.windows(2).filter(is_new) {
            let first = || Callee { function: function(code, &pair[0]), sample: 0, sp: 0 };
            let known = self.calls.entry(pair[1].ip).or_insert_with(first);
            known.function.take_if(|range| !range.contains(&pair[0].lookup_address()));
            (known.sample, known.sp) = (self.samples, pair[1].sp);
        }
    }

    /// What is known of the call, if it has only ever entered another function.
    fn refutation(&self, caller: &Frame, callee: &Frame) -> Option<&Callee> {
        let known = self.calls.get(&caller.ip)?;
        (!known.function.as_ref()?.contains(&callee.lookup_address())).then_some(known)
    }

    /// Here and below, `callers` are those of `frame`, outermost first.
    pub fn refutes_any(&self, frame: &Frame, callers: &[Frame]) -> bool {
        calls(frame, callers).any(|(caller, callee)| self.refutation(caller, callee).is_some())
    }

    /// At another time or depth, a call may well enter another function, by a pointer or a jump.
    pub fn has_just_refuted(&self, frame: &Frame, callers: &[Frame]) -> bool {
        calls(frame, callers).any(|(caller, callee)| {
            self.refutation(caller, callee)
                .is_some_and(|it| it.sp == caller.sp && self.samples - it.sample < RECENT_SAMPLES)
        })
    }

    /// The callers on which two walks agree, if one of the two is refuted wherever they differ.
    pub fn reconcile(
        &self,
        code: &Code,
        frame: &Frame,
        one: &[Frame],
        other: &[Frame],
    ) -> Option<Vec<Frame>> {
        let mut callers = (one.len() == other.len()).then(|| one.to_vec())?;
        for place in (0..one.len()).rev().filter(|&place| !is_same(&one[place], &other[place])) {
            let callee = callers.get(place + 1).unwrap_or(frame);
            let calls = [&one[place], &other[place]];
            let mut are_wrong = calls.map(|caller| self.refutation(caller, callee).is_some());
            // Either alone could be a call to a function that ends in a jump.
            if are_wrong == [false; 2]
                && let [Some(one), Some(other)] = calls.map(|it| direct_target(code, it.ip))
            {
                let function = function(code, callee)?;
                are_wrong = [one, other].map(|target| !function.contains(&target));
            }
            match are_wrong {
                [true, false] => callers[place] = other[place],
                [false, true] => {}
                _ => return None,
            }
        }
        Some(callers)
    }
}

/// Whether another sample is in one of these very calls, but in another function.
pub fn belies(code: &Code, sample: &[Frame], frame: &Frame, callers: &[Frame]) -> bool {
    let innermost_shared =
        sample.windows(2).filter(|pair| pair[1].sp > frame.sp).find_map(|pair| {
            let place = callers.partition_point(|caller| caller.sp > pair[1].sp);
            let callee = callers.get(place + 1).unwrap_or(frame);
            callers
                .get(place)
                .filter(|caller| is_same(caller, &pair[1]))
                .map(|_| [callee, &pair[0]])
        });
    innermost_shared.is_some_and(|[one, other]| {
        one.ip != other.ip && function(code, one) != function(code, other)
    })
}
