//! A client's accessors, as an address space for the engine.

use std::ffi::{c_char, c_int, c_void};

use unwind_cursor::remote::{AddressSpace, RemoteModule};
use unwind_cursor::{Error, Register, aarch64};

use crate::abi::{self, Argument, RawProcInfo, Status, check};
use crate::cancellation::postponed;
use crate::space::Space;
use crate::{machine, signatures, unwind_info};

/// A space with the argument for its accessors.
#[derive(Clone, Copy)]
pub struct Target {
    space: &'static Space,
    argument: Argument,
}

impl Target {
    /// # Safety
    ///
    /// For as long as this is used, the space must exist, and its accessors work with `argument`.
    pub unsafe fn new(space: &'static Space, argument: Argument) -> Self {
        Self { space, argument }
    }

    fn access_word(&self, address: u64, mut word: u64, is_write: bool) -> Status<u64> {
        let access = self.space.accessors.access_mem.ok_or(abi::EINVAL)?;
        // SAFETY: `new`'s caller vouched for the accessors.
        check(postponed(|| unsafe {
            access(self.space, address, &mut word, is_write.into(), self.argument)
        }))?;
        Ok(word)
    }

    pub fn write_word(&self, address: u64, word: u64) -> Status {
        self.access_word(address, word, true).map(drop)
    }

    fn access_register(&self, register: Register, value: u64, is_write: bool) -> Status<u64> {
        #[repr(align(16))]
        struct Aligned(abi::FloatingPoint);
        let (number, accessors) = (c_int::from(register.dwarf_number()), &self.space.accessors);
        let (mut value, is_write) = (Aligned([value, 0]), c_int::from(is_write));
        // SAFETY: `new`'s caller vouched for the accessors.
        postponed(|| unsafe {
            check(match machine::is_floating_point(number) {
                true => accessors.access_fpreg.ok_or(abi::EBADREG)?(
                    self.space,
                    number,
                    &mut value.0,
                    is_write,
                    self.argument,
                ),
                false => accessors.access_reg.ok_or(abi::EBADREG)?(
                    self.space,
                    number,
                    &mut value.0[0],
                    is_write,
                    self.argument,
                ),
            })
        })?;
        Ok(value.0[0])
    }

    pub fn read_register(&self, register: Register) -> Status<u64> {
        self.access_register(register, 0, false)
    }

    pub fn write_register(&self, register: Register, value: u64) -> Status {
        self.access_register(register, value, true).map(drop)
    }

    pub fn resume(&self, cursor: *mut c_void) -> Status {
        let resume = self.space.accessors.resume.ok_or(abi::EINVAL)?;
        // SAFETY: `new`'s caller vouched for the accessors. This one may never return, so it is
        // left free to be cancelled.
        check(unsafe { resume(self.space, cursor, self.argument) })
    }

    /// # Safety
    ///
    /// `buffer` must have `len` bytes.
    pub unsafe fn name(
        &self,
        address: u64,
        buffer: *mut c_char,
        len: usize,
        offset: &mut u64,
    ) -> c_int {
        let Some(find) = self.space.accessors.get_proc_name else { return abi::ENOINFO };
        // SAFETY: The callers of this and of `new` vouch for it all.
        postponed(|| unsafe { find(self.space, address, buffer, len, offset, self.argument) })
    }

    pub fn module(&self, address: u64) -> Status<RemoteModule> {
        self.space
            .cached_module(self.argument, address, || postponed(|| self.ask_for_module(address)))
    }

    fn ask_for_module(&self, address: u64) -> Status<RemoteModule> {
        /// On x86-64 the C type ends in one more member, which an accessor may write.
        #[repr(C)]
        struct Padded(RawProcInfo, u64);
        let (accessors, mut info) = (&self.space.accessors, Padded(RawProcInfo::EMPTY, 0));
        // SAFETY: `new`'s caller vouched for the accessors.
        unsafe {
            let info = (&raw mut info).cast::<RawProcInfo>();
            check(accessors.find_proc_info.ok_or(abi::ENOINFO)?(
                self.space,
                address,
                info,
                1,
                self.argument,
            ))?;
            let module = unwind_info::take_module(&mut *info);
            if let Some(put) = accessors.put_unwind_info {
                put(self.space, info, self.argument);
            }
            module.ok_or(abi::EBADVERSION)
        }
    }
}

impl AddressSpace for Target {
    /// Reads aligned words, since an accessor need not support others.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let word = self
                .access_word(at & !7, 0, false)
                .map_err(|_| Error::UnreadableMemory(at))?
                .to_le_bytes();
            let part = &word[at as usize % 8..];
            let len = part.len().min(buffer.len() - done);
            buffer[done..done + len].copy_from_slice(&part[..len]);
            done += len;
        }
        Ok(())
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        self.module(address).ok()
    }

    /// No accessor tells. What else a chain of frames shows must do.
    fn is_executable(&self, _: u64) -> bool {
        true
    }

    fn signature_bits(&self) -> u64 {
        signatures::bits_for(self.argument as usize)
    }

    fn vector_length(&self) -> Option<u64> {
        self.read_register(aarch64::VG).ok()?.checked_mul(8)
    }
}
