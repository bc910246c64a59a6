//! Whether a handler that was installed before ours will recover from a fault.
//!
//! Such a handler may also end the process, and then only a report that came first gets out. So the
//! order is a guess, which learns from its mistakes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{death, threads};
use crate::cause::Cause;
use crate::signals::entry::Delivery;
use crate::signals::{self, Action};
use crate::space::local::{Access, symbols};
use crate::{Context, Module, ThisProcess, UnwindCursor, sys};

/// The first addresses of the modules in which a reported fault has been survived.
static RECOVERING: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

/// The fault that was last reported and passed on: its thread, or zero, and its stack pointer,
/// instruction and module.
static THREAD: AtomicU64 = AtomicU64::new(0);
static SP: AtomicU64 = AtomicU64::new(0);
static IP: AtomicU64 = AtomicU64::new(0);
static MODULE: AtomicU64 = AtomicU64::new(0);

fn module_at(address: u64) -> Option<u64> {
    ThisProcess::with_suspect_heap(|| {
        Some(Module::find(address, Access::InPlace).ok()?.range().start)
    })
}

/// Go turns its own faults into panics, and exits at one in C, which shares its module. Only the C
/// has unwind tables, and the symbol is one that even a stripped program exports.
fn is_go_code(context: &Context) -> bool {
    ThisProcess::with_suspect_heap(|| {
        UnwindCursor::new(context).proc_info().is_err()
            && symbols::address_of(context.pc().address, Access::InPlace, b"_cgo_topofstack")
                .is_some()
    })
}

/// Whether the earlier handler should have the signal before there is any report.
pub(super) fn is_likely(delivery: &Delivery, setting: Option<bool>) -> bool {
    const SEGV_ACCERR: i32 = 2;
    let (info, context) = (delivery.info(), Context::from_signal(delivery.ucontext()));
    if !death::is_from_instruction(info) {
        return false;
    } else if let Some(setting) = setting {
        return setting;
    }
    // SAFETY: This only reads an integer from the union.
    let (ip, address) = (context.pc().address, unsafe { info.si_addr() } as u64);
    let Some(module) = module_at(ip) else {
        // Generated code leaves null checks, bounds checks and safepoints to faults.
        return sys::is_readable(ip) && (info.si_signo, address) != (libc::SIGSEGV, ip);
    };
    // A collector protects pages of its heap, and so does a runtime that guards a sandbox's memory.
    let is_barrier = (info.si_signo, info.si_code) == (libc::SIGSEGV, SEGV_ACCERR)
        && !Cause::new(info, &context).is_overflow()
        && module_at(address).is_none();
    is_barrier
        || RECOVERING.iter().any(|known| known.load(Relaxed) == module)
        || is_go_code(&context)
}

/// After an overflow, a handler needs the alternate stack, with room to abort from there.
pub(super) fn can_be_called(earlier: &Action, delivery: &Delivery) -> bool {
    const SECOND_SIGNAL: usize = 16 << 10;
    let is_overflow =
        Cause::new(delivery.info(), &Context::from_signal(delivery.ucontext())).is_overflow();
    match delivery.room_on_alternate_stack() {
        Some(room) if is_overflow => earlier.has_flag(libc::SA_ONSTACK) && room >= SECOND_SIGNAL,
        _ => true,
    }
}

/// Notes a signal that goes to the earlier handler after its report.
pub(super) fn note_report(delivery: &Delivery) {
    let context = Context::from_signal(delivery.ucontext());
    let module = if death::is_from_instruction(delivery.info()) {
        module_at(context.pc().address)
    } else {
        None
    };
    SP.store(UnwindCursor::new(&context).sp(), Relaxed);
    IP.store(context.pc().address, Relaxed);
    MODULE.store(module.unwrap_or(0), Relaxed);
    THREAD.store(signals::thread_id().into(), Relaxed);
}

/// Notes that the program has gone on after that signal.
pub(super) fn note_recovery() {
    let module = MODULE.load(Relaxed);
    if THREAD.swap(0, Relaxed) != 0
        && let Some(place) =
            RECOVERING.iter().find(|place| [0, module].contains(&place.load(Relaxed)))
    {
        place.store(module, Relaxed);
    }
    threads::stop_lingering();
}

/// Whether the signal comes from the handler that has a reported one, as when that aborts, or is the
/// same fault again with no handler left.
pub(super) fn is_sequel(delivery: &Delivery, has_handler: bool) -> bool {
    const MAX_FRAMES: usize = 256;
    let thread = THREAD.load(Relaxed);
    if thread != u64::from(signals::thread_id()) {
        if thread != 0 && !threads::are_lingering() {
            note_recovery();
        }
        return false;
    }
    let reported = (SP.load(Relaxed), IP.load(Relaxed));
    if !has_handler && Context::from_signal(delivery.ucontext()).pc().address == reported.1 {
        return true;
    }
    let is_inside = ThisProcess::with_suspect_heap(|| {
        let mut cursor = UnwindCursor::new(&Context::from_signal(delivery.ucontext()));
        let mut callers =
            std::iter::from_fn(|| (cursor.step() == Ok(true)).then(|| (cursor.sp(), cursor.ip())));
        callers.by_ref().take(MAX_FRAMES).any(|caller| caller == reported)
    });
    if !is_inside {
        // That handler has left by `siglongjmp`.
        note_recovery();
    }
    is_inside
}
