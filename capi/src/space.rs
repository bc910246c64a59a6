//! An `unw_addr_space_t`: a client's accessors, as an address space for the engine.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use unwind_cursor::remote::{AddressSpace, RemoteModule};
use unwind_cursor::{Error, Register};

use crate::abi::{self, Accessors, Argument, RawProcInfo, Status, check};
use crate::cancellation::postponed;
use crate::local_space::LOCAL;
use crate::{machine, tables};

const MAX_ANSWERS: usize = 1 << 16;

/// How often any space has been flushed.
static FLUSHES: AtomicU64 = AtomicU64::new(0);

#[repr(C)]
pub struct Space {
    pub accessors: Accessors,
    /// A client that was built for 1.8 finds no function in the three fields that it has more.
    later_accessors: [usize; 3],
    is_caching: AtomicBool,
    /// Flushing must be signal-safe, so it only sets this.
    is_stale: AtomicBool,
    answers: Mutex<Answers>,
}

/// What `find_proc_info` has said, by its argument and the first address for which that holds.
/// Clients such as strace use one space for many processes.
struct Answers {
    modules: BTreeMap<(usize, u64), RemoteModule>,
    /// A failure may pass, so these last for one walk.
    failures: BTreeMap<(usize, u64), c_int>,
}

impl Space {
    pub const fn new(accessors: Accessors) -> Self {
        let (is_caching, is_stale) = (AtomicBool::new(false), AtomicBool::new(false));
        Self {
            accessors,
            later_accessors: [0; 3],
            is_caching,
            is_stale,
            answers: Mutex::new(Answers { modules: BTreeMap::new(), failures: BTreeMap::new() }),
        }
    }

    pub fn begin_walk(&self) {
        self.is_stale.fetch_or(!self.is_caching.load(Relaxed), Relaxed);
        self.answers().failures.clear();
    }

    /// What is learned about a target may be kept for as long as this is the same, and not `None`.
    pub fn epoch(&self) -> Option<u64> {
        self.is_caching.load(Relaxed).then(|| FLUSHES.load(Relaxed))
    }

    fn answers(&self) -> MutexGuard<'_, Answers> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if (self.is_stale.load(Relaxed) && self.is_stale.swap(false, Acquire))
            || answers.modules.len() + answers.failures.len() > MAX_ANSWERS
        {
            answers.modules.clear();
            answers.failures.clear();
        }
        answers
    }
}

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
        }))
        .and(Ok(word))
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
        let key = |address: u64| (self.argument.addr(), address);
        let answers = self.space.answers();
        if let Some(&code) = answers.failures.get(&key(address)) {
            return Err(code);
        }
        if let Some((_, module)) = answers.modules.range(key(0)..=key(address)).next_back()
            && module.range().contains(&address)
        {
            return Ok(module.clone());
        }
        // The call may come back to this space.
        drop(answers);
        let flushes = FLUSHES.load(Relaxed);
        let answer = postponed(|| self.ask_for_module(address));
        let mut answers = self.space.answers();
        match &answer {
            _ if FLUSHES.load(Relaxed) != flushes => {}
            Ok(module) => _ = answers.modules.insert(key(module.range().start), module.clone()),
            Err(code) => _ = answers.failures.insert(key(address), *code),
        }
        answer
    }

    fn ask_for_module(&self, address: u64) -> Status<RemoteModule> {
        /// The C type may have a byte more.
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
            let module = tables::take_module(&mut *info);
            accessors.put_unwind_info.inspect(|put| put(self.space, info, self.argument));
            module.ok_or(abi::EBADVERSION)
        }
    }
}

impl AddressSpace for Target {
    /// Accessors need serve only aligned words.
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
}

#[unsafe(export_name = local!("create_addr_space"))]
extern "C" fn create_addr_space(accessors: &Accessors, byte_order: c_int) -> Option<Box<Space>> {
    const LITTLE_ENDIAN: c_int = 1234;
    matches!(byte_order, 0 | LITTLE_ENDIAN).then(|| Box::new(Space::new(*accessors)))
}

#[unsafe(export_name = local!("destroy_addr_space"))]
unsafe extern "C" fn destroy_addr_space(space: *mut Space) {
    if !space.is_null() && !std::ptr::eq(space, &LOCAL) {
        // SAFETY: The caller has it from `create_addr_space`, and is done with it.
        drop(unsafe { Box::from_raw(space) });
    }
}

#[unsafe(export_name = common!("get_accessors"))]
extern "C" fn get_accessors(space: *mut Space) -> *mut Accessors {
    space.cast()
}

#[unsafe(export_name = common!("flush_cache"))]
extern "C" fn flush_cache(space: &Space) {
    FLUSHES.fetch_add(1, Relaxed);
    space.is_stale.store(true, Release);
}

#[unsafe(export_name = local!("set_caching_policy"))]
extern "C" fn set_caching_policy(space: &Space, policy: c_int) -> c_int {
    space.is_caching.store(policy != 0, Relaxed);
    flush_cache(space);
    0
}

/// The cache has one size, which holds more rules than libunwind's largest.
#[unsafe(export_name = local!("set_cache_size"))]
extern "C" fn set_cache_size(_: &Space, _: usize, flags: c_int) -> c_int {
    if flags == 0 { 0 } else { abi::EINVAL }
}

/// The engine never calls `dl_iterate_phdr`, so it needs no signal-safe one.
#[unsafe(export_name = local!("set_iterate_phdr_function"))]
extern "C" fn set_iterate_phdr_function() {}
