//! Whether someone has said that the heap may be damaged. `_dl_find_object` keeps tables there, and
//! follows their pointers unchecked.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// High half: the process ID. Low half: how many callers have marked the heap as damaged. With the
/// ID, a forked child has none of its parent's marks.
static STATE: AtomicU64 = AtomicU64::new(0);

/// While one exists, modules are found without trusting the heap.
pub(super) struct DamagedHeap(());

impl DamagedHeap {
    pub fn mark() -> Self {
        change(1);
        Self(())
    }

    #[inline]
    pub fn is_marked() -> bool {
        let state = STATE.load(Relaxed);
        state != 0 && count_in(state) != 0
    }
}

impl Drop for DamagedHeap {
    fn drop(&mut self) {
        change(-1);
    }
}

#[cold]
fn count_in(state: u64) -> u32 {
    if (state >> 32) as u32 == std::process::id() { state as u32 } else { 0 }
}

fn change(by: i32) {
    let _ = STATE.fetch_update(Relaxed, Relaxed, |state| {
        Some(match count_in(state).saturating_add_signed(by) {
            0 => 0,
            count => u64::from(std::process::id()) << 32 | u64::from(count),
        })
    });
}
