//! Buffers that are too large for a handler's stack.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use super::pages::Pages;
use crate::error::Error;
use crate::sync::{Exclusive, TryLock};

const SIZE: usize = 16 << 10;

/// They are part of the program, so a process that has no address left still has them.
static SLOTS: [Slot; 16] =
    [const { Slot { lock: TryLock::new(), bytes: UnsafeCell::new([0; SIZE]) } }; 16];

pub(crate) struct Slot {
    lock: TryLock,
    bytes: UnsafeCell<[u8; SIZE]>,
}

// SAFETY: `bytes` is reached only under the lock.
unsafe impl Sync for Slot {}

/// 16 KiB, which hold anything at first.
pub(crate) enum Scratch {
    Static { slot: &'static Slot, _guard: Exclusive<'static> },
    Mapped(Pages),
}

impl Scratch {
    #[inline(never)]
    pub fn new() -> Result<Self, Error> {
        let take = |slot: &'static Slot| Some(Self::Static { slot, _guard: slot.lock.exclude()? });
        match SLOTS.iter().find_map(take) {
            Some(scratch) => Ok(scratch),
            None => Pages::with_bytes(SIZE).map(Self::Mapped),
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            // SAFETY: This holds the lock.
            Self::Static { slot, .. } => unsafe { &*slot.bytes.get() },
            Self::Mapped(pages) => pages.bytes(),
        }
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: This holds the lock, and is borrowed mutably.
            Self::Static { slot, .. } => unsafe { &mut *slot.bytes.get() },
            Self::Mapped(pages) => pages.bytes_mut(),
        }
    }
}
