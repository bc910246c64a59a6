//! A depth-first search of the ways through some code, in a few hundred bytes.
//!
//! There is no room to keep a traveller's state at each branch. So the search keeps only which way
//! it went at each, and after a dead end it runs through the same instructions again.

use super::Code;
use crate::arch::{Arch, Flow, Instruction};

/// Two branches that are further apart than this may be taken for the same one.
pub(super) const EXACT_SPAN: u64 = 2048;
/// A way has at most this many branches.
const MAX_DEPTH: u64 = 256;

/// Follows one way after another.
pub(super) trait Traveller {
    /// Goes back to the start.
    fn restart(&mut self) {}

    /// Whether to take a forward branch first, which is the quickest way to the function's end.
    /// Straight on lies the likely way, on which calls return.
    fn is_hasty(&self) -> bool {
        true
    }

    /// Passes the `instruction` at `address`. To go on after a call or an indirect jump is to go to
    /// the next instruction.
    fn pass(&mut self, address: u64, instruction: &Instruction) -> Verdict;
}

pub(super) enum Verdict {
    GoOn,
    DeadEnd,
    Arrived,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    /// At the instruction at this address.
    Arrived(u64),
    /// Every way is a dead end.
    NoWay,
    /// Some way was not followed to its end.
    GaveUp,
}

/// Searches from `start`, and passes at most `steps` instructions.
#[inline(always)]
pub(super) fn search<A: Arch>(
    code: &Code<'_>,
    start: u64,
    steps: u32,
    traveller: &mut dyn Traveller,
) -> Outcome {
    // A bit for each place where an instruction can begin.
    const WORDS: usize = EXACT_SPAN as usize / 64;
    match A::ALIGNMENT_BITS {
        0 => search_with::<A, WORDS>(code, start, steps, traveller),
        _ => search_with::<A, { WORDS / 2 }>(code, start, steps, traveller),
    }
}

#[inline(never)]
fn search_with<A: Arch, const WORDS: usize>(
    code: &Code<'_>,
    start: u64,
    mut steps: u32,
    traveller: &mut dyn Traveller,
) -> Outcome {
    let mut seen = Bits::<WORDS>::new();
    // For each of its branches, whether the way is the second choice there. It repeats the first `fixed` of the last way's.
    let (mut is_second, mut fixed) = (Bits::<{ MAX_DEPTH as usize / 64 }>::new(), 0);
    let mut failure = Outcome::NoWay;
    loop {
        let (mut address, mut depth) = (start, 0);
        traveller.restart();
        loop {
            let Some(instruction) = code.instruction::<A>(address).filter(|_| depth < MAX_DEPTH)
            else {
                failure = Outcome::GaveUp;
                break;
            };
            let Some(left) = steps.checked_sub(1) else { return Outcome::GaveUp };
            steps = left;
            match traveller.pass(address, &instruction) {
                Verdict::GoOn => {}
                Verdict::DeadEnd => break,
                Verdict::Arrived => return Outcome::Arrived(address),
            }
            let is_new_ground = depth >= fixed;
            address = match instruction.flow {
                Flow::Jump(_) | Flow::Branch(_)
                    if is_new_ground && seen.replace(address >> A::ALIGNMENT_BITS, true) =>
                {
                    break;
                }
                Flow::Jump(target) => target,
                Flow::Branch(target) => {
                    if is_new_ground {
                        is_second.replace(depth, false);
                    }
                    depth += 1;
                    let takes_it_first = target > address && traveller.is_hasty();
                    if takes_it_first != is_second.get(depth - 1) {
                        target
                    } else {
                        instruction.end
                    }
                }
                Flow::Next | Flow::Call(_) | Flow::IndirectJump => instruction.end,
                Flow::Return | Flow::Import | Flow::Trap => break,
            };
        }
        let Some(untried) = (0..depth).rfind(|&branch| !is_second.get(branch)) else {
            return failure;
        };
        is_second.replace(untried, true);
        fixed = untried + 1;
    }
}

/// Its indexes wrap around.
struct Bits<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Bits<WORDS> {
    fn new() -> Self {
        Self([0; WORDS])
    }

    fn get(&self, index: u64) -> bool {
        self.0[(index / 64) as usize % WORDS] >> (index % 64) & 1 == 1
    }

    /// Returns the old value.
    fn replace(&mut self, index: u64, value: bool) -> bool {
        let (old, bit) = (self.get(index), 1 << (index % 64));
        let word = &mut self.0[(index / 64) as usize % WORDS];
        // Not by way of `old`: SimplifyComparisonIntegral in Rust 1.94 and 1.95 miscompiles that.
        *word = if value { *word | bit } else { *word & !bit };
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::X86_64;

    struct ToReturn;

    impl Traveller for ToReturn {
        fn pass(&mut self, _: u64, instruction: &Instruction) -> Verdict {
            if instruction.flow == Flow::Return { Verdict::Arrived } else { Verdict::GoOn }
        }
    }

    fn search_in(bytes: &[u8]) -> Outcome {
        let bytes = [bytes, &[0xcc; 32]].concat();
        let read = &|at: u64| Some(u64::from_le_bytes(*bytes.get(at as usize..)?.first_chunk()?));
        search::<X86_64>(&Code { range: 0..bytes.len() as u64, read }, 0, 100, &mut ToReturn)
    }

    #[test]
    fn a_loop_is_followed_once() {
        // 0: jne 3; ret; 3: jmp 0
        assert!(search_in(&[0x75, 1, 0xc3, 0xeb, 0xfb]) == Outcome::Arrived(2));
        // 0: jmp 0
        assert!(search_in(&[0xeb, 0xfe]) == Outcome::NoWay);
    }
}
