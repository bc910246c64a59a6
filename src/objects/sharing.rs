//! Sharing between threads, in a process that may fork or panic in the middle of it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, TryLockError, Weak};

/// Tells this thread from the others that live, without a system call.
fn thread_mark() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// A mutex that is refused where waiting for it would never end.
pub(crate) struct ForkSafeMutex<T> {
    value: Mutex<T>,
    /// The last process to have locked it. In any other, its holder may be a thread that `fork` has
    /// left behind.
    process: AtomicU32,
    /// The thread that holds it, which may come back from a panic hook.
    holder: AtomicUsize,
}

impl<T> ForkSafeMutex<T> {
    pub const fn new(value: T) -> Self {
        Self { value: Mutex::new(value), process: AtomicU32::new(0), holder: AtomicUsize::new(0) }
    }

    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> Option<R> {
        struct Holding<'a>(&'a AtomicUsize);
        impl Drop for Holding<'_> {
            fn drop(&mut self) {
                self.0.store(0, Relaxed);
            }
        }
        let (process, thread) = (std::process::id(), thread_mark());
        // Before its first use, no process has locked it.
        let _ = self.process.compare_exchange(0, process, Relaxed, Relaxed);
        let mut value = match self.value.try_lock() {
            Ok(value) => value,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(_)
                if self.process.load(Relaxed) != process || self.holder.load(Relaxed) == thread =>
            {
                return None;
            }
            Err(_) => self.value.lock().unwrap_or_else(PoisonError::into_inner),
        };
        self.process.store(process, Relaxed);
        self.holder.store(thread, Relaxed);
        let _holding = Holding(&self.holder);
        Some(body(&mut value))
    }
}

/// Finds the values that somebody still has. It keeps none of them alive.
pub(crate) struct Registry<K, V>(ForkSafeMutex<Option<HashMap<K, Weak<V>>>>);

impl<K: Eq + Hash, V> Registry<K, V> {
    pub const fn new() -> Self {
        Self(ForkSafeMutex::new(None))
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.with(|known| known.as_ref()?.get(key)?.upgrade())?
    }

    /// The value that is there if it `is_usable`, and else `value`, which takes its place.
    pub fn share(&self, key: K, value: V, is_usable: impl FnOnce(&V) -> bool) -> Arc<V> {
        let value = Arc::new(value);
        let other = self.0.with(|known| {
            let known = known.get_or_insert_default();
            if let Some(other) = known.get(&key).and_then(Weak::upgrade)
                && is_usable(&other)
            {
                return Some(other);
            }
            if known.len() == known.capacity() {
                known.retain(|_, value| value.strong_count() > 0);
                known.reserve(known.len());
            }
            known.insert(key, Arc::downgrade(&value));
            None
        });
        other.flatten().unwrap_or(value)
    }
}

/// Unlike `get_or_init`, this holds no lock while it builds, which a forked child would inherit.
pub(crate) fn get_or_build<T>(cell: &OnceLock<T>, build: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let built = build();
        cell.get_or_init(|| built)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutex_is_refused_to_its_holder_and_waited_for_by_others() {
        let count = ForkSafeMutex::new(0);
        assert_eq!(count.with(|_| count.with(|_| ())), Some(None));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..1000).for_each(|_| count.with(|count| *count += 1).unwrap()));
            }
        });
        assert_eq!(count.with(|count| *count), Some(4000));
    }

    #[test]
    fn a_registry_shares_a_value_only_while_it_lives_and_is_usable() {
        let registry = Registry::new();
        let first = registry.share("key", 1, |_| true);
        assert_eq!(*registry.share("key", 2, |_| true), 1);
        assert_eq!(*registry.share("key", 3, |_| false), 3);
        assert_eq!((registry.get(&"key"), *first), (None, 1));
    }
}
