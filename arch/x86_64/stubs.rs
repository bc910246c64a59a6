//! Code that is recognised by its instructions.

use crate::arch::{Pattern, Role, Stub};

/// An instruction of `len` bytes that begins with `opcode`.
const fn op(pushed: u8, opcode: &[u8], len: u8) -> Pattern {
    let mut bytes = [0; 8];
    bytes.split_at_mut(opcode.len()).0.copy_from_slice(opcode);
    let mask = u64::MAX >> (64 - 8 * opcode.len());
    Pattern { bits: u64::from_le_bytes(bytes), mask, len, pushed }
}

const ENDBR: Pattern = op(0, &[0xf3, 0x0f, 0x1e, 0xfa], 4);
const SYSCALL: Pattern = op(0, &[0x0f, 0x05], 2);
const RET: Pattern = op(0, &[0xc3], 1);
const PUSH_RBP: Pattern = op(0, &[0x55], 1);
const MOV_RBP_RSP: Pattern = op(8, &[0x48, 0x89, 0xe5], 3);
/// The same, in the other of its two encodings.
const MOV_RBP_RSP_REVERSED: Pattern = op(8, &[0x48, 0x8b, 0xec], 3);
const SUB_RSP_8: Pattern = op(0, &[0x48, 0x83, 0xec, 0x08], 4);
const ADD_RSP_8: Pattern = op(8, &[0x48, 0x83, 0xc4, 0x08], 4);
const PUSH_INDEX: Pattern = op(0, &[0x68], 5);
const JMP_TO_HEADER: Pattern = op(8, &[0xe9], 5);
const PUSH_LINK_MAP: Pattern = op(8, &[0xff, 0x35], 6);
const JMP_TO_RESOLVER: Pattern = op(16, &[0xff, 0x25], 6);
const JMP_THROUGH_GOT: Pattern = op(0, &[0xff, 0x25], 6);
const MOV_RSP_RBX: Pattern = op(0, &[0x48, 0x89, 0xdc], 3);
const LOAD_UC_LINK: Pattern = op(0, &[0x48, 0x8b, 0x3c, 0x24], 4);
const TEST_UC_LINK: Pattern = op(0, &[0x48, 0x85, 0xff], 3);
const JMP_RBX: Pattern = op(0, &[0xff, 0xe3], 2);
const XOR_RDI_RDI: Pattern = op(0, &[0x48, 0x31, 0xff], 3);
const CALL: Pattern = op(0, &[0xe8], 5);
const HLT: Pattern = op(0, &[0xf4], 1);

#[rustfmt::skip]
pub(super) const STUBS: &[Stub] = &[
    // mov rax, SYS_rt_sigreturn (or mov eax)
    Stub { role: Role::SignalReturn, code: &[op(0, &[0x48, 0xc7, 0xc0, 15, 0, 0, 0], 7), SYSCALL] },
    Stub { role: Role::SignalReturn, code: &[op(0, &[0xb8, 15, 0, 0, 0], 5), SYSCALL] },

    // glibc's __start_context
    Stub { role: Role::FiberExit, code: &[MOV_RSP_RBX, LOAD_UC_LINK, TEST_UC_LINK] },
    Stub { role: Role::FiberExit, code: &[ENDBR, MOV_RSP_RBX, LOAD_UC_LINK, TEST_UC_LINK] },

    // musl's __clone: call r9; mov edi, eax; xor eax, eax; mov al, SYS_exit
    Stub { role: Role::StackEnd, code: &[
        op(0, &[0x41, 0xff, 0xd1], 3), op(0, &[0x89, 0xc7], 2), op(0, &[0x31, 0xc0], 2), op(0, &[0xb0, 60], 2), SYSCALL,
    ] },
    // boost::context's make_fcontext, which goes on to call _exit
    Stub { role: Role::StackEnd, code: &[JMP_RBX, XOR_RDI_RDI, CALL, HLT] },
    Stub { role: Role::StackEnd, code: &[JMP_RBX, ENDBR, XOR_RDI_RDI, CALL, HLT] },

    // mov rsp, rcx; pop rcx; jmp rcx
    Stub { role: Role::HandOver, code: &[op(0, &[0x48, 0x89, 0xcc], 3), op(0, &[0x59], 1), op(0, &[0xff, 0xe1], 2)] },

    // The PLT's header: mold's, which pushes the index from r11, then the usual one.
    Stub { role: Role::Linkage, code: &[ENDBR, op(0, &[0x41, 0x53], 2), PUSH_LINK_MAP, JMP_TO_RESOLVER] },
    Stub { role: Role::Linkage, code: &[PUSH_LINK_MAP, JMP_TO_RESOLVER] },
    // Its entries: lazy, lazy with branch tracking, mold's, and bound at load time.
    Stub { role: Role::Linkage, code: &[JMP_THROUGH_GOT, PUSH_INDEX, JMP_TO_HEADER] },
    Stub { role: Role::Linkage, code: &[ENDBR, PUSH_INDEX, JMP_TO_HEADER] },
    Stub { role: Role::Linkage, code: &[ENDBR, op(0, &[0x41, 0xbb], 6), JMP_THROUGH_GOT] },
    Stub { role: Role::Linkage, code: &[ENDBR, JMP_THROUGH_GOT] },
    Stub { role: Role::Linkage, code: &[JMP_THROUGH_GOT] },

    // _init, which calls __gmon_start__ if there is one, and _fini.
    Stub { role: Role::Linkage, code: &[
        SUB_RSP_8, op(8, &[0x48, 0x8b, 0x05], 7), op(8, &[0x48, 0x85, 0xc0], 3),
        op(8, &[0x74, 0x02], 2), op(8, &[0xff, 0xd0], 2), ADD_RSP_8, RET,
    ] },
    Stub { role: Role::Linkage, code: &[SUB_RSP_8, ADD_RSP_8, RET] },

    Stub { role: Role::FunctionEdge, code: &[ENDBR] },
    Stub { role: Role::FunctionEdge, code: &[PUSH_RBP, MOV_RBP_RSP] },
    Stub { role: Role::FunctionEdge, code: &[PUSH_RBP, MOV_RBP_RSP_REVERSED] },
    Stub { role: Role::FunctionEdge, code: &[RET] },
];

pub(super) fn starts_frame(code: u64) -> bool {
    [MOV_RBP_RSP, MOV_RBP_RSP_REVERSED].iter().any(|mov| code & mov.mask == mov.bits)
}
