//! A frame in two rules of 30 bits. A trace needs only the first.
//!
//! ```text
//!        29       18 17        5    4       3         2        1       0
//! link   | size / 16 | anchor / 8 | 1 | has saves | from x29 | x29 | x30 |
//!
//!        29    25 24    20 19   18 17      10 9         0
//! saves  | first x | first d | order | d8..d15 | x19..x28 |
//! ```
//!
//! x30 is at `cfa - anchor` and x29 directly under it, each if its bit is set. The other saved
//! registers form two runs, x and d. Each starts some words from the anchor and goes on in an
//! [`Order`].

use super::{ALL, Aarch64, D8, PC, X19, X29};
use crate::arch::{Field, Layout, Link, Rule, Save};
use crate::registers::{Register, RegisterMask};

const SAVES_X30: Field = Field::new(0, 1);
const SAVES_X29: Field = Field::new(1, 1);
const FROM_X29: Field = Field::new(2, 1);
const HAS_SAVES: Field = Field::new(3, 1);
/// Keeps the empty frame of a leaf apart from the special rules.
const IS_FRAME: Field = Field::new(4, 1);
const ANCHOR_WORDS: Field = Field::new(5, 13);
const SIZE_PAIRS: Field = Field::new(18, 12);

const ORDER: Field = Field::new(18, 2);

/// Consecutive registers of one kind, of which a frame saves some.
struct Run {
    base: Register,
    saved: Field,
    /// The depth of the first saved register, in words from the anchor, plus [`FIRST_BIAS`].
    first: Field,
}

const RUNS: [Run; 2] = [
    Run { base: X19, saved: Field::new(0, 10), first: Field::new(25, 5) },
    Run { base: D8, saved: Field::new(10, 8), first: Field::new(20, 5) },
];
const FIRST_BIAS: u64 = 16;

#[derive(Clone, Copy)]
enum Order {
    /// Upwards, with a slot for every register: gcc leaves holes where it delays a save.
    UpByNumber,
    /// Upwards, without holes: gcc, when it skips a register.
    Up,
    /// Downwards: LLVM.
    Down,
    /// Downwards, but a last register without a partner takes the lower slot of its pair: LLVM.
    DownInPairs,
}

const ORDERS: [Order; 4] = [Order::UpByNumber, Order::Up, Order::Down, Order::DownInPairs];

pub(super) fn pack(layout: &Layout<Aarch64>) -> Option<(Rule, Rule)> {
    let (x30, x29) = (layout.depths[PC.index()], layout.depths[X29.index()]);
    let anchor = match (x30, x29) {
        (0, 0) => RUNS.iter().find_map(|run| run.first_depth(layout)).unwrap_or(0),
        (0, _) => x29 - 8,
        _ => (x29 == 0 || x29 == x30 + 8).then_some(x30)?,
    };
    if !layout.size.is_multiple_of(16) {
        return None;
    }
    let has_saves = RUNS.iter().any(|run| run.first_depth(layout).is_some());
    let link = Rule::from_bits(
        SIZE_PAIRS.put(layout.size / 16)?
            | ANCHOR_WORDS.put(anchor / 8)?
            | IS_FRAME.put(1)?
            | HAS_SAVES.put(has_saves.into())?
            | FROM_X29.put(layout.from_fp.into())?
            | SAVES_X29.put((x29 != 0).into())?
            | SAVES_X30.put((x30 != 0).into())?,
    );
    Some((link, pack_saves(layout, link, anchor).unwrap_or(Rule::UNPACKED)))
}

/// Tries each order, and keeps the one that gives the layout back.
fn pack_saves(layout: &Layout<Aarch64>, link: Rule, anchor: u64) -> Option<Rule> {
    let mut bits = 0;
    for run in &RUNS {
        let saved = run
            .depths(layout)
            .iter()
            .rev()
            .fold(0, |bits, &depth| 2 * bits + u64::from(depth != 0));
        let first =
            (run.first_depth(layout).unwrap_or(anchor) / 8 + FIRST_BIAS).checked_sub(anchor / 8)?;
        // A zero here could make the rule equal one of the special ones.
        bits |= run.saved.put(saved)? | run.first.put(first).filter(|&field| field != 0)?;
    }
    (0..ORDERS.len() as u64)
        .filter_map(|order| Some(Rule::from_bits(bits | ORDER.put(order)?)))
        .find(|&rule| {
            let mut agrees = true;
            saves(link, rule, |register, save| {
                agrees &= layout.depths[register.index()] == save.depth
            });
            agrees
        })
}

impl Run {
    fn depths<'a>(&self, layout: &'a Layout<Aarch64>) -> &'a [u64] {
        &layout.depths[self.base.index()..][..self.saved.width()]
    }

    fn first_depth(&self, layout: &Layout<Aarch64>) -> Option<u64> {
        self.depths(layout).iter().copied().find(|&depth| depth != 0)
    }
}

#[inline(always)]
pub(super) fn link(rule: Rule) -> Link {
    let (size, anchor) = (SIZE_PAIRS.get(rule) * 16, ANCHOR_WORDS.get(rule) * 8);
    Link {
        from_fp: FROM_X29.get(rule) != 0,
        above_sp: size,
        above_fp: size,
        ip: Save { is_saved: SAVES_X30.get(rule) != 0, depth: anchor },
        fp: Save { is_saved: SAVES_X29.get(rule) != 0, depth: anchor + 8 },
        has_record: FROM_X29.get(rule) & SAVES_X29.get(rule) & SAVES_X30.get(rule) != 0
            && anchor + 8 == size,
    }
}

#[inline(always)]
pub(super) fn has_saves(link: Rule) -> bool {
    HAS_SAVES.get(link) != 0
}

#[inline(always)]
pub(super) fn saves(link: Rule, rule: Rule, mut save: impl FnMut(Register, Save)) -> RegisterMask {
    let order = ORDERS[ORDER.get(rule) as usize];
    for run in &RUNS {
        let mut left = run.saved.get(rule);
        let first_number = i64::from(left.trailing_zeros());
        let first_words = (ANCHOR_WORDS.get(link) + run.first.get(rule)).wrapping_sub(FIRST_BIAS);
        let mut count = 0;
        while left != 0 {
            let number = left.trailing_zeros();
            left &= left - 1;
            let deeper = match order {
                Order::UpByNumber => first_number - i64::from(number),
                Order::Up => -count,
                Order::Down => count,
                Order::DownInPairs => count + i64::from(left == 0 && count > 0 && count % 2 == 0),
            };
            let depth = first_words.wrapping_add_signed(deeper).wrapping_mul(8);
            save(ALL[run.base.index() + number as usize], Save { is_saved: true, depth });
            count += 1;
        }
    }
    RegisterMask::from_bits(RUNS.iter().map(|run| run.saved.get(rule) << run.base.index()).sum())
}
