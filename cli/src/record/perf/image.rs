//! A thread's whole stack, read while the thread runs.

use unwind_cursor::{Context, Error, Frame};

use super::records::now;
use crate::record::code::Code;
use crate::record::memory::Excerpt;
use crate::record::walk::{MAX_FRAMES, cursor_in, is_same, step};

pub struct Image {
    /// When the reading began.
    pub time: u64,
    /// How long that was after the first of the samples that it serves.
    pub delay: u64,
    pub memory: Excerpt,
    /// The last walk that reached the root, outermost first. The next is likely to join it.
    walked: Vec<Frame>,
}

impl Image {
    pub fn read(thread: u32, sample_time: u64, address: u64, len: usize) -> Self {
        let time = now();
        let memory = Excerpt::read(thread, address, len);
        Self { time, delay: time.saturating_sub(sample_time), memory, walked: Vec::new() }
    }

    /// Whether each of these addresses has its word. No words show nothing.
    pub fn has(&self, words: &[(u64, [u8; 8])]) -> bool {
        let has = |(address, word): &(u64, [u8; 8])| self.memory.get(*address, 8) == Some(word);
        !words.is_empty() && words.iter().all(has)
    }

    /// The callers of `frame`, outermost first, if they lead to the root.
    pub fn callers(&mut self, code: &Code, frame: &Context) -> Result<&[Frame], Error> {
        let (mut cursor, mut new) = (cursor_in(&self.memory, code, frame), Vec::new());
        let mut shared = self.walked.len();
        loop {
            if !step(&mut cursor)? {
                shared = 0;
                break;
            }
            let caller = cursor.frame();
            shared -= self.walked[..shared].iter().rev().take_while(|it| it.sp < caller.sp).count();
            if self.walked[..shared].last().is_some_and(|known| is_same(known, &caller)) {
                break;
            } else if new.len() == MAX_FRAMES {
                return Err(Error::NoProgress);
            }
            new.push(caller);
        }
        self.walked.truncate(shared);
        self.walked.extend(new.iter().rev());
        Ok(&self.walked)
    }
}
