//! `plugin.c`, and ways to be observed under its frames.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use unwind_cursor::Module;

use crate::fixture::{self, Library};

/// Builds it with debug information and these further flags.
pub fn build(flags: &str) -> PathBuf {
    fixture::build_library("plugin.c", &format!("gcc -O1 -g -Wl,--build-id {flags}"))
}

/// A build that is loaded until this is dropped.
pub struct Plugin(Library);

// SAFETY: Any thread may use the loader's handles, and the library has no state.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Loads a build.
    pub fn open(path: &Path) -> Self {
        Self(Library::open(path))
    }

    /// The start of its innermost function, which is static.
    pub fn private_address(&self) -> u64 {
        let address = self.0.address("plugin_private_address");
        // SAFETY: This is its signature in the source.
        unsafe { std::mem::transmute::<u64, extern "C" fn() -> u64>(address)() }
    }

    /// Runs `body` under its three functions.
    #[inline(never)]
    pub fn call(&self, mut body: &mut dyn FnMut()) {
        type Callback = extern "C" fn(*mut c_void);
        extern "C" fn call_back(body: *mut c_void) {
            // SAFETY: The library passes on the pointer below, while `body` is still borrowed.
            unsafe { (*body.cast::<&mut dyn FnMut()>())() }
        }
        let address = self.0.address("plugin_enter");
        // SAFETY: This is its signature in the source.
        let enter = unsafe {
            std::mem::transmute::<u64, extern "C" fn(Callback, *mut c_void) -> i32>(address)
        };
        assert_eq!(enter(call_back, (&raw mut body).cast()), 6);
    }
}

/// Blocks SIGPROF on this thread, so that it is sampled only in [`await_sample`].
pub fn hold_samples() {
    // SAFETY: Zeros are an empty set, and the calls touch nothing else.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGPROF);
        assert_eq!(libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()), 0);
    }
}

/// The rate of a wall-time profiler for [`await_sample`].
pub const RATE: u32 = 10_000;

/// Waits until this thread has been sampled once. False if no signal comes.
#[inline(never)]
pub fn await_sample() -> bool {
    let (start, patience) = (Instant::now(), libc::timespec { tv_sec: 10, tv_nsec: 0 });
    // SAFETY: There are no descriptors to read, and zeros are an empty set.
    let status = unsafe { libc::ppoll(std::ptr::null_mut(), 0, &patience, &std::mem::zeroed()) };
    if status == 0 {
        return false;
    }
    // The profiler skips signals for as long as the last one took, and folded stacks may round
    // away a sample that weighs less than a period.
    std::thread::sleep(start.elapsed().max(Duration::from_secs(1) / RATE));
    true
}

/// Writes a libc with another build ID into `directory`, for `LD_LIBRARY_PATH`. It has no debug
/// file, which a debug build would take most of a second to inflate.
pub fn write_bare_libc(directory: &Path) {
    let module = Module::containing(libc::getpid as *const () as u64).unwrap();
    let mut bytes = std::fs::read(module.path(&mut [0; 4096]).unwrap()).unwrap();
    let id = module.build_id().unwrap();
    let at = bytes.windows(id.len()).position(|window| window == id).unwrap();
    bytes[at] ^= 1;
    std::fs::create_dir_all(directory).unwrap();
    std::fs::write(directory.join("libc.so.6"), bytes).unwrap();
}

/// Gives up the capabilities of this thread and of those that it starts. With them, a mapped file
/// can be opened through `/proc` whatever has become of its path.
pub fn drop_privileges() {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, none) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: The arrays have the sizes of that version's header and data.
    assert_eq!(unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const none) }, 0);
}
