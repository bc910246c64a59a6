//! Gives each new thread an alternate stack, by standing in for `pthread_create`.

use std::ffi::{c_int, c_void};

type Start = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Create =
    unsafe extern "C" fn(*mut libc::pthread_t, *const c_void, Start, *mut c_void) -> c_int;

/// Has the crash handler report a stack overflow on every thread, also on those that C or C++ code
/// starts. Write it once, among the items of a program. With glibc, that must be linked dynamically.
///
/// It defines `pthread_create`, as the C library's and a call of
/// [`install_alternate_stack`](crate::crash::install_alternate_stack). Not signal-safe.
#[macro_export]
#[doc(hidden)]
macro_rules! __alternate_stack_for_each_thread {
    () => {
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C" fn pthread_create(
                thread: *mut ::core::ffi::c_void,
                attributes: *const ::core::ffi::c_void,
                start: *const ::core::ffi::c_void,
                argument: *mut ::core::ffi::c_void,
            ) -> ::core::ffi::c_int {
                // SAFETY: The arguments are passed on as they came.
                unsafe { $crate::crash::__create_thread(thread, attributes, start, argument) }
            }
        };
    };
}

/// # Safety
///
/// As for `pthread_create`.
#[doc(hidden)]
pub unsafe fn __create_thread(
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: That is a `pthread_create` or null, and the caller vouches for the arguments.
    unsafe { __create_thread_with(next_pthread_create(), thread, attributes, start, argument) }
}

#[cfg(not(all(target_env = "musl", target_feature = "crt-static")))]
fn next_pthread_create() -> *const c_void {
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if NEXT.load(Relaxed).is_null() {
        // SAFETY: It only reads the name.
        NEXT.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()) }, Relaxed);
    }
    NEXT.load(Relaxed)
}

/// `dlsym` finds nothing in a static program. musl's `pthread_create` is a weak alias of this.
#[cfg(all(target_env = "musl", target_feature = "crt-static"))]
fn next_pthread_create() -> *const c_void {
    unsafe extern "C" {
        fn __pthread_create(
            thread: *mut libc::pthread_t,
            attributes: *const c_void,
            start: Start,
            argument: *mut c_void,
        ) -> c_int;
    }
    __pthread_create as *const c_void
}

/// For a `pthread_create` in another module than this code. Only that module can look up the `next`.
///
/// # Safety
///
/// As for `pthread_create`, which `next` must be unless it is null.
#[doc(hidden)]
pub unsafe fn __create_thread_with(
    next: *const c_void,
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: The caller vouches for the arguments. The box is the new thread's, if there is one.
    unsafe {
        let Some(create) = std::mem::transmute::<*const c_void, Option<Create>>(next) else {
            return libc::ENOSYS;
        };
        let task = Box::into_raw(Box::new(Task(
            std::mem::transmute::<*const c_void, Start>(start),
            argument,
        )));
        let status = create(thread.cast(), attributes, begin, task.cast());
        if status != 0 {
            drop(Box::from_raw(task));
        }
        status
    }
}

#[repr(C)]
struct Task(Start, *mut c_void);

/// `pthread_exit` unwinds through this, so it calls nothing that would give it a landing pad.
/// Declaring that it unwinds would keep the crate out of programs that abort on a panic.
unsafe extern "C" fn begin(task: *mut c_void) -> *mut c_void {
    #[inline(never)]
    unsafe extern "C" fn prepare(task: *mut c_void) -> Task {
        // Without one, the thread is only as it would have been.
        let _ = super::memory::install_alternate_stack();
        // SAFETY: `__create_thread` made the box for this thread.
        *unsafe { Box::from_raw(task.cast()) }
    }
    // SAFETY: It is the program's own function and argument. This frame has nothing to drop.
    unsafe {
        let Task(start, argument) = prepare(task);
        start(argument)
    }
}
