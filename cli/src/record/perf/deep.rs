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
//! samples shows one of their calls to enter another function. They are taken if both images give
//! the same, or if only one of the two has what the copy has in the anchor's saved registers.

use unwind_cursor::remote::{AddressSpace, Snapshot};
use unwind_cursor::{Context, Error, Frame, Location, UnwindCursor, native};

use super::image::Image;
use crate::record::code::Code;
use crate::record::memory::Excerpt;
use crate::record::walk::{Cursor, ReadStack, Space, Stack, are_same, is_same, walk};

const FIRST_IMAGE: usize = 256 << 10;
const LARGEST_IMAGE: usize = 16 << 20;

/// Where the images often disagree, two that agree may have a change and its undoing between them.
/// So no stack is finished while this many of the last 32 had such a conflict.
const MAX_CONFLICTS: u32 = 4;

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
        let stack = Snapshot::new(copy.address, &copy.bytes, &[]);
        let read_stack = |address: u64, buffer: &mut [u8]| stack.read(address, buffer);
        let mut cursor = Space { code, read_stack }.cursor(context);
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
    /// A bit for each of the last deep samples.
    conflicts: u32,
}

impl DeepStacks {
    /// Takes the thread's next sample, and gives `add` the stacks that are then settled.
    pub fn push(&mut self, code: &Code, time: u64, copied: Copied, mut add: impl FnMut(&Stack)) {
        let Copied { stack, anchor } = copied;
        // Each moment counts, so this comes first.
        let is_after =
            |image: &Image| image.time > time && image.memory.address <= stack.frames[0].sp;
        let lacks_image = anchor.as_ref().filter(|_| !self.later.as_ref().is_some_and(is_after));
        let image = lacks_image.map(|anchor| self.read_image(code, stack.frames[0].sp, anchor));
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
            }
        }
    }

    fn read_image(&mut self, code: &Code, sp: u64, anchor: &Anchor) -> Image {
        const PAGE: u64 = 4096;
        let start = sp - sp % PAGE;
        let known = self.root.checked_sub(start).map(|len| (len + PAGE) as usize);
        let mut len = known.filter(|&len| len <= LARGEST_IMAGE).unwrap_or(FIRST_IMAGE);
        loop {
            let mut image = Image::read(code.thread, super::now(), start, len);
            let may_go_on = image.memory.bytes.len() == len && len < LARGEST_IMAGE;
            match image.callers(code, &anchor.registers) {
                Ok([root, ..]) => self.root = root.sp,
                Err(Error::EndOfCopy(_)) if may_go_on => {
                    len = (4 * len).min(LARGEST_IMAGE);
                    continue;
                }
                _ => {}
            }
            return image;
        }
    }

    /// Gives `add` the stack of the sample that waits, if one does. `next` is the sample after it.
    pub fn settle(&mut self, code: &Code, next: &[Frame], mut add: impl FnMut(&Stack)) {
        let Some((mut stack, anchor)) = self.waiting.take() else { return };
        let (copied, neighbours) = (stack.frames.len(), [&self.previous[..], next]);
        let [earlier, later] = [&mut self.earlier, &mut self.later].map(|image| {
            let image = image.as_mut()?;
            let fits = image.has(&anchor.saved);
            let callers = image.callers(code, &anchor.registers).ok()?;
            let belies = |other: &[Frame]| belies(code, other, &stack.frames[copied - 1], callers);
            (!neighbours.into_iter().any(belies)).then_some((callers, fits))
        });
        let (callers, is_conflict) = match (earlier, later) {
            (Some((one, _)), Some((other, _))) if are_same(one, other) => (Some(one), false),
            (Some((_, true)), Some((_, true))) => (None, true),
            (_, Some((callers, true))) => (Some(callers), false),
            // An image from long ago says little by itself.
            (Some((callers, true)), _) if self.was_previous_deep => (Some(callers), false),
            _ => (None, false),
        };
        self.conflicts = self.conflicts << 1 | u32::from(is_conflict);
        if let Some(callers) = callers.filter(|_| self.conflicts.count_ones() < MAX_CONFLICTS) {
            stack.frames.extend(callers.iter().rev());
            stack.is_whole = true;
        }
        add(&stack);
        stack.frames.truncate(copied);
        (self.previous, self.was_previous_deep) = (stack.frames, true);
    }
}

/// Whether another sample is in one of these calls, but in another function. The image then has
/// that sample's calls, above frames that are dead. `callers` are those of `anchor`, outermost first.
fn belies(code: &Code, other: &[Frame], anchor: &Frame, callers: &[Frame]) -> bool {
    let innermost_shared =
        other.windows(2).filter(|pair| pair[1].sp > anchor.sp).find_map(|pair| {
            let place = callers.partition_point(|caller| caller.sp > pair[1].sp);
            let callee = callers.get(place + 1).unwrap_or(anchor);
            callers
                .get(place)
                .filter(|caller| is_same(caller, &pair[1]))
                .map(|_| [callee, &pair[0]])
        });
    let function = |frame: &Frame| {
        let context: Context = Context::at_instruction(frame.lookup_address(), frame.sp);
        UnwindCursor::remote(code, &context).proc_info().map(|info| info.range).ok()
    };
    innermost_shared
        .is_some_and(|[one, other]| one.ip != other.ip && function(one) != function(other))
}
