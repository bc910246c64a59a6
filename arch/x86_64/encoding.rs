//! Splits an instruction into its fields. This knows the length of each, and the meaning of none.

/// The fields of one instruction.
pub(super) struct Encoding {
    pub len: u8,
    /// With `0x100` for the map that `0f` opens, and more for the other maps and for VEX.
    pub opcode: u16,
    /// The REX prefix, or zero.
    pub rex: u8,
    /// The register, or the rest of the opcode, in the ModRM byte.
    pub reg: u8,
    pub operand: Operand,
    /// The immediate or the distance of a jump, with its sign. Only four of eight bytes are kept.
    pub immediate: i32,
}

/// What a ModRM byte points at. Registers have the numbers of the encoding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    Register(u8),
    /// `[base + offset]`
    Based(u8, i32),
    /// `[rip + offset]`
    Relative,
    /// Any other, or none.
    Other,
}

const MAX_LEN: u8 = 15;
const VEX: u16 = 0x1000;

struct Input {
    bytes: [u8; 16],
    taken: u8,
}

impl Input {
    fn peek(&self) -> u8 {
        self.bytes[usize::from(self.taken % 16)]
    }

    fn byte(&mut self) -> u8 {
        let byte = self.peek();
        self.taken += 1;
        byte
    }

    fn signed(&mut self, len: u8) -> i32 {
        let bits = (u128::from_le_bytes(self.bytes) >> (8 * (self.taken % 16))) as i32;
        self.taken += len;
        match len {
            0 => 0,
            1 => (bits as i8).into(),
            2 => (bits as i16).into(),
            _ => bits,
        }
    }
}

/// The instruction with which `bytes` begin, if 64-bit code can have it.
#[inline]
pub(super) fn split(bytes: u128) -> Option<Encoding> {
    let mut input = Input { bytes: bytes.to_le_bytes(), taken: 0 };
    let (mut rex, mut has_short_operand, mut has_short_address) = (0, false, false);
    while input.taken < MAX_LEN {
        rex = match input.peek() {
            prefix @ 0x40..=0x4f => prefix,
            prefix @ (0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3) => {
                has_short_operand |= prefix == 0x66;
                has_short_address |= prefix == 0x67;
                0
            }
            _ => break,
        };
        input.taken += 1;
    }
    let opcode = opcode(&mut input);
    let (reg, operand) =
        if has_mod_rm(opcode) { mod_rm(&mut input, rex) } else { (0, Operand::Other) };

    let is_wide = rex & 8 != 0;
    let full = if has_short_operand && !is_wide { 2 } else { 4 };
    let immediate = input.signed(match opcode & !VEX {
        0x00..=0x3f => [0, 0, 0, 0, 1, full, 0, 0][usize::from(opcode % 8)],
        0x6a | 0x6b | 0x70..=0x80 | 0x83 | 0xa8 | 0xb0..=0xb7 | 0xc0 | 0xc1 | 0xc6 => 1,
        0xcd | 0xe0..=0xe7 | 0xeb => 1,
        0x10f | 0x170..=0x173 | 0x1a4 | 0x1ac | 0x1ba | 0x1c2 | 0x1c4..=0x1c6 => 1,
        0x300..=0x3ff | 0x800..=0x8ff => 1,
        0xf6 if reg % 8 < 2 => 1,
        0xf7 if reg % 8 < 2 => full,
        0xb8..=0xbf if is_wide => 8,
        0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7 => full,
        0xa0..=0xa3 if !has_short_address => 8,
        0xa0..=0xa3 | 0xe8 | 0xe9 | 0x180..=0x18f | 0xa00..=0xaff => 4,
        0xc2 | 0xca => 2,
        0xc8 => 3,
        _ => 0,
    });
    let is_gone = matches!(opcode, 0x60 | 0x61 | 0x82 | 0x9a | 0xce | 0xd4..=0xd6 | 0xea)
        || (opcode < 0x40 && opcode % 8 >= 6);
    let len = input.taken;
    (len <= MAX_LEN && !is_gone).then_some(Encoding { len, opcode, rex, reg, operand, immediate })
}

#[inline]
fn opcode(input: &mut Input) -> u16 {
    let (first, second) = (input.byte(), input.peek());
    let extended = |map: u8| VEX | u16::from(map.clamp(1, 15)) << 8;
    let (map, rest_of_prefix) = match (first, second) {
        (0x0f, 0x38) => (0x200, 1),
        (0x0f, 0x3a) => (0x300, 1),
        (0x0f, _) => (0x100, 0),
        (0xc5, _) => (extended(1), 1),
        (0xc4, _) => (extended(second % 32), 2),
        // AMD's XOP.
        (0x8f, _) if second & 0x18 != 0 => (extended(second % 32), 2),
        // EVEX.
        (0x62, _) => (extended(second % 8), 3),
        _ => return first.into(),
    };
    input.taken += rest_of_prefix;
    map | u16::from(input.byte())
}

#[inline]
fn has_mod_rm(opcode: u16) -> bool {
    match opcode {
        0x00..=0x3f => opcode % 8 < 4,
        0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7 | 0xd0..=0xd3 => true,
        0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff => true,
        0x105..=0x109 | 0x10b | 0x10e | 0x130..=0x137 | 0x180..=0x18f => false,
        0x1a0..=0x1a2 | 0x1a8..=0x1aa | 0x1c8..=0x1cf => false,
        // emms and vzeroupper have none.
        _ => opcode >= 0x100 && opcode & !VEX != 0x177,
    }
}

#[inline]
fn mod_rm(input: &mut Input, rex: u8) -> (u8, Operand) {
    let byte = input.byte();
    let (mode, reg, mut base) = (byte >> 6, byte >> 3 & 7 | (rex & 4) << 1, byte & 7);
    if mode == 3 {
        return (reg, Operand::Register(base | (rex & 1) << 3));
    }
    let (has_sib, mut has_index) = (base == 4, false);
    if has_sib {
        let sib = input.byte();
        (base, has_index) = (sib & 7, sib >> 3 & 7 != 4 || rex & 2 != 0);
    }
    let has_base = mode != 0 || base != 5;
    let offset = input.signed(if has_base { [0, 1, 4][usize::from(mode)] } else { 4 });
    let operand = match (has_base, has_sib) {
        (true, _) if !has_index => Operand::Based(base | (rex & 1) << 3, offset),
        (false, false) => Operand::Relative,
        _ => Operand::Other,
    };
    (reg, operand)
}
