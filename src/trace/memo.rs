//! Remembers a stack's last trace, so that the next need only check it.
//!
//! Stepping is slow because each load waits for the one before. But where the remembered frames
//! still are, the address of every return address is known, and the loads can run side by side.
//! Nothing is taken on trust: a frame counts only if each word that a step would read is unchanged.

use arrayvec::ArrayVec;

use super::fast_loop::Position;
use crate::arch::{Arch, Link, Native, Rule};
use crate::cache::Alias;
use crate::pc::Pc;
use crate::space::local::Window;
use crate::space::{Permanence, Space, ThisProcess};

const CAPACITY: usize = 940;
const LAST: usize = CAPACITY - 1;
const BUCKETS: usize = 512;

/// A chain of frames, each of which led to the next by a packed rule.
///
/// It fills the arrays' ends, innermost first, so that the frames which change least never move.
/// A trace notes its new frames at the start of `notes`, until it knows where they belong.
#[repr(C)]
pub(crate) struct Memo {
    len: usize,
    /// From a frame under this index, the chain itself loads each frame pointer that it needs.
    loads_fp_under: usize,
    /// How many traces have begun since the last that the chain made faster.
    fruitless: usize,
    /// The unloadable code in the chain, each with the index of its outermost frame.
    aliases: ArrayVec<(Alias, usize), 4>,
    /// By [`Note::bucket`], the index of the last frame to have been there.
    by_depth: [u16; BUCKETS],
    notes: [Note; CAPACITY],
    ips: [usize; CAPACITY],
}

/// A frame's stack pointer and rule.
#[derive(Clone, Copy)]
struct Note {
    /// Under the top of the stack, perhaps with [`CALLEE_USES_FP`].
    depth: u32,
    rule: u32,
}

/// Makes a depth too great for any stack, so that the check of its bounds finds these frames too.
const CALLEE_USES_FP: u32 = 1 << 31;

impl Note {
    #[inline(always)]
    fn new(stack: Window, sp: u64, rule: Rule) -> Self {
        Self { depth: stack.end().wrapping_sub(sp) as u32, rule: rule.bits() }
    }

    #[inline(always)]
    fn sp(self, stack: Window) -> u64 {
        stack.end().wrapping_sub((self.depth & !CALLEE_USES_FP).into())
    }

    #[inline(always)]
    fn bucket(self) -> usize {
        self.depth as usize / 16 % BUCKETS
    }

    #[inline(always)]
    fn link(self) -> Link {
        Native::link(Rule::from_bits(self.rule))
    }

    #[inline(always)]
    fn above(self, callee: Self) -> Self {
        let flag = if callee.link().from_fp { CALLEE_USES_FP } else { 0 };
        Self { depth: self.depth & !CALLEE_USES_FP | flag, ..self }
    }
}

impl Memo {
    pub(crate) const fn new() -> Self {
        Self {
            len: 0,
            loads_fp_under: 0,
            fruitless: 0,
            aliases: ArrayVec::new_const(),
            by_depth: [0; BUCKETS],
            notes: [Note { depth: 0, rule: 0 }; CAPACITY],
            ips: [0; CAPACITY],
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The index of the innermost frame.
    #[inline(always)]
    pub(super) fn first(&self) -> usize {
        CAPACITY.saturating_sub(self.len)
    }

    /// Counts a trace, and says whether it should use this. Where each stack is new, keeping the
    /// chain only costs time. It then gets two tries in 64: one to learn, and one to pay.
    #[inline(always)]
    pub(super) fn is_worth_a_try(&mut self) -> bool {
        self.fruitless += 1;
        self.fruitless <= 6 || self.fruitless % 64 < 2
    }

    /// Notes that a trace has joined the chain at `index`, after `steps` of its own.
    #[inline(always)]
    pub(super) fn note_gain(&mut self, index: usize, steps: usize) {
        /// What checking and keeping the chain costs at the least, in steps.
        const OVERHEAD: usize = 4;
        if CAPACITY - index > steps + OVERHEAD {
            self.fruitless = 0;
        }
    }

    /// Whether the chain's last frame is the stack's.
    #[inline(always)]
    pub(super) fn is_complete(&self) -> bool {
        self.notes[LAST].rule == Rule::OUTERMOST.bits()
    }

    /// Notes a new frame. There is room for as many as [`Self::first`] says.
    #[inline(always)]
    pub(super) fn note(&mut self, number: usize, sp: u64, rule: Rule, stack: Window) {
        self.notes[number] = Note::new(stack, sp, rule);
    }

    pub(super) fn clear(&mut self) {
        self.forget_before(CAPACITY);
    }

    fn forget_before(&mut self, first: usize) {
        self.len = self.len.min(CAPACITY - first);
        self.aliases.retain(|&mut (_, index)| index >= first);
    }

    /// Keeps only the frames from which stepping would still lead along the chain to its end.
    /// `stack` is the part that is in use.
    #[inline(always)]
    pub(super) fn verify(&mut self, stack: Window, space: &ThisProcess) {
        let (mut first, mut index, mask) = (self.first(), LAST, space.address_mask());
        self.loads_fp_under = CAPACITY;
        loop {
            index = self.follow_plain_links(index, first, stack, mask);
            if index <= first {
                break;
            }
            let (link, cfa) = (self.notes[index - 1].link(), self.notes[index].sp(stack));
            let ip = stack.read(cfa.wrapping_sub(link.ip.depth)).filter(|_| link.from_fp);
            if ip.is_none_or(|ip| ip & mask != self.ips[index] as u64) {
                first = index;
                break;
            }
            index -= 1;
            let saver = self.fp_saver(first, index, stack);
            self.loads_fp_under = saver.map_or(0, |(saver, _)| saver + 1);
            if let Some((saver, slot)) = saver
                && stack.read(slot) != Some(cfa.wrapping_sub(link.above_fp))
            {
                first = saver + 1;
            }
        }
        self.len = CAPACITY - first;
    }

    /// Goes inwards from the frame `index` while each callee, found without the frame pointer,
    /// still holds its return address. This is where a repeated trace spends its time.
    #[inline(always)]
    fn follow_plain_links(
        &self,
        mut index: usize,
        first: usize,
        stack: Window,
        mask: u64,
    ) -> usize {
        let is_intact = |callee: &Note, caller: &Note, ip: usize| {
            let word = stack.read_under_end(u64::from(caller.depth) + callee.link().ip.depth - 8);
            word.is_some_and(|word| word & mask == ip as u64)
        };
        while let Some(notes) = self.notes.get(first..=index).and_then(<[Note]>::last_chunk::<9>)
            && let Some(ips) = self.ips[..=index].last_chunk::<9>()
        {
            match (1..9).rev().find(|&at| !is_intact(&notes[at - 1], &notes[at], ips[at])) {
                Some(at) => return index - 8 + at,
                None => index -= 8,
            }
        }
        while index > first
            && is_intact(&self.notes[index - 1], &self.notes[index], self.ips[index])
        {
            index -= 1;
        }
        index
    }

    /// Whether the code of the frames from `joint` on is what it was. This waits for a walk to
    /// join the chain: a library that is no longer on the stack may be going, and must not be read.
    #[inline(never)]
    fn verify_aliases(&mut self, joint: usize, space: &ThisProcess) -> bool {
        let is_stale = |&&(alias, index): &&(Alias, usize)| {
            index >= joint
                && space.permanence(self.code_address(index)) != Permanence::Transient(alias)
        };
        let stale = self.aliases.iter().find(is_stale).map(|&(_, index)| index);
        stale.inspect(|index| self.forget_before(index + 1)).is_none()
    }

    fn code_address(&self, index: usize) -> u64 {
        Pc::after_call(self.ips[index] as u64).instruction()
    }

    /// The nearest callee of the frame `index`, from `first` on, that saved the frame pointer, and where.
    #[inline(always)]
    fn fp_saver(&self, first: usize, index: usize, stack: Window) -> Option<(usize, u64)> {
        let callees = self.notes.get(first..index)?;
        let saver = first + callees.iter().rposition(|callee| callee.link().fp.is_saved)?;
        Some((saver, self.notes[saver].link().fp.slot(self.notes[saver + 1].sp(stack))?))
    }

    /// The index of the frame that a walk is `at`, if the walk will follow the chain from there.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        at: Position,
        stack: Window,
        space: &ThisProcess,
    ) -> Option<usize> {
        let index =
            usize::from(self.by_depth[Note::new(stack, at.sp, Rule::UNPACKED).bucket()]).min(LAST);
        // One branch for both, since either alone is often true.
        let is_likely = (self.ips[index] == at.ip as usize) & (index + self.len >= CAPACITY);
        let is_sure = is_likely
            && self.notes[index].sp(stack) == at.sp
            && (index < self.loads_fp_under || self.accepts_fp(index, at, stack, space))
            && (self.aliases.is_empty() || self.verify_aliases(index, space));
        is_sure.then_some(index)
    }

    /// The chain may use the frame pointer that the walk brings along, before any frame reloads it.
    #[cold]
    #[inline(never)]
    fn accepts_fp(&self, index: usize, at: Position, stack: Window, space: &ThisProcess) -> bool {
        let mut steps =
            self.notes[index..].windows(2).map(|pair| (pair[0].link(), pair[1].sp(stack)));
        steps.find(|(link, _)| link.fp.is_saved).is_none_or(|(link, cfa)| {
            !link.from_fp
                || at.fp(|slot| space.read(slot).ok()) == Some(cfa.wrapping_sub(link.above_fp))
        })
    }

    /// The addresses from the frame `index` up to the chain's last, without that.
    #[inline(always)]
    pub(super) fn ips_from(&self, index: usize) -> &[usize] {
        self.ips.get(index..LAST).unwrap_or_default()
    }

    /// Where a walk that is `at` the frame `index` will be at the chain's last.
    #[inline(always)]
    pub(super) fn end(&self, index: usize, at: Position, stack: Window) -> Position {
        let saver = if self.is_complete() { None } else { self.fp_saver(index, LAST, stack) };
        let fp_slot = saver.map_or(at.fp_slot, |(_, slot)| slot);
        Position { ip: self.ips[LAST] as u64, sp: self.notes[LAST].sp(stack), fp_slot, ..at }
    }

    /// Makes the chain a single frame, and returns its index.
    pub(super) fn restart(&mut self, at: &Position, is_outermost: bool, stack: Window) -> usize {
        self.aliases.clear();
        self.len = 1;
        self.ips[LAST] = at.ip as usize;
        self.notes[LAST] =
            Note::new(stack, at.sp, if is_outermost { Rule::OUTERMOST } else { Rule::UNPACKED });
        self.by_depth[self.notes[LAST].bucket()] = LAST as u16;
        LAST
    }

    /// Makes the noted frames, which have these `ips`, the callees of the frame `index`.
    #[inline(always)]
    pub(super) fn attach(&mut self, ips: &[usize], index: usize, space: &ThisProcess) {
        let (first, mut caller) = (index - ips.len(), self.notes[index]);
        for (new, &ip) in ips.iter().enumerate().rev() {
            let note = self.notes[new];
            (self.notes[first + new + 1], self.ips[first + new]) = (caller.above(note), ip);
            self.by_depth[note.bucket()] = (first + new) as u16;
            caller = note;
        }
        (self.notes[first], self.len) = (caller, CAPACITY - first);
        if !(space.has_met_only_permanent_code() && self.aliases.is_empty()) {
            self.attach_aliases(index, space);
        }
    }

    #[inline(never)]
    fn attach_aliases(&mut self, joint: usize, space: &ThisProcess) {
        self.aliases.retain(|&mut (_, index)| index >= joint);
        let Some(aliases) = space.all_checked_aliases() else {
            return self.forget_before(if joint == LAST { CAPACITY } else { joint });
        };
        for alias in aliases {
            let is_covered = |&index: &usize| alias.covers(self.code_address(index));
            if self.aliases.iter().all(|&(known, _)| known != alias)
                && let Some(index) = (self.first()..=joint).rev().find(is_covered)
                && self.aliases.try_push((alias, index)).is_err()
            {
                self.forget_before(index + 1);
            }
        }
    }
}
