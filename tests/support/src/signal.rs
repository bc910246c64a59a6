//! Running test code in signal handlers and on stacks of its own.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use crate::fixture::Mapping;

/// An `SA_SIGINFO` handler.
pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

type Body = *mut dyn FnMut(*mut libc::ucontext_t);

thread_local! {
    static BODY: Cell<Option<Body>> = const { Cell::new(None) };
}

/// Installs a handler for the whole process.
pub fn install(signal: c_int, flags: c_int, handler: Handler) {
    // SAFETY: Zeros are a valid `sigaction`, and the handler has the signature for `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (handler as usize, flags | libc::SA_SIGINFO | libc::SA_RESTART);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

extern "C" fn call_body(_: c_int, _: *mut libc::siginfo_t, ucontext: *mut c_void) {
    // SAFETY: `with_body` keeps it alive.
    unsafe { (*BODY.take().expect("an unexpected signal"))(ucontext.cast()) }
}

/// Calls `trigger`, which must cause one call of `call_body`, and passes on a panic from `body`.
fn with_body(body: impl FnOnce(*mut libc::ucontext_t), trigger: impl FnOnce()) {
    let (mut body, mut outcome) = (Some(body), Ok(()));
    let mut once = |ucontext: *mut libc::ucontext_t| {
        outcome = catch_unwind(AssertUnwindSafe(|| body.take().unwrap()(ucontext)))
    };
    let once: *mut (dyn FnMut(*mut libc::ucontext_t) + '_) = &mut once;
    // SAFETY: This only erases a lifetime, and the pointer is gone before this returns.
    BODY.set(Some(unsafe {
        std::mem::transmute::<*mut (dyn FnMut(*mut libc::ucontext_t) + '_), Body>(once)
    }));
    trigger();
    assert!(BODY.take().is_none(), "the body did not run");
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

/// Runs `body` in the handler of the `signal` that `trigger` causes on this thread.
pub fn catching(
    signal: c_int,
    flags: c_int,
    trigger: impl FnOnce(),
    body: impl FnOnce(&mut libc::ucontext_t),
) {
    install(signal, flags, call_body);
    // SAFETY: The kernel passed this pointer to the handler.
    with_body(|ucontext| body(unsafe { &mut *ucontext }), trigger);
}

/// Sends a signal to this thread.
pub fn raise(signal: c_int) {
    // SAFETY: No memory is involved.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

/// Runs `body` in a signal handler. Calls may nest.
pub fn in_handler(body: impl FnOnce(&mut libc::ucontext_t)) {
    catching(libc::SIGUSR1, libc::SA_NODEFER, || raise(libc::SIGUSR1), body);
}

/// Runs `body` in a signal handler on a new alternate stack, unless the thread is already on one.
pub fn on_alternate_stack(size: usize, body: impl FnOnce(&mut libc::ucontext_t)) {
    let stack = Mapping::new(size);
    let new = libc::stack_t { ss_sp: stack.start as *mut c_void, ss_flags: 0, ss_size: size };
    let mut old = new;
    // SAFETY: The stack stays mapped until the old one is back.
    unsafe {
        let has_switched = libc::sigaltstack(&new, &mut old) == 0;
        catching(libc::SIGUSR2, libc::SA_NODEFER | libc::SA_ONSTACK, || raise(libc::SIGUSR2), body);
        assert!(!has_switched || libc::sigaltstack(&old, std::ptr::null_mut()) == 0);
    }
}

/// Runs `body` on a fiber that `makecontext` sets up on `stack`, and gives it the suspended caller.
#[cfg(target_env = "gnu")]
pub fn on_fiber(stack: &Mapping, body: impl FnOnce(&libc::ucontext_t)) {
    extern "C" fn start() {
        call_body(0, std::ptr::null_mut(), std::ptr::null_mut());
    }
    // SAFETY: Both contexts and the stack outlive the fiber, which returns to `caller`.
    unsafe {
        let [mut caller, mut fiber]: [libc::ucontext_t; 2] = std::mem::zeroed();
        let caller = &raw mut caller;
        libc::getcontext(&mut fiber);
        fiber.uc_link = caller;
        (fiber.uc_stack.ss_sp, fiber.uc_stack.ss_size) =
            (stack.start as *mut c_void, (stack.end - stack.start) as usize);
        libc::makecontext(&mut fiber, start, 0);
        with_body(|_| body(&*caller), || assert_eq!(libc::swapcontext(caller, &fiber), 0));
    }
}

/// Fails the test.
#[cfg(target_env = "musl")]
pub fn on_fiber(_: &Mapping, _: impl FnOnce(&libc::ucontext_t)) {
    panic!("musl has no makecontext");
}

/// Runs `body` on a new thread whose stack is this memory.
pub fn on_thread(stack: Range<u64>, body: impl FnOnce() + Send) {
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: `on_thread` passed this, and waits for the thread.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        std::ptr::null_mut()
    }
    let (mut body, mut outcome) = (Some(body), Ok(()));
    let mut once: &mut dyn FnMut() =
        &mut || outcome = catch_unwind(AssertUnwindSafe(body.take().unwrap()));
    // SAFETY: The stack and the closure outlive the thread.
    unsafe {
        let (mut attributes, mut thread) = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        let size = (stack.end - stack.start) as usize;
        libc::pthread_attr_setstack(&mut attributes, stack.start as *mut c_void, size);
        let argument = (&raw mut once).cast();
        assert_eq!(libc::pthread_create(&mut thread, &attributes, start, argument), 0);
        libc::pthread_join(thread, std::ptr::null_mut());
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

/// Sends a signal to the thread that made it, again and again, until it is dropped.
pub struct Timer(libc::timer_t);

impl Timer {
    /// Starts at once.
    pub fn every(interval: Duration, signal: c_int) -> Self {
        let interval = libc::timespec { tv_sec: 0, tv_nsec: interval.subsec_nanos().into() };
        let times = libc::itimerspec { it_interval: interval, it_value: interval };
        // SAFETY: Zeros are a valid `sigevent`, and the rest only passes pointers to locals.
        unsafe {
            let (mut event, mut timer): (libc::sigevent, _) = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = libc::syscall(libc::SYS_gettid) as c_int;
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
            assert_eq!(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()), 0);
            Self(timer)
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: The timer is ours.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// Blocks a signal on this thread.
pub fn block(signal: c_int) {
    change_mask(libc::SIG_BLOCK, signal);
}

/// Unblocks a signal on this thread.
pub fn unblock(signal: c_int) {
    change_mask(libc::SIG_UNBLOCK, signal);
}

fn change_mask(how: c_int, signal: c_int) {
    // SAFETY: Zeros are an empty set, and the calls touch only that.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}

/// Whether this thread has `signal` blocked.
pub fn is_blocked(signal: c_int) -> bool {
    // SAFETY: Zeros are a valid set, and this only reads the mask.
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
        libc::sigismember(&mask, signal) == 1
    }
}
