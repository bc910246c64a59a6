//! What the program said as it died: a panic's message, an exception's type, or glibc's complaint.

use std::cell::UnsafeCell;
use std::fmt::Write;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrayvec::{ArrayString, ArrayVec};

use super::output::Output;
use crate::space::local::{Access, symbols};
use crate::sync::TryLock;
use crate::text::Text;
use crate::{ThisProcess, UnwindCursor, demangle, signals};

/// A longer message is cut.
const MAX_LEN: usize = 2048;

/// The latest panic of a thread.
struct Panic {
    lock: TryLock,
    thread: AtomicU64,
    text: UnsafeCell<ArrayString<MAX_LEN>>,
}

// SAFETY: `text` is reached only under the lock.
unsafe impl Sync for Panic {}

/// By thread ID.
static PANICS: [Panic; 16] = [const {
    Panic {
        lock: TryLock::new(),
        thread: AtomicU64::new(0),
        text: UnsafeCell::new(ArrayString::new_const()),
    }
}; 16];

/// The address of glibc's pointer to its last message, or zero.
static ABORT_MESSAGE: AtomicU64 = AtomicU64::new(0);

pub(super) fn prepare() {
    // SAFETY: It only reads the name. The second call clears the error of the first.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"__abort_msg".as_ptr());
        if address.is_null() {
            libc::dlerror();
        }
        ABORT_MESSAGE.store(address as u64, Relaxed);
    }
    if !std::thread::panicking() {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            note_panic(panic);
            earlier(panic);
        }));
    }
}

/// Keeps a panic's message, in case it ends in a crash.
pub(crate) fn note_panic(panic: &std::panic::PanicHookInfo<'_>) {
    let thread = signals::thread_id();
    let slot = &PANICS[thread as usize % PANICS.len()];
    let Some(_guard) = slot.lock.exclude() else { return };
    // SAFETY: This holds the lock.
    let text = unsafe { &mut *slot.text.get() };
    let payload = panic.payload();
    let message = payload
        .downcast_ref::<&str>()
        .copied()
        .or(payload.downcast_ref::<String>().map(String::as_str));
    let message = message.unwrap_or("Box<dyn Any>");
    // A panic that may not unwind any further raises a second, which says only that.
    if slot.thread.swap(thread.into(), Relaxed) == u64::from(thread)
        && message.starts_with("panic in a ")
    {
        return;
    }
    text.clear();
    if let Some(place) = panic.location() {
        let _ = write!(text, "{place}: ");
    }
    let _ = message.chars().try_for_each(|character| text.try_push(character));
}

static IS_WRITING: AtomicBool = AtomicBool::new(false);

/// Whether the last [`write()`] never returned.
pub(super) fn were_interrupted() -> bool {
    IS_WRITING.load(Relaxed)
}

/// Writes a line for each message of the calling thread, whose stack begins at `cursor`.
pub(super) fn write(cursor: &UnwindCursor, is_abort: bool, out: &mut Output<'_>) {
    IS_WRITING.store(true, SeqCst);
    write_panic(out);
    if is_abort {
        write_abort(cursor, out);
    }
    IS_WRITING.store(false, SeqCst);
}

fn write_panic(out: &mut Output<'_>) {
    let thread = signals::thread_id();
    let slot = &PANICS[thread as usize % PANICS.len()];
    // Only a thread that has panicked is sure to have the thread-local that `panicking` reads.
    if let Some(_guard) = slot.lock.share()
        && slot.thread.load(Relaxed) == u64::from(thread)
        && std::thread::panicking()
    {
        // SAFETY: This holds the lock.
        writeln!(out, "Panic: {}", Text(unsafe { &*slot.text.get() }.as_bytes()));
    }
}

fn write_abort(cursor: &UnwindCursor, out: &mut Output<'_>) {
    if let Some(name) = exception_type(cursor.clone()) {
        let mut shown = ArrayString::<{ 4 * MAX_LEN }>::new();
        let _ = write!(shown, "{}", demangle(&name));
        writeln!(out, "Uncaught exception: {}", shown.trim_start_matches("typeinfo name for "));
    }
    // It is a length of 32 bits, and then the text.
    if let Ok(message @ 1..) = ThisProcess::read_word(ABORT_MESSAGE.load(Relaxed)) {
        writeln!(
            out,
            "Abort message: {}",
            Text(ArrayVec::<u8, MAX_LEN>::from_iter(c_string(message + 4)).trim_ascii_end())
        );
    }
}

/// The symbol for the name of the type of the exception for which C++ is ending the program.
fn exception_type(mut cursor: UnwindCursor) -> Option<ArrayVec<u8, { MAX_LEN + 4 }>> {
    const MAX_FRAMES: usize = 32;
    const TERMINATING: [&[u8]; 3] = [b"_ZSt9terminatev", b"__gxx_personality_v0", b"__cxa_throw"];
    // Under these, the runtime has already set up the thread-local that it is about to be asked for.
    let mut is_terminating = || {
        cursor.step() == Ok(true)
            && cursor.proc_name(&mut [0; 32]).is_ok_and(|name| TERMINATING.contains(&name.raw()))
    };
    (0..MAX_FRAMES).find(|_| is_terminating())?;
    let function = symbols::address_of(
        cursor.lookup_address(),
        Access::InPlace,
        b"__cxa_current_exception_type",
    )?;
    // SAFETY: The C++ ABI gives it this signature, and it only follows a few pointers.
    let type_info = unsafe { std::mem::transmute::<u64, extern "C" fn() -> u64>(function)() };
    let name = ThisProcess::read_word(type_info.checked_add(8)?).ok()?;
    // A star marks a type that is local to its file.
    Some(b"_ZTS".iter().copied().chain(c_string(name).skip_while(|&byte| byte == b'*')).collect())
}

fn c_string(address: u64) -> impl Iterator<Item = u8> {
    let byte = |at: u64| Some(ThisProcess::read_word(at & !7).ok()?.to_le_bytes()[at as usize % 8]);
    (address..address.saturating_add(MAX_LEN as u64)).map_while(byte).take_while(|&byte| byte != 0)
}
