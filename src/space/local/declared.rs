//! Stacks that the program vouches for: a bit for each page.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::window::Window;
use crate::sys::{PAGE, Pages};

/// The addresses that one word covers.
const WORD_SPAN: u64 = 64 * PAGE;
/// 128 KiB, for 4 GiB of addresses.
type Bitmap = [AtomicU64; 1 << 14];
/// For 48 bits of address.
type Directory = [AtomicPtr<Bitmap>; 1 << 16];

static DIRECTORY: AtomicPtr<Directory> = AtomicPtr::new(null_mut());

/// Lets walks read a fiber's stack without asking the kernel about each page. Signal-safe.
///
/// It changes no result, and takes a bit of memory for each page. Leave out any guard.
///
/// # Safety
///
/// The `len` bytes at `start` must stay readable until [`withdraw_stack`] has been called for
/// them, and any walk on them has ended.
pub unsafe fn declare_stack(start: *const u8, len: usize) {
    for_each_word(start, len, true, |word, pages| _ = word.fetch_or(pages, Relaxed));
}

/// Undoes [`declare_stack`]. Call it before the stack is freed or protected. Signal-safe.
pub fn withdraw_stack(start: *const u8, len: usize) {
    for_each_word(start, len, false, |word, pages| _ = word.fetch_and(!pages, Relaxed));
}

/// With the bits of all the pages that have one of these bytes.
fn for_each_word(start: *const u8, len: usize, may_map: bool, change: impl Fn(&AtomicU64, u64)) {
    let (mut address, end) =
        (start.addr() as u64, start.addr().saturating_add(len).min(1 << 48) as u64);
    while address < end {
        let last = (address | (WORD_SPAN - 1)).min(end - 1);
        if let Some(word) = word_for(address, may_map) {
            change(
                word,
                (u64::MAX << (address / PAGE % 64)) & (u64::MAX >> (63 - last / PAGE % 64)),
            );
        }
        address = last + 1;
    }
}

/// The declared pages around `address`, as far as one word tells.
#[inline]
pub(super) fn around(address: u64) -> Option<Window> {
    let (pages, bit) = (word_for(address, false)?.load(Relaxed), address / PAGE % 64);
    let (below, above) = ((pages << (63 - bit)).leading_ones(), (pages >> bit).trailing_ones());
    let page = address & !(PAGE - 1);
    // SAFETY: Whoever declared these pages has vouched for them.
    let window = unsafe {
        Window::new(page + PAGE - u64::from(below) * PAGE..page + u64::from(above) * PAGE)
    };
    window.holds(address).then_some(window)
}

#[inline(always)]
fn word_for(address: u64, may_map: bool) -> Option<&'static AtomicU64> {
    // SAFETY: Both are arrays of atomics, and only `follow` stores these pointers.
    let bitmap = unsafe {
        let directory = follow(&DIRECTORY, may_map)?;
        follow(directory.get((address >> 32) as usize)?, may_map)?
    };
    Some(&bitmap[(address / WORD_SPAN) as usize % bitmap.len()])
}

/// # Safety
///
/// Zeros must be a valid `T`, and nothing else may write to `link`.
#[inline(always)]
unsafe fn follow<T>(link: &AtomicPtr<T>, may_map: bool) -> Option<&'static T> {
    if may_map && link.load(Relaxed).is_null() {
        let pages = Pages::with_bytes(size_of::<T>()).ok()?;
        if link.compare_exchange(null_mut(), pages.as_ptr().cast(), AcqRel, Acquire).is_ok() {
            std::mem::forget(pages);
        }
    }
    // SAFETY: It is null, or leads to pages that stay mapped.
    unsafe { link.load(Acquire).as_ref() }
}
