//! Keeps `pthread_cancel` from unwinding through this library, which would abort the process.

use std::ffi::c_int;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

/// Runs `body` with cancellation disabled, as all must that touches a file or calls a client's
/// accessor. A request to cancel the thread takes effect at the client's next cancellation point.
pub fn postponed<T>(body: impl FnOnce() -> T) -> T {
    const DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: It writes only to `state`, and takes no lock.
    unsafe { pthread_setcancelstate(DISABLE, &mut state) };
    let result = body();
    // SAFETY: As above.
    unsafe { pthread_setcancelstate(state, &mut state) };
    result
}
