//! Reads the code from a prologue to an address, in the order in which it lies.
//!
//! That reaches what no search does: the cases of a `switch`, and landing pads. Nearly all of a
//! function runs with the same frame, its *body*, so a block that nothing is seen to lead to has that.

use super::shape::{PerSaved, Shape, pushed_by_call, saveable};
use super::{Code, prologue};
use crate::arch::{Arch, Effect, Flow, Instruction};
use crate::pc::Pc;
use crate::registers::RegisterMask;

/// The frame at one instruction.
#[derive(Clone, Copy, PartialEq)]
struct State {
    above_sp: Option<i32>,
    above_fp: Option<i32>,
    saved: RegisterMask,
}

/// How sure it is that the function reaches as far as a sweep has come. What a branch passes over
/// does not count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    Inside,
    /// The function ends sooner if a call never returns.
    PastCall,
    /// It may have ended with a return or a jump.
    PastExit,
}

/// What a sweep has shown.
pub(super) struct Entry<A> {
    /// Where it began.
    pub prologue: u64,
    /// The frame where it ended.
    pub shape: Shape<A>,
    pub extent: Extent,
}

/// Sweeps from the nearest prologue to `pc`.
#[inline(never)]
pub(super) fn from_prologue<A: Arch>(code: &Code<'_>, pc: Pc) -> Option<Entry<A>> {
    Sweep::up_to(code, pc)?.finish()
}

pub(super) struct Sweep<A> {
    pub prologue: u64,
    pub extent: Extent,
    state: State,
    body: Option<State>,
    /// A function has one slot for each register, wherever it saves it.
    depths: PerSaved<A, i32>,
    /// The furthest target of a branch so far.
    reach: u64,
}

impl<A: Arch> Sweep<A> {
    #[inline(always)]
    pub fn up_to(code: &Code<'_>, pc: Pc) -> Option<Self> {
        let prologue = prologue::before::<A>(code, pc.address)?;
        let above_sp = Some(pushed_by_call::<A>());
        let mut sweep = Self {
            prologue,
            extent: Extent::Inside,
            state: State { above_sp, above_fp: None, saved: RegisterMask::NONE },
            body: None,
            depths: PerSaved::new(0),
            reach: 0,
        };
        sweep.go_on(code, prologue, pc).map(|()| sweep)
    }

    /// Takes the frame that it has to the instruction at `address`, and sweeps on to `goal`.
    pub fn go_on(&mut self, code: &Code<'_>, mut address: u64, goal: Pc) -> Option<()> {
        /// A longer jump leaves the function.
        const MAX_JUMP: u64 = 128 << 10;
        (self.extent, self.reach) = (Extent::Inside, 0);
        // The nearest target before the goal, with the frame at the branch to it.
        let mut incoming = (0, self.state);
        let mut last_take = 0;
        while address < goal.address {
            let Instruction { end, effect, flow } = code.instruction::<A>(address)?;
            if end == goal.address && !goal.is_exact {
                return Some(());
            }
            self.apply(effect);
            if matches!(effect, Effect::Set { offset: ..0, .. }) {
                last_take = address;
            }
            match flow {
                // A loop that touches each page of a large frame.
                Flow::Branch(target) if target == last_take => self.state.above_sp = None,
                Flow::Branch(target) | Flow::Jump(target)
                    if self.has_frame() && target.wrapping_sub(address) < MAX_JUMP =>
                {
                    self.reach = self.reach.max(target);
                    if (incoming.0 + 1..=goal.instruction()).contains(&target) {
                        incoming = (target, self.state);
                    }
                }
                _ => {}
            }
            self.pass(flow, end);
            address = end;
            if address == incoming.0 {
                self.state = incoming.1;
            }
        }
        (address == goal.address).then_some(())
    }

    fn has_frame(&self) -> bool {
        self.state.above_sp != Some(pushed_by_call::<A>())
    }

    fn apply(&mut self, effect: Effect) {
        let state = &mut self.state;
        let (above_sp, above_fp) = (state.above_sp, state.above_fp);
        let depth = |base, offset: i32| {
            if base == A::SP { above_sp } else { above_fp }?.checked_sub(offset)
        };
        match effect {
            Effect::None => {}
            Effect::Set { to, from, offset } if to == A::SP => state.above_sp = depth(from, offset),
            Effect::Set { from, offset, .. } => {
                let record = Some(self.depths.get(A::FP)).filter(|_| state.saved.contains(A::FP));
                state.above_fp = depth(from, offset).filter(|&depth| Some(depth) == record);
            }
            Effect::LoseSp => state.above_sp = None,
            Effect::Transfer(transfer) => {
                for (register, offset) in transfer.slots() {
                    let (slot, depth) =
                        (self.depths.get_mut(register), depth(transfer.base, offset));
                    if transfer.is_load && depth == Some(*slot) {
                        state.saved = state.saved.without(register);
                        state.above_fp = state.above_fp.filter(|_| register != A::FP);
                    } else if let Some(depth @ 1..) = depth
                        && !transfer.is_load
                        && (*slot == 0 || *slot == depth)
                    {
                        (*slot, state.saved) = (depth, state.saved.with(register));
                    }
                }
                if let Some(offset) = transfer.new_sp {
                    state.above_sp = depth(transfer.base, offset);
                }
            }
        }
    }

    /// Goes on to the next instruction, at `end`, whether or not `flow` leads there.
    fn pass(&mut self, flow: Flow, end: u64) {
        if flow == Flow::Next {
            return;
        }
        let goes_on = matches!(flow, Flow::Branch(_) | Flow::Call(_));
        if self.has_frame() {
            // The body is the smallest frame with which the function goes on. Others hold arguments.
            let body = self.body.get_or_insert(self.state);
            if goes_on && self.state.above_sp.is_none_or(|size| size % 16 == 0) {
                body.above_sp = body.above_sp.min(self.state.above_sp);
            }
        }
        self.extent = self.extent.max(match flow {
            _ if self.reach >= end => Extent::Inside,
            Flow::Branch(_) => Extent::Inside,
            Flow::Call(_) => Extent::PastCall,
            Flow::IndirectJump if self.has_frame() => Extent::PastCall,
            _ => Extent::PastExit,
        });
        if !goes_on {
            self.state = self.body.unwrap_or(self.state);
        }
    }

    pub fn finish(&self) -> Option<Entry<A>> {
        let State { above_sp, above_fp, saved } = self.state;
        let mut shape = Shape::new(above_sp, above_fp);
        for register in saveable::<A>().iter::<A>() {
            match self.depths.get(register) {
                depth if saved.contains(register) => *shape.depths.get_mut(register) = depth,
                0 => {}
                _ if register == A::FP || above_sp == Some(pushed_by_call::<A>()) => {}
                // gcc saves some registers only on the ways that need them.
                _ => shape.unknown = shape.unknown.with(register),
            }
        }
        let size = above_sp.or(above_fp)?;
        (size >= pushed_by_call::<A>() && size % 8 == 0).then_some(Entry {
            prologue: self.prologue,
            shape,
            extent: self.extent,
        })
    }
}
