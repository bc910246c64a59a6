//! From a thread's registers and memory to its frames.

use std::sync::LazyLock;

use unwind_cursor::remote::{AddressSpace, Process, Remote, RemoteModule, Snapshot};
use unwind_cursor::{Context, Error, FoundBy, Frame, UnwindCursor, native};

use super::code::Code;
use super::memory::Excerpt;

/// What 8 MiB of the smallest frames come to.
pub const MAX_FRAMES: usize = 1 << 19;

#[derive(Default)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether the last is the thread's root.
    pub is_whole: bool,
}

/// A process's code, and a way to read one of its stacks.
#[derive(Clone, Copy)]
pub struct Space<'a, R> {
    pub code: &'a Code,
    pub read_stack: R,
}

pub trait ReadStack: Fn(u64, &mut [u8]) -> Result<(), Error> + Copy {}
impl<R: Fn(u64, &mut [u8]) -> Result<(), Error> + Copy> ReadStack for R {}

pub type Cursor<'a, R> = UnwindCursor<Remote<Space<'a, R>>>;

impl<'a, R: ReadStack> Space<'a, R> {
    pub fn cursor(self, context: &Context) -> Cursor<'a, R> {
        UnwindCursor::remote(self, context)
    }
}

/// A walk that needs more of the stack than `copy` has ends with [`Error::EndOfCopy`].
pub fn cursor_in<'a>(
    copy: &'a Excerpt,
    code: &'a Code,
    context: &Context,
) -> Cursor<'a, impl ReadStack + use<'a>> {
    let stack = Snapshot::new(copy.address, &copy.bytes, &[]);
    let read_stack = move |address: u64, buffer: &mut [u8]| stack.read(address, buffer);
    Space { code, read_stack }.cursor(context)
}

/// Walks as far as it can, and leaves `cursor` at the last frame. Also returns what stopped it.
pub fn walk<R: ReadStack>(cursor: &mut Cursor<'_, R>) -> (Stack, Option<Error>) {
    let mut frames = Vec::with_capacity(64);
    loop {
        frames.push(cursor.frame());
        match step(cursor) {
            Ok(true) if frames.len() < MAX_FRAMES => {}
            Ok(has_more) => return (Stack { frames, is_whole: !has_more }, None),
            Err(error) => return (Stack { frames, is_whole: false }, Some(error)),
        }
    }
}

/// As the cursor's own, but it knows more kinds of root.
#[inline]
pub fn step<R: ReadStack>(cursor: &mut Cursor<'_, R>) -> Result<bool, Error> {
    cursor.step().or_else(|error| if is_root(cursor, error) { Ok(false) } else { Err(error) })
}

/// Go and some fiber libraries end a stack with a zero, and have no CFI to say so.
fn is_root<R: ReadStack>(cursor: &Cursor<'_, R>, error: Error) -> bool {
    // A goroutine's last frame record has a return address that follows no call.
    let is_last_record = |address: u64| {
        let (space, mut record) = (cursor.space(), [[0; 8]; 2]);
        let is_read = space.read(address, record.as_flattened_mut()).is_ok();
        let [next, caller] = record.map(u64::from_le_bytes);
        is_read && next == 0 && space.module_at(caller).is_some()
    };
    match cursor.found_by() {
        FoundBy::FramePointer => {
            cursor.get_reg(native::FP).is_ok_and(|fp| fp == 0 || is_last_record(fp))
        }
        _ => error == Error::NullReturnAddress && !cursor.is_guessed(),
    }
}

/// Whether two walks have met the same frame, however each found it.
pub fn is_same(one: &Frame, other: &Frame) -> bool {
    (one.ip, one.sp) == (other.ip, other.sp)
}

pub fn are_same(one: &[Frame], other: &[Frame]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
}

impl<R: ReadStack> AddressSpace for Space<'_, R> {
    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        (self.read_stack)(address, buffer)
            .or_else(|error| self.code.read(address, buffer).or(Err(error)))
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        self.code.module_at(address)
    }

    fn is_executable(&self, address: u64) -> bool {
        self.code.is_executable(address)
    }

    fn signature_bits(&self) -> u64 {
        // The kernel has one size of address for all processes.
        static BITS: LazyLock<Option<u64>> =
            LazyLock::new(|| Some(Process::open(std::process::id()).ok()?.signature_bits()));
        BITS.unwrap_or(self.code.signature_bits())
    }
}
