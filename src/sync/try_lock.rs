//! A readers-writer lock that can only be tried.

use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed, Release};

const EXCLUSIVE: u64 = 1 << 63;

/// Whoever fails to take it does without. The standard library's would do, but that its guards
/// may touch a thread-local, which can call malloc.
pub struct TryLock {
    /// The number of sharers, or [`EXCLUSIVE`].
    pub(super) state: AtomicU64,
}

/// Held together with others.
pub struct Shared<'a>(&'a TryLock);

/// Held alone.
pub struct Exclusive<'a>(&'a TryLock);

impl TryLock {
    #[inline]
    pub fn share(&self) -> Option<Shared<'_>> {
        let join = |state: u64| (state != EXCLUSIVE).then(|| state + 1);
        self.state.fetch_update(Acquire, Relaxed, join).ok().map(|_| Shared(self))
    }

    #[inline]
    pub fn exclude(&self) -> Option<Exclusive<'_>> {
        self.state.compare_exchange(0, EXCLUSIVE, Acquire, Relaxed).ok().map(|_| Exclusive(self))
    }
}

impl<'a> Exclusive<'a> {
    /// Lets others share the lock, without letting go of it.
    pub fn downgrade(self) -> Shared<'a> {
        let lock = std::mem::ManuallyDrop::new(self).0;
        lock.state.store(1, Release);
        Shared(lock)
    }
}

impl Drop for Shared<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.state.fetch_sub(1, Release);
    }
}

impl Drop for Exclusive<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.state.store(0, Release);
    }
}
