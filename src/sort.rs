//! Sorting inside a signal handler. The standard library's sorts allocate, or take kilobytes of stack.

/// The scratch space that a sort needs besides a second copy of its input.
pub(crate) const EXTRA_WORDS: usize = 256;

/// Sorts the first `len` of `words` by their low 32 bits, stably and in linear time.
/// `words` must be at least `2 * len + EXTRA_WORDS` long.
pub(crate) fn sort_by_low_half(words: &mut [u64], len: usize) {
    let (mut from, rest) = words.split_at_mut(len);
    let (mut to, rest) = rest.split_at_mut(len);
    let Some(next_place) = rest.first_chunk_mut::<EXTRA_WORDS>() else { return };
    // An even number of passes leaves the result where the input was.
    for shift in [0, 8, 16, 24] {
        let digit = |word: u64| usize::from((word >> shift) as u8);
        next_place.fill(0);
        for &word in from.iter() {
            next_place[digit(word)] += 1;
        }
        let mut total = 0;
        for place in next_place.iter_mut() {
            (*place, total) = (total, total + *place);
        }
        for &word in from.iter() {
            to[next_place[digit(word)] as usize] = word;
            next_place[digit(word)] += 1;
        }
        (from, to) = (to, from);
    }
}
