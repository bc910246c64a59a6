//! Reading and writing a frame's registers.

use std::ffi::{c_char, c_int};

use unwind_cursor::{FoundBy, Location, Register, native};

use crate::abi::{self, FloatingPoint, Status, code_of, status};
use crate::cursor::{Cursor, Inner, either};
use crate::machine;

#[inline(always)]
fn integer(number: c_int) -> Status<Register> {
    if number == machine::IP {
        Ok(native::IP)
    } else {
        machine::integer_register(number).ok_or(abi::EBADREG)
    }
}

#[unsafe(export_name = local!("get_reg"))]
unsafe extern "C" fn get_reg(cursor: &Cursor, number: c_int, value: *mut u64) -> c_int {
    // It cannot unwind, so the call of it is a jump.
    #[inline(never)]
    extern "C" fn get_other(cursor: &Cursor, number: c_int, value: *mut u64) -> c_int {
        status(|| {
            let register = integer(number)?;
            let found = either!(cursor, inner => inner.get_reg(register)).map_err(code_of)?;
            // SAFETY: The caller of `get_reg` vouches for the pointer.
            unsafe { value.write(found) };
            Ok(())
        })
    }
    if number != machine::IP {
        return get_other(cursor, number, value);
    }
    let ip = match &cursor.inner {
        _ if cursor.has_ended => 0,
        Inner::Local(inner, _) => inner.ip(),
        Inner::Remote(inner) => inner.ip(),
    };
    // SAFETY: The caller vouches for the pointer.
    unsafe { value.write(ip) };
    0
}

#[unsafe(export_name = local!("get_fpreg"))]
unsafe extern "C" fn get_fpreg(cursor: &Cursor, number: c_int, value: *mut FloatingPoint) -> c_int {
    status(|| {
        let register = machine::floating_point_register(number).ok_or(abi::EBADREG)?;
        let bits = match (&cursor.inner, either!(cursor, inner => inner.get_reg(register))) {
            // `unw_init_remote` reads no floating-point registers. Had a callee saved this one, an
            // exact walk would know it, so the target still holds the value.
            (Inner::Remote(inner), Err(_)) if !inner.is_guessed() => {
                inner.space().read_register(register)?
            }
            (_, found) => found.map_err(code_of)?,
        };
        // SAFETY: The caller vouches for the pointer.
        unsafe { value.write([bits, 0]) };
        Ok(())
    })
}

#[unsafe(export_name = local!("set_reg"))]
unsafe extern "C" fn set_reg(cursor: &mut Cursor, number: c_int, value: u64) -> c_int {
    status(|| match integer(number)? {
        native::SP | unwind_cursor::aarch64::VG => Err(abi::EREADONLYREG),
        // SAFETY: The caller vouches for the frame.
        register => unsafe { write(cursor, register, value) },
    })
}

/// Writes through to wherever the register is kept, as libunwind does.
///
/// # Safety
///
/// As for `UnwindCursor::write_reg`, and a local cursor's context must still be there.
pub unsafe fn write(cursor: &mut Cursor, register: Register, value: u64) -> Status {
    let (number, location) = (
        usize::from(register.dwarf_number()),
        either!(cursor, inner => inner.reg_location(register)),
    );
    let (written, bit) = (&mut cursor.written_in_context[number / 64], 1 << (number % 64));
    let is_first = either!(cursor, inner => inner.found_by() == FoundBy::Context);
    // The register of the context that holds this frame's value, if one does.
    let holder = match location {
        Ok(Location::Register(holder)) => Some(holder),
        Ok(Location::Memory(_)) => None,
        _ if is_first || *written & bit != 0 => Some(register),
        _ => None,
    };
    if holder == Some(register) {
        *written |= bit;
    }
    match &mut cursor.inner {
        // SAFETY: The caller vouches for the frame and the context.
        Inner::Local(inner, context) => unsafe {
            if let Some(holder) = holder
                && let Some(slot) = machine::slot(*context, holder)
            {
                slot.write(value);
            }
            if inner.write_reg(register, value).is_err() {
                inner.set_reg(register, value).map_err(code_of)?;
            }
            Ok(())
        },
        Inner::Remote(inner) => {
            if let Some(holder) = holder {
                inner.space().write_register(holder, value)?;
            }
            if let Ok(Location::Memory(slot)) = location {
                inner.space().write_word(slot, value)?;
            }
            // A register that is in memory is read from there each time.
            if inner.get_reg(register) == Ok(value) {
                Ok(())
            } else {
                inner.set_reg(register, value).map_err(code_of)
            }
        }
    }
}

/// An `unw_save_loc_t`: its type, then an address or a register's number.
#[repr(C)]
struct SaveLocation(c_int, u64);

#[unsafe(export_name = local!("get_save_loc"))]
unsafe extern "C" fn get_save_loc(cursor: &Cursor, number: c_int, out: *mut SaveLocation) -> c_int {
    status(|| {
        let register = match machine::floating_point_register(number) {
            Some(register) => register,
            None => integer(number)?,
        };
        let location = match either!(cursor, inner => inner.reg_location(register)) {
            Ok(Location::Memory(address)) => SaveLocation(1, address),
            Ok(Location::Register(holder)) => SaveLocation(2, holder.dwarf_number().into()),
            _ => SaveLocation(0, 0),
        };
        // SAFETY: The caller vouches for the pointer.
        unsafe { out.write(location) };
        Ok(())
    })
}

#[unsafe(export_name = common!("is_fpreg"))]
extern "C" fn is_fpreg(number: c_int) -> c_int {
    machine::is_floating_point(number).into()
}

#[unsafe(export_name = common!("regname"))]
extern "C" fn regname(number: c_int) -> *const c_char {
    match machine::NAMES.get(number as usize) {
        Some(name) if !name.is_empty() => name.as_ptr(),
        _ => c"???".as_ptr(),
    }
}
