//! The lock-free protocols, in every interleaving that the memory model allows.
//!
//! Each protocol's own source file is compiled here against loom's atomics.

#![allow(dead_code, reason = "each model uses only a part of its protocol")]

#[path = "../src/sync/readers.rs"]
mod readers;
#[path = "../src/sync/seqlock.rs"]
mod seqlock;
#[path = "../src/cache/set.rs"]
mod set;
#[path = "../src/sync/try_lock.rs"]
mod try_lock;

use std::array::from_fn;
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{self, AtomicU64, Ordering};
use loom::thread;
use set::Set;

fn zero<T>(_: T) -> AtomicU64 {
    AtomicU64::new(0)
}

/// Runs each of `threads` on the same state, in every way, and then `after` on what is left.
fn model<T: 'static>(new: fn() -> T, threads: &'static [fn(&T)], after: fn(&T)) {
    let mut model = loom::model::Builder::new();
    // The model is the same on every machine, so the slow builds need not search it all.
    let is_slow = cfg!(debug_assertions) || support::process::emulator().is_some();
    model.preemption_bound = Some(if is_slow { 1 } else { 3 });
    model.check(move || {
        let state = Arc::new(new());
        let spawn = |body: &'static fn(&T)| {
            let state = state.clone();
            thread::spawn(move || body(&state))
        };
        let threads: Vec<_> = threads.iter().map(spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        after(&state);
    });
}

#[test]
fn a_cache_set_never_gives_one_tag_anothers_rule() {
    fn value_of(tag: u64) -> u32 {
        tag as u32 * 100
    }
    type Ways = [AtomicU64; set::WAYS];
    fn check(ways: &Ways) {
        assert!(
            [1, 2]
                .into_iter()
                .all(|tag| Set(ways).get(tag).is_none_or(|value| value == value_of(tag)))
        );
    }
    model::<Ways>(
        || from_fn(zero),
        &[
            |ways| Set(ways).insert(0, 1, value_of(1)),
            |ways| Set(ways).insert(0, 2, value_of(2)),
            check,
        ],
        |ways| {
            check(ways);
            assert!(Set(ways).get(1).or(Set(ways).get(2)).is_some());
        },
    );
}

#[test]
fn a_sequence_lock_is_read_whole_or_not_at_all() {
    model::<seqlock::SeqLock<2>>(
        || seqlock::SeqLock { version: zero(()), words: from_fn(zero) },
        &[
            |lock| _ = lock.write(&[1, 1]),
            |lock| _ = lock.write(&[2, 2]),
            |lock| assert!(lock.read().is_none_or(|[first, second]| first == second)),
        ],
        |lock| assert!(matches!(lock.read(), Some([1, 1] | [2, 2]))),
    );
}

#[test]
fn a_try_lock_keeps_readers_from_a_writer() {
    type Guarded = (try_lock::TryLock, UnsafeCell<u32>);
    // loom fails any access to the cell that races with another.
    fn read((lock, cell): &Guarded) {
        lock.share().inspect(|_| cell.with(drop));
    }
    fn write((lock, cell): &Guarded) {
        lock.exclude().inspect(|_| cell.with_mut(drop));
    }
    fn write_then_read((lock, cell): &Guarded) {
        if let Some(exclusive) = lock.exclude() {
            cell.with_mut(drop);
            let _shared = exclusive.downgrade();
            cell.with(drop);
        }
    }
    model(
        || (try_lock::TryLock { state: zero(()) }, UnsafeCell::new(0)),
        &[read, write, write_then_read],
        |(lock, _)| assert!(lock.exclude().is_some()),
    );
}

#[test]
fn data_is_freed_only_when_no_reader_can_reach_it() {
    struct Published {
        readers: readers::Readers<1>,
        root: AtomicU64,
        versions: [UnsafeCell<()>; 3],
    }
    fn read(data: &Published) {
        let _reading = data.readers.enter(0);
        data.versions[data.root.load(Ordering::Acquire) as usize].with(drop);
    }
    fn replace_twice(data: &Published) {
        let mut retired = Vec::new();
        for version in 1..3 {
            data.root.store(version, Ordering::Release);
            retired.push((data.readers.safe_epoch(), version as usize - 1));
            data.readers.try_advance();
            let epoch = data.readers.try_advance();
            for (_, old) in retired.extract_if(.., |(safe_from, _)| *safe_from <= epoch) {
                data.versions[old].with_mut(drop);
            }
        }
    }
    model(
        || Published {
            readers: readers::Readers {
                epoch: zero(()),
                stripes: [readers::Stripe(from_fn(zero))],
            },
            root: zero(()),
            versions: from_fn(|_| UnsafeCell::new(())),
        },
        &[read, replace_twice],
        |data| {
            let safe_from = data.readers.safe_epoch();
            data.readers.try_advance();
            assert_eq!(data.readers.try_advance(), safe_from);
        },
    );
}
