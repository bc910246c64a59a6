//! Ways to share data in which nobody waits, so that a signal handler may interrupt any of them.
//!
//! Each protocol is a file of its own that takes its atomics from here, which lets the model
//! checker compile the same file against its own.

mod readers;
mod seqlock;
mod try_lock;

use std::sync::atomic::{self, AtomicU64};

pub(crate) use readers::{Readers, Reading};
pub(crate) use seqlock::SeqLock;
pub(crate) use try_lock::{Exclusive, Shared, TryLock};

impl<const N: usize> SeqLock<N> {
    pub const fn new() -> Self {
        Self { version: AtomicU64::new(0), words: [const { AtomicU64::new(0) }; N] }
    }
}

impl TryLock {
    pub const fn new() -> Self {
        Self { state: AtomicU64::new(0) }
    }
}

impl<const STRIPES: usize> Readers<STRIPES> {
    pub const fn new() -> Self {
        let stripes = [const { readers::Stripe([const { AtomicU64::new(0) }; 2]) }; STRIPES];
        Self { epoch: AtomicU64::new(0), stripes }
    }
}

/// Spreads `value` over `0..buckets`, which must be a power of two.
#[inline(always)]
pub(crate) fn bucket(value: u64, buckets: usize) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - buckets.ilog2())) as usize
}
