//! Finishes the stacks that are deeper than perf's copy.
//!
//! The copy ends at some frame, the *anchor*. Its callers are in the thread's memory, but that can
//! only be read a moment later, and the thread may have returned by then. So a sample is set
//! between two [`Image`]s of the stack, and between two other samples:
//!
//! ```text
//! sample   image        SAMPLE   image        sample
//! ---+-------+------------+--------+------------+--->  time
//! ```
//!
//! An image gives the anchor's callers if they lead to the root, and if neither of the other
//! samples belies them. They are taken if both images give the same, but for calls that are known
//! to be wrong, and no recent sample refutes them. Or they are taken from the only image that
//! *fits*: it has the anchor's saved registers as the copy has them, and no call that is known to be
//! wrong. [`Steadiness`] has the last word.

use unwind_cursor::remote::AddressSpace;
use unwind_cursor::{Context, Error, Frame, Location, native};

use super::callees::{Callees, belies};
use super::image::Image;
use super::steadiness::Steadiness;
use crate::record::code::Code;
use crate::record::memory::Excerpt;
use crate::record::walk::{Cursor, ReadStack, Stack, cursor_in, walk};

const FIRST_IMAGE: usize = 256 << 10;
const LARGEST_IMAGE: usize = 16 << 20;

/// What a sample's copy gives.
pub struct Copied {
    stack: Stack,
    anchor: Option<Anchor>,
}

/// The last frame of a copy that ends too soon.
struct Anchor {
    registers: Box<Context>,
    /// The slots in which its callees have saved those, with what the copy has there. They stay
    /// the same for as long as the call lasts.
    saved: Vec<(u64, [u8; 8])>,
}

impl Copied {
    pub fn walk(code: &Code, context: &Context, copy: &Excerpt) -> Self {
        let mut cursor = cursor_in(copy, code, context);
        let (stack, error) = walk(&mut cursor);
        Self {
            stack,
            anchor: matches!(error, Some(Error::EndOfCopy(_))).then(|| Anchor::at(&cursor)),
        }
    }

    pub fn is_deep(&self) -> bool {
        self.anchor.is_some()
    }
}

impl Anchor {
    fn at<R: ReadStack>(cursor: &Cursor<'_, R>) -> Self {
        let start = if cursor.ip_is_exact() { Context::at_instruction } else { Context::in_call };
        let (mut registers, mut saved) = (Box::new(start(cursor.ip(), cursor.sp())), Vec::new());
        for &register in native::ALL {
            let _ = cursor.get_reg(register).and_then(|value| registers.set_reg(register, value));
            let mut word = [0; 8];
            if let Ok(Location::Memory(slot)) = cursor.reg_location(register)
                && cursor.space().read(slot, &mut word).is_ok()
            {
                saved.push((slot, word));
            }
        }
        Self { registers, saved }
    }
}

/// A stack from a copy, and the callers that the images give it, outermost first.
struct Proposal {
    stack: Stack,
    callers: Vec<Frame>,
}

impl Proposal {
    fn into_stack(mut self, is_believed: bool) -> Stack {
        if is_believed {
            self.stack.frames.extend(self.callers.iter().rev());
            self.stack.is_whole = true;
        }
        self.stack
    }
}

/// The state of one thread.
#[derive(Default)]
pub struct DeepStacks {
    /// The last sample, if it was deep. It waits for the next.
    waiting: Option<(Stack, Anchor)>,
    /// What the copy gave of the sample before that, or of the last if none waits.
    previous: Vec<Frame>,
    was_previous_deep: bool,
    /// The last two images. The later was read after the sample that waits.
    earlier: Option<Image>,
    later: Option<Image>,
    /// The stack pointer of the root, when that was last reached.
    root: u64,
    /// Whether the largest image has not reached it, since the last sample that was not deep.
    is_bottomless: bool,
    callees: Callees,
    steadiness: Steadiness<Proposal>,
}

impl DeepStacks {
    /// Takes the thread's next sample, and gives `add` the stacks that are then settled.
    pub fn push(&mut self, code: &Code, time: u64, copied: Copied, mut add: impl FnMut(&Stack)) {
        let Copied { stack, anchor } = copied;
        // Each moment counts, so this comes first.
        let is_after =
            |image: &Image| image.time > time && image.memory.address <= stack.frames[0].sp;
        let lacks_image = anchor.as_ref().filter(|_| !self.later.as_ref().is_some_and(is_after));
        let image =
            lacks_image.map(|anchor| self.read_image(code, time, stack.frames[0].sp, anchor));
        if anchor.is_some() || self.later.is_some() {
            self.callees.note(code, &stack.frames);
        }
        self.settle(code, &stack.frames, &mut add);
        if let Some(image) = image {
            let earlier = self.later.replace(image);
            // Samples that are handled late share the two images that they lie between.
            if earlier.as_ref().is_some_and(|it| it.time < time) {
                self.earlier = earlier;
            }
        }
        match anchor {
            Some(anchor) => self.waiting = Some((stack, anchor)),
            None => {
                add(&stack);
                (self.previous, self.was_previous_deep) = (stack.frames, false);
                self.is_bottomless = false;
            }
        }
    }

    /// Whether its last images have agreed.
    pub fn is_steady(&self) -> bool {
        self.steadiness.has_full_credit()
    }

    fn read_image(&mut self, code: &Code, time: u64, sp: u64, anchor: &Anchor) -> Image {
        const PAGE: u64 = 4096;
        // It begins as deep as the last did, since it must serve the next sample too.
        let last =
            self.later.as_ref().map(|image| &image.memory).filter(|it| it.get(sp, 1).is_some());
        let start = last.map_or(sp - sp % PAGE, |memory| memory.address);
        let known = self.root.checked_sub(start).map(|len| (len + PAGE) as usize);
        let mut len = known.filter(|&len| len <= LARGEST_IMAGE).unwrap_or(FIRST_IMAGE);
        loop {
            let mut image = Image::read(code.thread, time, start, len);
            let may_go_on = image.memory.bytes.len() == len && !self.is_bottomless;
            match image.callers(code, &anchor.registers) {
                Ok([root, ..]) => self.root = root.sp,
                Err(Error::EndOfCopy(_)) if len == LARGEST_IMAGE => self.is_bottomless = true,
                Err(Error::EndOfCopy(_)) if may_go_on => {
                    len = (4 * len).min(LARGEST_IMAGE);
                    continue;
                }
                _ => {}
            }
            return image;
        }
    }

    /// Gives `add` every stack that is still held.
    pub fn flush(&mut self, code: &Code, mut add: impl FnMut(&Stack)) {
        self.settle(code, &[], &mut add);
        while let Some((proposal, is_believed)) = self.steadiness.release() {
            add(&proposal.into_stack(is_believed));
        }
    }

    /// Finishes the sample that waits, if one does. `next` is the sample after it.
    fn settle(&mut self, code: &Code, next: &[Frame], mut add: impl FnMut(&Stack)) {
        let Some((stack, anchor)) = self.waiting.take() else { return };
        let callers = self.callers(code, &stack.frames[stack.frames.len() - 1], &anchor, next);
        (self.previous, self.was_previous_deep) = (stack.frames.clone(), true);
        match callers.zip(self.later.as_ref()) {
            Some((callers, image)) => {
                let frames = stack.frames.capacity() + callers.capacity();
                self.steadiness.hold(Proposal { stack, callers }, frames, image.delay);
            }
            None => add(&stack),
        }
        while let Some((proposal, is_believed)) = self.steadiness.release_if_due() {
            add(&proposal.into_stack(is_believed));
        }
    }

    /// Those of the anchor, which is `frame`, outermost first.
    fn callers(
        &mut self,
        code: &Code,
        frame: &Frame,
        anchor: &Anchor,
        next: &[Frame],
    ) -> Option<Vec<Frame>> {
        let Self { earlier, later, previous, callees, steadiness, .. } = self;
        let time = later.as_ref()?.time;
        let [earlier, later] = [earlier, later].map(|image| {
            let image = image.as_mut()?;
            let has_saved = image.has(&anchor.saved);
            let callers = image.callers(code, &anchor.registers).ok()?;
            let is_belied = [previous, next].iter().any(|it| belies(code, it, frame, callers));
            (!is_belied).then_some((callers, has_saved))
        });
        if let (Some((one, _)), Some((other, _))) = (earlier, later)
            && let Some(callers) = callees.reconcile(code, frame, one, other)
        {
            steadiness.note(time, false);
            // Both may have been read after the anchor had returned.
            return (!callees.has_just_refuted(frame, &callers)).then_some(callers);
        }
        let fits = |&(callers, has_saved): &(&[Frame], bool)| {
            has_saved && !callees.refutes_any(frame, callers)
        };
        match (earlier.filter(fits), later.filter(fits)) {
            (Some(_), Some(_)) => {
                steadiness.note(time, true);
                None
            }
            (None, Some((callers, _))) => Some(callers.into()),
            // An image from long ago says little by itself.
            (Some((callers, _)), None) if self.was_previous_deep => Some(callers.into()),
            _ => None,
        }
    }
}
