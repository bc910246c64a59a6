//! Each CFI instruction and expression, in hand-assembled tables over a made-up stack.

use gimli::constants::*;
use support::eh_frame::{RA, Rig};
use unwind_cursor::__internals::{evaluate, uncached_cursor};
use unwind_cursor::{Error, FoundBy, Location, Register, UnwindCursor, native, x86_64};

const SAVED: Register = native::CALLEE_SAVED[2];
const OTHER: Register = native::CALLEE_SAVED[3];

/// Bytes, from a mix of DWARF constants, registers and numbers.
macro_rules! bytes {
    ($($item:expr),* $(,)?) => { Vec::from([$(Byte::byte($item)),*]) };
}

trait Byte {
    fn byte(self) -> u8;
}

impl Byte for DwCfa {
    fn byte(self) -> u8 {
        self.0
    }
}

impl Byte for DwOp {
    fn byte(self) -> u8 {
        self.0
    }
}

impl Byte for Register {
    fn byte(self) -> u8 {
        self.dwarf_number() as u8
    }
}

impl Byte for i32 {
    fn byte(self) -> u8 {
        self as u8
    }
}

/// The CFA is `sp + 64`, and the return address is word 7.
fn rig(instructions: &[u8]) -> Rig {
    let start = bytes![DW_CFA_def_cfa, native::SP, 64, DW_CFA_offset_extended, i32::from(RA), 1];
    Rig::new("z", &[&start, instructions].concat())
}

/// The caller of the frame at `offset`, the same with and without the cache.
#[track_caller]
fn caller(rig: &Rig, offset: u64) -> Result<UnwindCursor, Error> {
    let (mut cursor, mut uncached) =
        (UnwindCursor::new(&rig.context(offset)), uncached_cursor(&rig.context(offset)));
    let moved = cursor.step();
    assert_eq!((moved, format!("{cursor:?}")), (uncached.step(), format!("{uncached:?}")));
    assert!(moved?);
    Ok(cursor)
}

fn initial(register: Register) -> u64 {
    0x100 + u64::from(register.dwarf_number())
}

#[test]
fn each_register_rule_gives_its_value_and_location() {
    let in_word = |word: u64| move |sp: u64| Ok((0x1000 + word, Location::Memory(sp + 8 * word)));
    let address_of = |word: u64| move |sp: u64| Ok((sp + 8 * word, Location::Computed));
    let still_in =
        |register: Register| move |_| Ok((initial(register), Location::Register(register)));
    let check = |instructions: Vec<u8>,
                 expected: &dyn Fn(u64) -> Result<(u64, Location), Error>| {
        let rig = rig(&instructions);
        let cursor = caller(&rig, 1).unwrap();
        assert_eq!(
            (cursor.ip(), cursor.sp(), cursor.found_by()),
            (0x1007, rig.stack.start + 64, FoundBy::Cfi)
        );
        let found = cursor.get_reg(SAVED).map(|value| (value, cursor.reg_location(SAVED).unwrap()));
        assert_eq!(found, expected(rig.stack.start), "{instructions:x?}");
    };
    check(bytes![DW_CFA_nop, DW_CFA_GNU_args_size, 16], &still_in(SAVED));
    check(vec![DW_CFA_offset.0 | SAVED.byte(), 3], &in_word(5));
    check(bytes![DW_CFA_offset_extended, SAVED, 2], &in_word(6));
    check(bytes![DW_CFA_offset_extended_sf, SAVED, 0x7e], &in_word(10));
    check(bytes![DW_CFA_GNU_negative_offset_extended, SAVED, 3], &in_word(11));
    check(bytes![DW_CFA_val_offset, SAVED, 2], &address_of(6));
    check(bytes![DW_CFA_val_offset_sf, SAVED, 0x7f], &address_of(9));
    check(bytes![DW_CFA_register, SAVED, OTHER], &still_in(OTHER));
    check(
        bytes![DW_CFA_register, SAVED, OTHER, DW_CFA_offset_extended, OTHER, 2],
        &still_in(OTHER),
    );
    check(bytes![DW_CFA_expression, SAVED, 2, DW_OP_lit16, DW_OP_plus], &in_word(10));
    check(bytes![DW_CFA_val_expression, SAVED, 3, DW_OP_bregx, native::SP, 24], &address_of(3));
    check(bytes![DW_CFA_offset_extended, SAVED, 2, DW_CFA_same_value, SAVED], &still_in(SAVED));
    check(
        bytes![DW_CFA_offset_extended, SAVED, 2, DW_CFA_restore_extended, SAVED],
        &still_in(SAVED),
    );
    check(
        vec![DW_CFA_offset.0 | SAVED.byte(), 3, DW_CFA_restore.0 | SAVED.byte()],
        &still_in(SAVED),
    );
    check(bytes![DW_CFA_undefined, SAVED], &|_| Err(Error::UnknownRegister(SAVED)));
    check(bytes![DW_CFA_val_expression, SAVED, 1, DW_OP_plus], &|_| {
        Err(Error::UnknownRegister(SAVED))
    });
    check(bytes![DW_CFA_offset_extended, 100, 2], &still_in(SAVED));
}

#[test]
fn each_cfa_rule_gives_the_callers_stack_pointer() {
    for (instructions, size) in [
        (bytes![DW_CFA_def_cfa_offset, 0x80, 0x01], 128),
        (bytes![DW_CFA_def_cfa_offset_sf, 0x7c], 32),
        (bytes![DW_CFA_def_cfa_sf, native::SP, 0x7a], 48),
        (bytes![DW_CFA_def_cfa, OTHER, 16, DW_CFA_def_cfa_register, native::SP], 16),
        (bytes![DW_CFA_def_cfa_expression, 3, DW_OP_bregx, native::SP, 40], 40),
        (bytes![DW_CFA_def_cfa_expression, 1, DW_OP_lit0, DW_CFA_def_cfa_register, native::SP], 64),
    ] {
        let rig = rig(&instructions);
        let cursor = caller(&rig, 1).unwrap();
        assert_eq!((cursor.ip(), cursor.sp()), (0x1000 + size / 8 - 1, rig.stack.start + size));
        assert_eq!(UnwindCursor::new(&rig.context(1)).cfa(), Ok(cursor.sp()));
    }
}

#[test]
fn a_rule_for_the_stack_pointer_overrides_the_cfa() {
    let rig = rig(&bytes![DW_CFA_val_offset_sf, native::SP, 0x7c]);
    assert_eq!(caller(&rig, 1).unwrap().sp(), rig.stack.start + 96);
}

#[test]
fn a_trace_recovers_a_register_that_a_later_frame_needs() {
    let outer =
        Rig::new("z", &bytes![DW_CFA_def_cfa, SAVED, 16, DW_CFA_offset_extended, i32::from(RA), 1]);
    let inner = rig(&bytes![DW_CFA_offset_extended, SAVED, 2]);
    let words = [inner.stack.start + 800, outer.code.start + 1];
    inner.stack.write(inner.stack.start + 48, &words.map(u64::to_le_bytes).concat());
    assert_eq!(
        support::walk::agreed(&inner.context(1)).ips()[1..],
        [outer.code.start + 1, 0x1000 + 101]
    );
}

#[test]
fn rows_change_at_each_kind_of_advance_and_states_nest() {
    #[rustfmt::skip]
    let rig = rig(&bytes![
        0x40 | 4, DW_CFA_def_cfa_offset, 16, DW_CFA_remember_state,
        DW_CFA_advance_loc1, 4, DW_CFA_def_cfa_offset, 32, DW_CFA_remember_state,
        DW_CFA_advance_loc2, 4, 0, DW_CFA_def_cfa_offset, 48,
        DW_CFA_advance_loc4, 4, 0, 0, 0, DW_CFA_restore_state,
        0x40 | 4, DW_CFA_restore_state,
        0x40 | 4, DW_CFA_remember_state, DW_CFA_def_cfa_offset, 80,
    ]);
    for (row, size) in (0..).zip([64, 16, 32, 48, 32, 16, 80, 80]) {
        // A return address belongs to the row of the byte before it.
        for offset in [4 * row + 1, 4 * row + 4] {
            assert_eq!(caller(&rig, offset).unwrap().sp() - rig.stack.start, size, "at {offset}");
        }
    }
}

#[test]
fn augmentations_are_understood() {
    let frame = bytes![DW_CFA_def_cfa, native::SP, 64, DW_CFA_offset_extended, i32::from(RA), 1];
    for (augmentation, is_exact) in
        [("zB", false), ("zG", false), ("zS", true), ("zQ", false), ("zQS", true)]
    {
        let cursor = caller(&Rig::new(augmentation, &frame), 1).unwrap();
        assert_eq!((cursor.ip(), cursor.ip_is_exact()), (0x1007, is_exact));
    }
}

#[test]
fn cfi_that_is_not_understood_falls_back_visibly_or_is_named() {
    for instructions in [
        bytes![0x3f, 0],
        bytes![DW_CFA_restore_state],
        bytes![DW_CFA_def_cfa_expression, 3, DW_OP_skip, 0xfd, 0xff],
    ] {
        let rig = rig(&instructions);
        assert_eq!(caller(&rig, 1).err(), Some(Error::BadUnwindInfo(rig.code.start)));

        let return_address = support::walk::libgcc_callers()[0];
        rig.stack.write(rig.stack.start + 8, &return_address.to_le_bytes());
        let mut cursor = UnwindCursor::new(&rig.context(1));
        cursor.set_reg(native::FP, rig.stack.start).unwrap();
        assert_eq!(
            (cursor.step(), cursor.ip(), cursor.found_by()),
            (Ok(true), return_address, FoundBy::FramePointer)
        );
    }
}

#[test]
fn the_end_of_the_stack_and_a_zero_return_address_differ() {
    let outermost = rig(&bytes![DW_CFA_undefined, i32::from(RA)]);
    assert_eq!(UnwindCursor::new(&outermost.context(1)).step(), Ok(false));
    let zeroed = rig(&[]);
    zeroed.stack.write(zeroed.stack.start, &[0; 64]);
    assert_eq!(caller(&zeroed, 1).err(), Some(Error::NullReturnAddress));
}

#[test]
fn frames_that_use_no_stack_cannot_go_on_for_ever() {
    let own_ip = bytes![DW_CFA_val_expression, i32::from(RA), 3, DW_OP_bregx, native::IP, 0];
    let repeats = rig(&[&own_ip[..], &bytes![DW_CFA_def_cfa_offset, 0]].concat());
    assert_eq!(caller(&repeats, 1).err(), Some(Error::NoProgress));
    let climbs = rig(&own_ip);
    let last = UnwindCursor::new(&climbs.context(1)).frames().take(100_000).last();
    assert_eq!(last, Some(Err(Error::NoProgress)));
}

#[test]
fn each_operation_computes_what_dwarf_defines() {
    let run = |code: Vec<u8>| {
        let memory = |address: u64| {
            if address == 8 {
                Ok(0x1122_3344_5566_7788)
            } else {
                Err(Error::UnreadableMemory(address))
            }
        };
        evaluate::<x86_64::X86_64>(&code, Some(100), &|register| Ok(initial(register)), &memory)
            .map(|value| value as i64)
    };
    let binary = [
        (DW_OP_plus, -4),
        (DW_OP_minus, -10),
        (DW_OP_mul, -21),
        (DW_OP_div, -2),
        (DW_OP_mod, 0),
        (DW_OP_and, 1),
        (DW_OP_or, -5),
        (DW_OP_xor, -6),
        (DW_OP_shl, -56),
        (DW_OP_shr, i64::MAX >> 2),
        (DW_OP_shra, -1),
        (DW_OP_eq, 0),
        (DW_OP_ne, 1),
        (DW_OP_lt, 1),
        (DW_OP_le, 1),
        (DW_OP_gt, 0),
        (DW_OP_ge, 0),
        (DW_OP_drop, -7),
        (DW_OP_swap, -7),
        (DW_OP_over, -7),
        (DW_OP_dup, 3),
        (DW_OP_rot, -7),
        (DW_OP_nop, 3),
    ];
    for (operation, expected) in binary {
        assert_eq!(
            run(bytes![DW_OP_const1s, -7, DW_OP_lit3, operation]),
            Ok(expected),
            "-7 3 {operation}"
        );
    }
    for (code, expected) in [
        (bytes![], 100),
        (bytes![DW_OP_neg], -100),
        (bytes![DW_OP_neg, DW_OP_abs], 100),
        (bytes![DW_OP_not], -101),
        (bytes![DW_OP_plus_uconst, 5], 105),
        (bytes![DW_OP_lit1, DW_OP_lit2, DW_OP_pick, 2], 100),
        (bytes![DW_OP_lit1, DW_OP_lit2, DW_OP_rot, DW_OP_drop, DW_OP_drop], 2),
        (bytes![DW_OP_breg3, 0x7f], 0x102),
        (bytes![DW_OP_lit8, DW_OP_deref], 0x1122_3344_5566_7788),
        (bytes![DW_OP_lit8, DW_OP_deref_size, 2], 0x7788),
        (bytes![DW_OP_const1u, 64, DW_OP_shl], 0),
        (bytes![DW_OP_skip, 1, 0, DW_OP_lit1], 100),
        (bytes![DW_OP_lit1, DW_OP_bra, 1, 0, DW_OP_lit2], 100),
        (bytes![DW_OP_lit0, DW_OP_bra, 1, 0, DW_OP_lit2], 2),
    ] {
        assert_eq!(run(code.clone()), Ok(expected), "{code:x?}");
    }
    assert_eq!(run(bytes![DW_OP_deref]), Err(Some(Error::UnreadableMemory(100))));
    for code in [
        bytes![DW_OP_lit0, DW_OP_div],
        bytes![DW_OP_drop],
        bytes![DW_OP_skip, 9, 0],
        vec![DW_OP_dup.0; 99],
        bytes![DW_OP_fbreg, 0],
    ] {
        assert_eq!(run(code), Err(None));
    }
}
