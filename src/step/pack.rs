//! From a row of CFI, or the shape that instructions imply, to the rules that the cache stores.

use crate::arch::{Arch, CfaRule, Layout, RegisterRule, Row, Rule};
use crate::instructions::Shape;

/// The two rules for a row. See [`Arch::pack`].
#[inline(never)]
pub(crate) fn pack<A: Arch>(row: &Row<A>, is_exact: bool) -> (Rule, Rule) {
    let rules = layout(row, is_exact).map(|layout| A::pack(&layout));
    rules.filter(|(link, _)| link.is_packed()).unwrap_or((Rule::UNPACKED, Rule::UNPACKED))
}

fn layout<A: Arch>(row: &Row<A>, is_exact: bool) -> Option<Layout<A>> {
    let CfaRule::Offset { base, offset } = row.cfa else { return None };
    let size = u64::try_from(offset).ok().filter(|size| size % 8 == 0)?;
    if (base != A::SP && base != A::FP) || row.return_address != A::LINK.unwrap_or(A::IP) {
        return None;
    }
    let mut layout = Layout::<A> { from_fp: base == A::FP, size, depths: A::per_register(0) };
    for register in row.described.iter::<A>() {
        let saved_as = if register == row.return_address { A::IP } else { register };
        if !A::CALLEE_SAVED.contains(register) && register != row.return_address {
            return None;
        }
        match row.registers[register.index()] {
            RegisterRule::SameValue => {}
            RegisterRule::Offset(offset) if offset < 0 && offset % 8 == 0 => {
                layout.depths[saved_as.index()] = offset.unsigned_abs().into();
            }
            _ => return None,
        }
    }
    // Epilogues leave rules for slots that they have popped. In a call, those would be overwritten.
    let slots_are_in_frame =
        layout.from_fp || layout.depths.as_ref().iter().all(|&depth| depth <= size);
    let keeps_own_fp = !layout.from_fp || layout.depths[A::FP.index()] != 0;
    ((is_exact || slots_are_in_frame) && keeps_own_fp).then_some(layout)
}

/// Likewise for a frame that was read from its instructions.
#[inline(never)]
pub(super) fn pack_shape<A: Arch>(shape: &Shape<A>) -> (Rule, Rule) {
    let (base, size) = shape.cfa();
    let mut layout =
        Layout::<A> { from_fp: base == A::FP, size: size as u64, depths: A::per_register(0) };
    for register in A::CALLEE_SAVED.with(A::IP).iter::<A>() {
        layout.depths[register.index()] = match shape.rule(register) {
            RegisterRule::SameValue => 0,
            RegisterRule::Offset(offset) if offset % 8 == 0 => offset.unsigned_abs().into(),
            _ => return (Rule::UNPACKED_INFERRED, Rule::UNPACKED_INFERRED),
        };
    }
    let (link, saves) = A::pack(&layout);
    (link.marked_inferred(), saves)
}

#[cfg(test)]
mod tests;
