//! The system's libunwind, and ours. Each is loaded privately: linked in, it would replace libgcc's unwinder.

use std::ffi::c_int;
use std::hint::black_box;
use std::mem::{MaybeUninit, transmute_copy};
use std::path::Path;
use std::sync::LazyLock;

use support::fixture::Library;
use unwind_cursor::native;

/// Room for `unw_cursor_t` or `unw_context_t` on either architecture.
#[repr(C, align(16))]
struct Opaque([u64; 600]);

struct Calls {
    #[cfg(target_arch = "x86_64")]
    getcontext: unsafe extern "C" fn(*mut Opaque) -> c_int,
    init_local: unsafe extern "C" fn(*mut Opaque, *mut Opaque) -> c_int,
    step: unsafe extern "C" fn(*mut Opaque) -> c_int,
    get_reg: unsafe extern "C" fn(*mut Opaque, c_int, *mut usize) -> c_int,
    get_proc_name: unsafe extern "C" fn(*mut Opaque, *mut u8, usize, *mut usize) -> c_int,
    backtrace: unsafe extern "C" fn(*mut usize, c_int) -> c_int,
}

static CALLS: LazyLock<Calls> = LazyLock::new(|| open(Path::new("libunwind.so.8")));
static OUR_CALLS: LazyLock<Calls> = LazyLock::new(|| {
    // Or the loader would later take ours for it, by its name.
    load();
    let prefix = format!("target/capi/{}/prefix", std::env::consts::ARCH);
    open(&support::fixture::root().join(prefix).join("lib/libunwind.so.8"))
});

#[inline(always)]
fn calls<const IS_OURS: bool>() -> &'static Calls {
    if IS_OURS { &OUR_CALLS } else { &CALLS }
}

fn open(path: &Path) -> Calls {
    let library = Box::leak(Box::new(Library::open(path)));
    let local = |name: &str| library.address(&format!("_UL{}_{name}", std::env::consts::ARCH));
    // SAFETY: These are the functions' signatures, and the library is never closed.
    unsafe {
        Calls {
            #[cfg(target_arch = "x86_64")]
            getcontext: transmute_copy(&library.address("_Ux86_64_getcontext")),
            init_local: transmute_copy(&local("init_local")),
            step: transmute_copy(&local("step")),
            get_reg: transmute_copy(&local("get_reg")),
            get_proc_name: transmute_copy(&local("get_proc_name")),
            backtrace: transmute_copy(&library.address("unw_backtrace")),
        }
    }
}

/// Loads the library now, so that its first walk does not include that.
pub fn load() {
    LazyLock::force(&CALLS);
}

/// `UNW_REG_IP`
const IP: c_int = if cfg!(target_arch = "x86_64") { 16 } else { 30 };

pub(super) fn backtrace<const IS_OURS: bool>(ips: &mut [usize]) -> usize {
    // SAFETY: That is the buffer's length.
    black_box(unsafe { (calls::<IS_OURS>().backtrace)(ips.as_mut_ptr(), ips.len() as c_int) })
        as usize
}

/// Calls `visit` with a cursor at each frame.
#[inline(always)]
fn for_each_frame(calls: &Calls, mut visit: impl FnMut(&Calls, *mut Opaque)) {
    let (mut context, mut cursor) = (MaybeUninit::<Opaque>::uninit(), MaybeUninit::uninit());
    // SAFETY: Each structure is large enough, and is filled before it is used.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        (calls.getcontext)(context.as_mut_ptr());
        #[cfg(target_arch = "aarch64")]
        libc::getcontext(context.as_mut_ptr().cast());
        assert_eq!((calls.init_local)(cursor.as_mut_ptr(), context.as_mut_ptr()), 0);
        while {
            visit(calls, cursor.as_mut_ptr());
            (calls.step)(cursor.as_mut_ptr()) > 0
        } {}
    }
}

pub(super) fn step<const IS_OURS: bool, const WITH_REGISTERS: bool>(ips: &mut [usize]) -> usize {
    let mut len = 0;
    for_each_frame(calls::<IS_OURS>(), |calls, cursor| {
        // SAFETY: The cursor is at a frame.
        let get_reg =
            |number: c_int, value: &mut usize| unsafe { (calls.get_reg)(cursor, number, value) };
        get_reg(IP, &mut ips[len]);
        len += 1;
        if WITH_REGISTERS {
            for register in native::CALLEE_SAVED {
                get_reg(register.dwarf_number().into(), &mut 0);
            }
        }
    });
    len
}

/// Calls `visit` for each frame, with a function that puts its name in a buffer.
#[inline(always)]
pub fn for_each_name(mut visit: impl FnMut(&dyn Fn(&mut [u8]) -> bool)) {
    for_each_frame(&CALLS, |calls, cursor| {
        // SAFETY: The cursor is at a frame, and that is the buffer's length.
        visit(&|buffer| unsafe {
            (calls.get_proc_name)(cursor, buffer.as_mut_ptr(), buffer.len(), &mut 0) == 0
        });
    });
}
