//! Lends each stack a [`Memo`]. They are not thread-locals, which may call malloc.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memo::Memo;
use crate::space::ThisProcess;
use crate::space::local::Window;
use crate::sync::{Exclusive, TryLock, bucket};

const SETS: usize = 64;
const WAYS: usize = 4;

/// The top of the stack that each memo serves. A memo is checked against the stack before each use,
/// so a wrong owner costs only time.
static OWNERS: [[AtomicU64; WAYS]; SETS] = [const { [const { AtomicU64::new(0) }; WAYS] }; SETS];
/// 4 MiB of address space. Only the pages that threads use are ever touched.
static SLOTS: [[Slot; WAYS]; SETS] = [const { [const { Slot::new() }; WAYS] }; SETS];

#[repr(C, align(4096))]
struct Slot {
    lock: TryLock,
    memo: UnsafeCell<Memo>,
}

const _: () = assert!(size_of::<Slot>() == 16 << 10);

// SAFETY: `memo` is reached only through a `Loan`, which holds the lock.
unsafe impl Sync for Slot {}

impl Slot {
    const fn new() -> Self {
        Self { lock: TryLock::new(), memo: UnsafeCell::new(Memo::new()) }
    }
}

pub(super) struct Loan {
    slot: &'static Slot,
    _guard: Exclusive<'static>,
}

/// The memo for the stack that holds `sp`, and that stack from `sp` up. `None` for a fiber, and if
/// the memo is in use, as by the trace that a signal has interrupted.
#[inline(always)]
pub(super) fn borrow(space: &ThisProcess, sp: u64) -> Option<(Loan, Window)> {
    let stack = space.own_stack_from(sp)?;
    let stack_top = stack.end();
    let set = bucket(stack_top, SETS);
    let way = OWNERS[set].iter().position(|owner| owner.load(Relaxed) == stack_top);
    let slot = &SLOTS[set][way.or_else(|| claim(&OWNERS[set], stack_top))? % WAYS];
    Some((Loan { slot, _guard: slot.lock.exclude()? }, stack))
}

/// Takes the ways in turn: nothing says when a thread has ended.
#[cold]
fn claim(owners: &[AtomicU64; WAYS], stack_top: u64) -> Option<usize> {
    static TURN: AtomicU64 = AtomicU64::new(0);
    // Checking a memo reads words that may be uninitialised.
    if crate::arch::machine::is_under_valgrind() {
        return None;
    }
    let free = owners.iter().position(|owner| owner.load(Relaxed) == 0);
    let way = free.unwrap_or_else(|| TURN.fetch_add(1, Relaxed) as usize % WAYS);
    owners[way].store(stack_top, Relaxed);
    Some(way)
}

impl Deref for Loan {
    type Target = Memo;

    #[inline(always)]
    fn deref(&self) -> &Memo {
        // SAFETY: This holds the lock.
        unsafe { &*self.slot.memo.get() }
    }
}

impl DerefMut for Loan {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Memo {
        // SAFETY: This holds the lock, and is borrowed mutably.
        unsafe { &mut *self.slot.memo.get() }
    }
}
