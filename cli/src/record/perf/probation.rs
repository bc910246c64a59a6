//! Holds finished stacks back for a while. That a thread's outer frames change too fast for the
//! images shows only after some samples, which were finished on the same terms.

use std::collections::VecDeque;

use crate::record::walk::Stack;

/// As many as [`Steadiness`](super::steadiness::Steadiness) remembers.
const MAX_STACKS: usize = 64;
const MAX_FRAMES: usize = 1 << 16;

#[derive(Default)]
pub struct Probation {
    /// Oldest first, each with how many of its frames are from its copy.
    stacks: VecDeque<(Stack, usize)>,
    frames: usize,
}

impl Probation {
    /// Gives `add` those that have waited long enough.
    pub fn push(&mut self, stack: Stack, copied: usize, mut add: impl FnMut(&Stack)) {
        self.frames += stack.frames.len();
        self.stacks.push_back((stack, copied));
        while (self.stacks.len() > MAX_STACKS || self.frames > MAX_FRAMES)
            && let Some((oldest, _)) = self.stacks.pop_front()
        {
            self.frames -= oldest.frames.len();
            add(&oldest);
        }
    }

    pub fn release(&mut self, mut add: impl FnMut(&Stack)) {
        std::mem::take(self).stacks.iter().for_each(|(stack, _)| add(stack));
    }

    /// Gives `add` only what their copies had.
    pub fn cut_short(&mut self, mut add: impl FnMut(&Stack)) {
        for (Stack { mut frames, .. }, copied) in std::mem::take(self).stacks {
            frames.truncate(copied);
            add(&Stack { frames, is_whole: false });
        }
    }
}
