//! Publishes the tree of generated code to walkers, which take no lock.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::Code;
use super::tree::{Node, Tree};
use crate::sync::{Readers, Reading, bucket};
use crate::sys;

const STRIPES: usize = 16;

/// The root of [`Versions::current`], or null.
static ROOT: AtomicPtr<Node> = AtomicPtr::new(std::ptr::null_mut());
static READERS: Readers<STRIPES> = Readers::new();
static VERSIONS: Mutex<Versions> = Mutex::new(Versions { current: None, retired: VecDeque::new() });

struct Versions {
    current: Tree,
    /// Trees that a walker may still be in, each with the epoch from which none can be.
    retired: VecDeque<(u64, Tree)>,
}

/// Registered code, which is not freed while this lives.
pub(crate) struct Found {
    code: &'static Code,
    _reading: Reading<'static>,
}

impl Found {
    pub fn code(&self) -> &Code {
        self.code
    }
}

/// The registered code that holds `address`.
#[inline(never)]
pub(crate) fn find(address: u64) -> Option<Found> {
    if ROOT.load(Ordering::Relaxed).is_null() {
        return None;
    }
    let reading = READERS.enter(bucket(sys::thread_descriptor(), STRIPES));
    // SAFETY: A tree is immutable, and is not dropped while a reader that could have loaded its
    // root is counted. This one is for as long as the reference can be reached.
    let root = unsafe { ROOT.load(Ordering::Acquire).as_ref() }?;
    Some(Found { code: root.overlapping(address, address)?, _reading: reading })
}

/// Replaces the tree with what `change` makes of it. Waits for other writers, never for a walker.
pub(crate) fn update<E>(change: impl FnOnce(&Tree) -> Result<Tree, E>) -> Result<(), E> {
    let mut versions = VERSIONS.lock().unwrap_or_else(PoisonError::into_inner);
    let new = change(&versions.current)?;
    ROOT.store(new.as_ref().map_or(std::ptr::null(), Arc::as_ptr).cast_mut(), Ordering::Release);
    let old = std::mem::replace(&mut versions.current, new);
    versions.retired.push_back((READERS.safe_epoch(), old));

    READERS.try_advance();
    let epoch = READERS.try_advance();
    let unreachable = versions.retired.partition_point(|&(safe_from, _)| safe_from <= epoch);
    versions.retired.drain(..unreachable);
    Ok(())
}
