//! Making a cursor, and moving it.

use std::ffi::{c_int, c_void};

use unwind_cursor::remote::Remote;
use unwind_cursor::{Architecture, Context, Error, Native, UnwindCursor, native};

use crate::abi::{self, Argument, code_of, status};
use crate::cancellation::postponed;
use crate::context::context_by_flags;
use crate::machine;
use crate::space::Space;
use crate::target::Target;

/// What an `unw_cursor_t` holds.
pub struct Cursor {
    pub inner: Inner,
    /// A bit for each DWARF number: the registers that no callee has saved, and that `unw_set_reg`
    /// has written to the context since the last step.
    pub written_in_context: [u64; 2],
    /// Whether a step has met the end of the stack. libunwind's instruction pointer is then zero,
    /// and some clients' loops test only for that.
    pub has_ended: bool,
}

impl Cursor {
    fn new(inner: Inner) -> Self {
        Self { inner, written_in_context: [0; 2], has_ended: false }
    }
}

pub enum Inner {
    /// The pointer is to the client's `unw_context_t`, which `unw_set_reg` writes through to.
    Local(UnwindCursor, *mut c_void),
    Remote(UnwindCursor<Remote<Target>, Native>),
}

const _: () = assert!(size_of::<Cursor>() <= machine::CURSOR_SIZE && align_of::<Cursor>() == 8);
const _: () = assert!(!std::mem::needs_drop::<Cursor>());

/// Evaluates an expression for a cursor of either kind.
macro_rules! either {
    ($cursor:expr, $inner:ident => $body:expr) => {
        match &$cursor.inner {
            $crate::cursor::Inner::Local($inner, _) => $body,
            $crate::cursor::Inner::Remote($inner) => $crate::cancellation::postponed(|| $body),
        }
    };
}
pub(crate) use either;

#[unsafe(export_name = local!("init_local"))]
unsafe extern "C" fn init_local(cursor: *mut Cursor, context: *mut c_void) -> c_int {
    // SAFETY: The contract is the same.
    unsafe { init_local2(cursor, context, 0) }
}

#[unsafe(export_name = local!("init_local2"))]
unsafe extern "C" fn init_local2(cursor: *mut Cursor, context: *mut c_void, flags: c_int) -> c_int {
    // SAFETY: The caller vouches for both pointers.
    status(|| unsafe {
        let inner = Inner::Local(UnwindCursor::new(&context_by_flags(context, flags)?), context);
        cursor.write(Cursor::new(inner));
        Ok(())
    })
}

#[unsafe(export_name = local!("init_remote"))]
unsafe extern "C" fn init_remote(
    cursor: *mut Cursor,
    space: &'static Space,
    argument: Argument,
) -> c_int {
    if space.is_local() {
        // SAFETY: The argument for this space is a context.
        return unsafe { init_local(cursor, argument) };
    }
    // SAFETY: The caller vouches that the space outlives the cursor, and suits the argument.
    let target = unsafe { Target::new(space, argument) };
    status(|| {
        space.begin_walk();
        let mut context = Context::at_instruction(
            target.read_register(native::IP)?,
            target.read_register(native::SP)?,
        );
        // Only integer registers: perf prints an error when it is asked for any other.
        for &register in native::ALL {
            let is_integer =
                machine::integer_register(register.dwarf_number().into()) == Some(register);
            if is_integer
                && register != native::IP
                && register != native::SP
                && register != unwind_cursor::aarch64::VG
                && let Ok(value) = target.read_register(register)
            {
                _ = context.set_reg(register, value);
            }
        }
        let inner = Inner::Remote(UnwindCursor::remote(target, &context));
        // SAFETY: The caller vouches for the pointer.
        unsafe { cursor.write(Cursor::new(inner)) };
        Ok(())
    })
}

#[inline(never)]
fn step_code(outcome: Result<bool, Error>) -> c_int {
    match outcome {
        Ok(has_moved) => has_moved.into(),
        // A fiber's stack ends in a null return address, which libunwind reports as a normal end.
        Err(Error::NullReturnAddress) => 0,
        Err(error) => code_of(error),
    }
}

#[unsafe(export_name = local!("step"))]
pub extern "C" fn step(cursor: &mut Cursor) -> c_int {
    cursor.written_in_context = [0; 2];
    let code = match &mut cursor.inner {
        Inner::Local(inner, _) => match inner.step() {
            Ok(true) => 1,
            outcome => step_code(outcome),
        },
        Inner::Remote(inner) => step_remote(inner),
    };
    cursor.has_ended = code == 0;
    code
}

#[inline(never)]
fn step_remote(cursor: &mut UnwindCursor<Remote<Target>, Native>) -> c_int {
    match cursor.space().module(postponed(|| cursor.lookup_address())) {
        Err(abi::ESTOPUNWIND) => abi::ESTOPUNWIND,
        _ => step_code(postponed(|| cursor.step())),
    }
}

#[unsafe(export_name = local!("is_signal_frame"))]
extern "C" fn is_signal_frame(cursor: &Cursor) -> c_int {
    either!(cursor, inner => machine::is_signal_frame(inner)).into()
}

#[unsafe(export_name = local!("resume"))]
unsafe extern "C" fn resume(cursor: *mut Cursor) -> c_int {
    // SAFETY: The caller vouches for the cursor, and that its frame can be resumed.
    status(|| unsafe {
        match &mut (*cursor).inner {
            Inner::Local(inner, _) => {
                // With the `unw_getcontext` of libunwind's header for aarch64, the floating-point
                // registers are not known, and libunwind leaves them as they are.
                let now = unwind_cursor::getcontext();
                for register in Native::callee_saved()
                    .filter(|register| machine::is_floating_point(register.dwarf_number().into()))
                {
                    if let (Err(_), Ok(value)) = (inner.get_reg(register), now.get_reg(register)) {
                        inner.set_reg(register, value).map_err(code_of)?;
                    }
                }
                inner.resume().map(drop).map_err(code_of)
            }
            Inner::Remote(inner) => {
                let target = *inner.space();
                // In the cursor, since the client's accessor may take the registers from there.
                match postponed(|| inner.resume_sp()) {
                    Ok(sp) if sp != inner.sp() => inner.set_reg(native::SP, sp).map_err(code_of)?,
                    Ok(_) | Err(Error::UnknownRegister(_)) => {}
                    Err(error) => return Err(code_of(error)),
                }
                let known: Vec<_> = native::ALL
                    .iter()
                    .filter(|&&register| register != unwind_cursor::aarch64::VG)
                    .filter_map(|&register| Some((register, inner.get_reg(register).ok()?)))
                    .collect();
                for (register, value) in known {
                    target.write_register(register, value)?;
                }
                target.resume(cursor.cast())
            }
        }
    })
}
