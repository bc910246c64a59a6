//! Runs code one instruction at a time, and keeps a shadow stack by watching its calls and returns.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use unwind_cursor::{Context, native};

/// A call that has not returned.
#[derive(Clone, Copy)]
pub struct Call {
    /// Its return address.
    pub ip: u64,
    /// The caller's stack pointer.
    pub sp: u64,
    /// The caller's registers, in the order of `CALLEE_SAVED`.
    pub callee_saved: [u64; native::CALLEE_SAVED.len()],
}

/// The state before one instruction.
pub struct Stop<'a> {
    /// The registers.
    pub context: &'a Context,
    /// The calls since stepping began, outermost first.
    pub calls: &'a [Call],
    /// The return addresses from before, innermost first.
    pub base: &'a [u64],
}

/// What the last instruction did.
#[derive(Clone, Copy, PartialEq)]
enum Transfer {
    Call,
    Return,
    Other,
}

struct Stepper<'a> {
    inspect: &'a mut dyn FnMut(&Stop<'_>),
    calls: Vec<Call>,
    base: Vec<u64>,
    last_ip: Option<u64>,
}

static STEPPER: AtomicPtr<Stepper<'static>> = AtomicPtr::new(std::ptr::null_mut());

/// Calls `inspect`, in a signal handler, before each instruction of `body`. The process must be
/// the test's own, and `inspect` must not allocate: `body` may be inside the allocator.
#[inline(never)]
pub fn run(body: &mut dyn FnMut(), inspect: &mut dyn FnMut(&Stop<'_>)) {
    let (calls, base) = (Vec::with_capacity(4096), crate::walk::libgcc_callers());
    let mut stepper = Stepper { inspect, calls, base, last_ip: None };
    STEPPER.store((&raw mut stepper).cast(), Relaxed);
    crate::signal::install(libc::SIGTRAP, 0, machine::HANDLER);
    machine::trap();
    body();
    end();
    black_box(&mut stepper);
}

#[inline(never)]
extern "C" fn end() {
    STEPPER.store(std::ptr::null_mut(), Relaxed);
}

extern "C" fn on_trap(_: c_int, _: *mut libc::siginfo_t, ucontext: *mut c_void) {
    // SAFETY: `run` keeps its stepper alive and unused, and the kernel passed the context.
    let (stepper, ucontext) = unsafe { (&mut *STEPPER.load(Relaxed), &mut *ucontext.cast()) };
    if stepper.last_ip.is_none() {
        machine::pass_trap(ucontext);
    }
    let context = Context::from_signal(ucontext);
    let get = |register| context.get_reg(register).unwrap();
    let (ip, sp) = (get(native::IP), get(native::SP));

    match stepper.last_ip.replace(ip).map_or(Transfer::Other, machine::transfer_at) {
        Transfer::Call => {
            let (ip, sp) = machine::caller(&context);
            let callee_saved = std::array::from_fn(|index| get(native::CALLEE_SAVED[index]));
            assert!(stepper.calls.len() < stepper.calls.capacity());
            stepper.calls.push(Call { ip, sp, callee_saved });
        }
        // An exception or a `longjmp` ends many calls at once.
        transfer => {
            let has_ended =
                |call: &mut Call| sp > call.sp || sp == call.sp && transfer == Transfer::Return;
            while stepper.calls.pop_if(has_ended).is_some() {}
        }
    }
    (stepper.inspect)(&Stop { context: &context, calls: &stepper.calls, base: &stepper.base });
    machine::stop_again(ucontext, ip != end as *const () as u64);
}
