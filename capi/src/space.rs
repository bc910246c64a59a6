//! An `unw_addr_space_t`: a client's accessors, and a cache of the modules that they have found.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use unwind_cursor::remote::RemoteModule;

use crate::abi::{self, Argument, FloatingPoint, RawProcInfo, Status};

const MAX_ANSWERS: usize = 1 << 16;

/// How often any space has been flushed.
static FLUSHES: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Accessors {
    pub find_proc_info:
        Option<unsafe extern "C" fn(&Space, u64, *mut RawProcInfo, c_int, Argument) -> c_int>,
    pub put_unwind_info: Option<unsafe extern "C" fn(&Space, *mut RawProcInfo, Argument)>,
    pub get_dyn_info_list_addr: Option<unsafe extern "C" fn(&Space, *mut u64, Argument) -> c_int>,
    pub access_mem: Option<unsafe extern "C" fn(&Space, u64, *mut u64, c_int, Argument) -> c_int>,
    pub access_reg: Option<unsafe extern "C" fn(&Space, c_int, *mut u64, c_int, Argument) -> c_int>,
    pub access_fpreg:
        Option<unsafe extern "C" fn(&Space, c_int, *mut FloatingPoint, c_int, Argument) -> c_int>,
    pub resume: Option<unsafe extern "C" fn(&Space, *mut c_void, Argument) -> c_int>,
    pub get_proc_name:
        Option<unsafe extern "C" fn(&Space, u64, *mut c_char, usize, *mut u64, Argument) -> c_int>,
}

#[repr(C)]
pub struct Space {
    pub accessors: Accessors,
    /// libunwind 1.8 has three more accessors. A client built for it finds them null.
    later_accessors: [usize; 3],
    is_local: bool,
    is_caching: AtomicBool,
    /// Flushing must be signal-safe, so it only sets this.
    is_stale: AtomicBool,
    answers: Mutex<Answers>,
}

/// Results of `find_proc_info`. The key is its argument, since clients such as strace use one space
/// for many processes, and then the first address for which the result holds.
struct Answers {
    modules: BTreeMap<(usize, u64), RemoteModule>,
    /// A failure may be temporary, so these are kept for one walk only.
    failures: BTreeMap<(usize, u64), c_int>,
}

impl Space {
    const fn new(accessors: Accessors, is_local: bool) -> Self {
        let (is_caching, is_stale) = (AtomicBool::new(false), AtomicBool::new(false));
        Self {
            accessors,
            later_accessors: [0; 3],
            is_local,
            is_caching,
            is_stale,
            answers: Mutex::new(Answers { modules: BTreeMap::new(), failures: BTreeMap::new() }),
        }
    }

    pub const fn local(accessors: Accessors) -> Self {
        Self::new(accessors, true)
    }

    /// Whether this is `unw_local_addr_space` itself, and not a space with a copy of its accessors.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    pub fn begin_walk(&self) {
        if !self.is_caching.load(Relaxed) {
            self.is_stale.fetch_or(true, Relaxed);
        }
        self.answers().failures.clear();
    }

    /// A number that changes at each flush, or `None` if caching is off. What is known of a target
    /// may be kept until it changes.
    pub fn epoch(&self) -> Option<u64> {
        if self.is_caching.load(Relaxed) { Some(FLUSHES.load(Relaxed)) } else { None }
    }

    /// The cached answer for `address` in the target that `argument` stands for, or else `ask`'s.
    pub fn cached_module(
        &self,
        argument: Argument,
        address: u64,
        ask: impl FnOnce() -> Status<RemoteModule>,
    ) -> Status<RemoteModule> {
        let key = |address: u64| (argument.addr(), address);
        let answers = self.answers();
        if let Some(&code) = answers.failures.get(&key(address)) {
            return Err(code);
        }
        // A module may have another between its segments, and so not be the nearest.
        let mut nearest = answers.modules.range(key(0)..=key(address)).rev().take(8);
        if let Some((_, module)) = nearest.find(|(_, module)| module.contains(address)) {
            return Ok(module.clone());
        }
        // The accessor may use this space, and would deadlock.
        drop(answers);
        let flushes = FLUSHES.load(Relaxed);
        let answer = ask();
        let mut answers = self.answers();
        match &answer {
            // After a flush, the answer may already be out of date.
            _ if FLUSHES.load(Relaxed) != flushes => {}
            Ok(module) => _ = answers.modules.insert(key(module.range().start), module.clone()),
            Err(code) => _ = answers.failures.insert(key(address), *code),
        }
        answer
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

#[unsafe(export_name = local!("create_addr_space"))]
extern "C" fn create_addr_space(accessors: &Accessors, byte_order: c_int) -> Option<Box<Space>> {
    const LITTLE_ENDIAN: c_int = 1234;
    match byte_order {
        0 | LITTLE_ENDIAN => Some(Box::new(Space::new(*accessors, false))),
        _ => None,
    }
}

#[unsafe(export_name = local!("destroy_addr_space"))]
unsafe extern "C" fn destroy_addr_space(space: *mut Space) {
    // SAFETY: The caller passes null or a space.
    if unsafe { space.as_ref() }.is_some_and(|space| !space.is_local) {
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
