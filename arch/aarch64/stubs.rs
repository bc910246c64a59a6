//! Code that is recognised by its instructions.

use crate::arch::{Pattern, Role, Stub};

/// An instruction that equals `bits` outside its `operands`.
const fn op(pushed: u8, bits: u32, operands: u32) -> Pattern {
    Pattern { bits: bits as u64, mask: !operands as u64, len: 4, pushed }
}

const fn pushed(bytes: u8, instruction: Pattern) -> Pattern {
    Pattern { pushed: bytes, ..instruction }
}

const IMMEDIATE_12: u32 = 0x003f_fc00;

/// nop, bti, paciasp, autia1716 and their like.
const HINT: Pattern = op(0, 0xd503_201f, 0x0000_0fe0);
const ADRP_X16: Pattern = op(0, 0x9000_0010, 0x60ff_ffe0);
const LDR_X17: Pattern = op(0, 0xf940_0211, IMMEDIATE_12);
const ADD_X16: Pattern = op(0, 0x9100_0210, IMMEDIATE_12);
const BR_X17: Pattern = op(0, 0xd61f_0220, 0);
const MOV_X0_X19: Pattern = op(0, 0xaa13_03e0, 0);
const CBNZ_X0: Pattern = op(0, 0xb500_0000, 0x00ff_ffe0);
const BRANCH: Pattern = op(0, 0x1400_0000, 0x03ff_ffff);
const SVC: Pattern = op(0, 0xd400_0001, 0);
const RET: Pattern = op(0, 0xd65f_03c0, 0);

#[rustfmt::skip]
pub(super) const STUBS: &[Stub] = &[
    // mov x8, SYS_rt_sigreturn; svc 0
    Stub { role: Role::SignalReturn, code: &[op(0, 0xd280_1168, 0), SVC] },

    // glibc's __startcontext
    Stub { role: Role::FiberExit, code: &[HINT, MOV_X0_X19, CBNZ_X0, BRANCH] },
    Stub { role: Role::FiberExit, code: &[MOV_X0_X19, CBNZ_X0, BRANCH] },

    // musl's __clone: blr x1; mov x8, SYS_exit; svc 0
    Stub { role: Role::StackEnd, code: &[op(0, 0xd63f_0020, 0), op(0, 0xd280_0ba8, 0), SVC] },
    // boost::context's make_fcontext: ret; mov x0, 0; bl _exit
    Stub { role: Role::StackEnd, code: &[RET, op(0, 0xd280_0000, 0), op(0, 0x9400_0000, 0x03ff_ffff)] },

    // add sp, sp, x4; ret
    Stub { role: Role::HandOver, code: &[op(0, 0x8b24_63ff, 0), RET] },

    // The PLT's header, which begins with stp x16, x30, [sp, -16]!
    Stub { role: Role::Linkage, code: &[
        op(0, 0xa9bf_7bf0, 0),
        pushed(16, ADRP_X16), pushed(16, LDR_X17), pushed(16, ADD_X16), pushed(16, BR_X17),
    ] },
    // Its entries: plain, with a landing pad, and with an authenticated target.
    Stub { role: Role::Linkage, code: &[ADRP_X16, LDR_X17, ADD_X16, BR_X17] },
    Stub { role: Role::Linkage, code: &[HINT, ADRP_X16, LDR_X17, ADD_X16] },
    Stub { role: Role::Linkage, code: &[ADRP_X16, LDR_X17, ADD_X16, HINT, BR_X17] },
    // The veneer that extends a branch's reach.
    Stub { role: Role::Linkage, code: &[ADRP_X16, ADD_X16, op(0, 0xd61f_0200, 0)] },

    // bti c; paciasp or pacibsp; stp x29, x30, [sp, -N]!; ret; retaa or retab
    Stub { role: Role::FunctionEdge, code: &[op(0, 0xd503_245f, 0)] },
    Stub { role: Role::FunctionEdge, code: &[op(0, 0xd503_233f, 0x40)] },
    Stub { role: Role::FunctionEdge, code: &[op(0, 0xa980_7bfd, 0x003f_8000)] },
    Stub { role: Role::FunctionEdge, code: &[RET] },
    Stub { role: Role::FunctionEdge, code: &[op(0, 0xd65f_0bff, 0x400)] },
];

/// `add x29, sp, N`
pub(super) fn starts_frame(instruction: u32) -> bool {
    instruction & !IMMEDIATE_12 == 0x9100_03fd
}
