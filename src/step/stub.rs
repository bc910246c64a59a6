//! Reads the code itself, where its CFI is missing or says nothing.

use crate::arch::{Arch, Call, Role, Stub};
use crate::pc::Pc;
use crate::space::Space;

/// A place in one of the architecture's stubs.
#[derive(Clone, Copy)]
pub(crate) struct Recognised {
    pub role: Role,
    /// See [`Pattern::pushed`](crate::arch::Pattern::pushed).
    pub pushed: u64,
}

#[inline(never)]
pub(crate) fn recognise<A: Arch>(space: &impl Space, pc: Pc) -> Option<Recognised> {
    let here = read_code(space, pc.address)?;
    A::STUBS.iter().find_map(|stub| {
        let mut start = pc.address;
        for instruction in stub.code {
            if is_reachable(stub, pc, start)
                && instruction.matches(here)
                && stub.is_at(start, |address| read_code(space, address))
            {
                return Some(Recognised { role: stub.role, pushed: instruction.pushed.into() });
            }
            start = start.wrapping_sub(instruction.len.into());
        }
        None
    })
}

/// Whether a frame at `pc` could be in a stub that begins at `start`. Any instruction can be
/// interrupted, but a return address is either planted at the start or follows a call inside.
fn is_reachable(stub: &Stub, pc: Pc, start: u64) -> bool {
    match stub.role {
        Role::SignalReturn => pc.is_exact || start == pc.address,
        Role::FiberExit => !pc.is_exact && start == pc.address,
        Role::StackEnd => !pc.is_exact && start.wrapping_add(stub.code[0].len.into()) == pc.address,
        Role::Linkage => pc.is_exact || start != pc.address,
        Role::FunctionEdge | Role::HandOver => pc.is_exact,
    }
}

pub(super) fn call_before<A: Arch>(space: &impl Space, address: u64) -> Option<Call> {
    let last_byte = address.wrapping_sub(1);
    let code = space.read_code(last_byte.wrapping_sub(7)).ok().or_else(|| {
        // The call is among the first bytes of a mapping.
        Some(space.read_code(last_byte & !7).ok()? << (8 * (7 - last_byte % 8)))
    })?;
    A::call_before(address, code)
}

pub(super) fn follows_call<A: Arch>(space: &impl Space, address: u64) -> bool {
    call_before::<A>(space, address).is_some()
}

/// The eight bytes at `address`, with zeros for those past the end of a mapping.
pub(super) fn read_code(space: &impl Space, address: u64) -> Option<u64> {
    space
        .read_code(address)
        .ok()
        .or_else(|| Some(space.read_code(address & !7).ok()? >> (8 * (address % 8))))
}
