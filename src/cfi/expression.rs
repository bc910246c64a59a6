//! The DWARF stack machine, as far as CFI may use it.
//!
//! gimli decodes the operations. Its evaluator would take 24 KB of stack in a debug build.

use arrayvec::ArrayVec;
use gimli::{EndianSlice, LittleEndian, Operation, Reader};

use crate::arch::Arch;
use crate::error::Error;
use crate::registers::Register;

/// Both limits are far above what compilers and C libraries write.
const MAX_DEPTH: usize = 16;
const MAX_OPERATIONS: usize = 1024;

type Input<'a> = EndianSlice<'a, LittleEndian>;

/// Why an expression has no value: a register or memory is out of reach, or with `None`, the
/// expression itself is at fault.
pub type Failure = Option<Error>;

/// The value of `code`, run on a stack that holds `pushed`.
#[inline(never)]
pub fn evaluate<A: Arch>(
    code: &[u8],
    pushed: Option<u64>,
    register: &dyn Fn(Register) -> Result<u64, Error>,
    memory: &dyn Fn(u64) -> Result<u64, Error>,
) -> Result<u64, Failure> {
    let mut stack = Stack(pushed.into_iter().collect());
    let mut input = Input::new(code, LittleEndian);
    for _ in 0..MAX_OPERATIONS {
        if input.is_empty() {
            return stack.pop();
        }
        match decode(&mut input).ok_or(None)? {
            Operation::RegisterOffset { register: number, offset, .. } => {
                let value = register(A::from_dwarf(number.0).ok_or(None)?)?;
                stack.push(value.wrapping_add_signed(offset))?;
            }
            Operation::Deref { size: size @ 1..=8, space: false, .. } => {
                let word = memory(stack.pop()?)?;
                stack.push(word & u64::MAX >> (64 - 8 * u32::from(size)))?;
            }
            Operation::Skip { target } => input = jump(code, input, target)?,
            Operation::Bra { target } => {
                if stack.pop()? != 0 {
                    input = jump(code, input, target)?;
                }
            }
            operation => stack.calculate(&operation)?,
        }
    }
    Err(None)
}

/// The register from which `code` is a fixed offset, if that is all it is.
pub fn base_register<A: Arch>(code: &[u8]) -> Option<Register> {
    let mut input = Input::new(code, LittleEndian);
    match decode(&mut input)? {
        Operation::RegisterOffset { register, .. } if input.is_empty() => A::from_dwarf(register.0),
        _ => None,
    }
}

#[inline(never)]
fn decode<'a>(input: &mut Input<'a>) -> Option<Operation<Input<'a>>> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    Operation::parse(input, encoding).ok()
}

fn jump<'a>(code: &'a [u8], rest: Input<'a>, distance: i16) -> Result<Input<'a>, Failure> {
    let target =
        (code.len() - Reader::len(&rest)).checked_add_signed(distance.into()).ok_or(None)?;
    Ok(Input::new(code.get(target..).ok_or(None)?, LittleEndian))
}

struct Stack(ArrayVec<u64, MAX_DEPTH>);

impl Stack {
    fn push(&mut self, value: u64) -> Result<(), Failure> {
        self.0.try_push(value).map_err(|_| None)
    }

    fn pop(&mut self) -> Result<u64, Failure> {
        self.0.pop().ok_or(None)
    }

    fn top(&mut self, count: usize) -> Result<&mut [u64], Failure> {
        let start = self.0.len().checked_sub(count).ok_or(None)?;
        Ok(&mut self.0[start..])
    }

    /// Runs an operation that needs only the stack.
    fn calculate(&mut self, operation: &Operation<Input<'_>>) -> Result<(), Failure> {
        let result = match *operation {
            Operation::Nop => return Ok(()),
            Operation::Drop => return self.pop().map(drop),
            Operation::Swap => return self.top(2).map(|top| top.swap(0, 1)),
            Operation::Rot => {
                return self.top(3).map(|top| (top[0], top[1], top[2]) = (top[2], top[0], top[1]));
            }
            Operation::Pick { index } => self.top(usize::from(index) + 1)?[0],
            Operation::UnsignedConstant { value } | Operation::Address { address: value } => value,
            Operation::SignedConstant { value } => value as u64,
            Operation::PlusConstant { value } => self.pop()?.wrapping_add(value),
            Operation::Abs => (self.pop()? as i64).unsigned_abs(),
            Operation::Neg => self.pop()?.wrapping_neg(),
            Operation::Not => !self.pop()?,
            _ => {
                let (right, left) = (self.pop()?, self.pop()?);
                combine(operation, left, right).ok_or(None)?
            }
        };
        self.push(result)
    }
}

fn combine(operation: &Operation<Input<'_>>, left: u64, right: u64) -> Option<u64> {
    let (signed_left, signed_right) = (left as i64, right as i64);
    let shift = right.min(64) as u32;
    Some(match operation {
        Operation::And => left & right,
        Operation::Or => left | right,
        Operation::Xor => left ^ right,
        Operation::Plus => left.wrapping_add(right),
        Operation::Minus => left.wrapping_sub(right),
        Operation::Mul => left.wrapping_mul(right),
        Operation::Div if right != 0 => signed_left.wrapping_div(signed_right) as u64,
        Operation::Mod => left.checked_rem(right)?,
        Operation::Shl => left.unbounded_shl(shift),
        Operation::Shr => left.unbounded_shr(shift),
        Operation::Shra => signed_left.unbounded_shr(shift) as u64,
        Operation::Eq => (left == right).into(),
        Operation::Ne => (left != right).into(),
        Operation::Lt => (signed_left < signed_right).into(),
        Operation::Le => (signed_left <= signed_right).into(),
        Operation::Gt => (signed_left > signed_right).into(),
        Operation::Ge => (signed_left >= signed_right).into(),
        _ => return None,
    })
}
