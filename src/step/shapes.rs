//! Keeps the few shapes that fit no rule, such as those of large frames. Reading one from the
//! instructions again could take longer than a profiler's period.

use crate::arch::Arch;
use crate::instructions::{self, SHAPE_WORDS, Shape};
use crate::pc::Pc;
use crate::space::{Permanence, Space};
use crate::sync::{SeqLock, bucket};

/// The address of the space's rule cache with two flags, and the address under which it files the code.
type Key = [u64; 2];
type Slot = SeqLock<{ 2 + SHAPE_WORDS }>;

static SLOTS: [Slot; 512] = [const { Slot::new() }; 512];

/// The frame at `pc`, in a module.
#[inline(never)]
pub(super) fn of<A: Arch>(pc: Pc, space: &impl Space) -> Option<Shape<A>> {
    let key = key(pc, space);
    key.and_then(cached).or_else(|| read(key, pc, space))
}

#[inline(never)]
fn key(pc: Pc, space: &impl Space) -> Option<Key> {
    let cache = std::ptr::from_ref(space.rule_cache()?).addr() as u64 | u64::from(pc.is_exact);
    match space.permanence(pc.instruction()) {
        Permanence::Permanent => Some([cache, pc.address]),
        Permanence::Transient(alias) => Some([cache | 2, alias.translate(pc).address]),
        Permanence::Unknown => None,
    }
}

fn slot(key: Key) -> &'static Slot {
    &SLOTS[bucket(key[1], SLOTS.len())]
}

#[inline(never)]
fn cached<A: Arch>(key: Key) -> Option<Shape<A>> {
    let [first, second, shape @ ..] = slot(key).read()?;
    ([first, second] == key).then(|| Shape::from_words(&shape))
}

#[inline(always)]
fn read<A: Arch>(key: Option<Key>, pc: Pc, space: &impl Space) -> Option<Shape<A>> {
    let shape = space.with_code(pc.instruction(), |code| instructions::shape(code, pc)).ok()?;
    if let (Some(key), Some(shape)) = (key, &shape) {
        keep(key, shape);
    }
    shape
}

#[inline(never)]
fn keep<A: Arch>(key: Key, shape: &Shape<A>) {
    let mut words = [0; 2 + SHAPE_WORDS];
    words[..2].copy_from_slice(&key);
    words[2..].copy_from_slice(&shape.to_words());
    slot(key).write(&words);
}
