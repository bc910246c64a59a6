//! Walks from dense signals, on threads that do what makes other unwinders deadlock or crash.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use support::signal::{self, Timer};
use support::{churn, process, walk};
use unwind_cursor::{Context, Error, TraceEnd, UnwindCursor, trace_from};

static SAMPLES: AtomicUsize = AtomicUsize::new(0);
/// Those that end with an error, since an exception is being handed over.
static JUMPS: AtomicUsize = AtomicUsize::new(0);
static WRONG: AtomicUsize = AtomicUsize::new(0);
/// The innermost addresses of the first few wrong stacks.
static WRONG_IPS: [AtomicU64; 16] = [const { AtomicU64::new(0) }; 16];

thread_local! {
    static LAST_SAMPLE: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
    /// What every stack of this thread must end with, according to libgcc.
    static ROOT: Cell<&'static [u64]> = const { Cell::new(&[]) };
}

extern "C" fn sample(_: i32, _: *mut libc::siginfo_t, ucontext: *mut libc::c_void) {
    // SAFETY: The kernel passed it.
    let context = Context::from_signal(unsafe { &*ucontext.cast() });
    // A thread must get on with its work, however slow the machine or this build is.
    if LAST_SAMPLE.get().is_some_and(|(start, end)| end.elapsed() < (end - start) / 2) {
        return;
    }
    let start = Instant::now();
    check(&context);
    LAST_SAMPLE.set(Some((start, Instant::now())));
}

fn check(&context: &Context) {
    let (mut ips, mut whole) = ([0; 256], [0; 256]);
    let (trace, whole_trace) =
        (trace_from(&context, 0, &mut ips), unwind_cursor::trace(&mut whole));
    let ips = &ips[..trace.len];
    let stepped = UnwindCursor::new(&context).frames().map_while(Result::ok).take(256);
    assert!(stepped.map(|frame| frame.ip as usize).eq(ips.iter().copied()));
    assert!(whole[..whole_trace.len].ends_with(ips) || whole_trace.end == TraceEnd::BufferFull);
    black_box(unwind_cursor::proc_name(ips[0] as u64, &mut [0; 64]).is_ok());

    SAMPLES.fetch_add(1, Relaxed);
    let root = ROOT.get();
    let reaches_root =
        ips.iter().rev().take(root.len()).map(|&ip| ip as u64).eq(root.iter().rev().copied());
    if reaches_root && trace.end == TraceEnd::Complete {
        return;
    }
    if trace.end == TraceEnd::Failed(Error::JumpInProgress) {
        JUMPS.fetch_add(1, Relaxed);
    } else if let Some(ip) = WRONG_IPS.get(WRONG.fetch_add(1, Relaxed)) {
        ip.store(ips[0] as u64, Relaxed);
    }
}

#[inline(never)]
fn work_until(deadline: Instant, task: &dyn Fn(usize)) {
    ROOT.set(walk::libgcc_callers().leak());
    // The emulator takes longer than that to deliver a signal.
    let interval = if process::emulator().is_some() { 500 } else { 100 };
    let timer = Timer::every(Duration::from_micros(interval), libc::SIGPROF);
    (0..).take_while(|_| Instant::now() < deadline).for_each(task);
    drop(timer);
    ROOT.set(&[]);
}

#[test]
fn dense_signals_beside_dlopen_exceptions_forks_and_threads_neither_hang_nor_crash() {
    process::with_either_loader(|| {
        let (tasks, (finished, reports)) = (churn::tasks(), mpsc::channel());
        let deadline = Instant::now() + churn::duration();
        signal::install(libc::SIGPROF, 0, sample);
        let spawn = |task: Box<dyn Fn(usize) + Send>| {
            let finished = finished.clone();
            std::thread::spawn(move || {
                work_until(deadline, &*task);
                finished.send(()).unwrap();
            })
        };
        for _ in tasks.into_iter().map(spawn).collect::<Vec<_>>() {
            let patience = deadline + Duration::from_secs(120) - Instant::now();
            reports.recv_timeout(patience).expect("a thread hangs, or has failed");
        }

        let [samples, jumps, wrong] = [&SAMPLES, &JUMPS, &WRONG].map(|count| count.load(Relaxed));
        println!("figure: of {samples} stacks, {jumps} end in a hand-over and {wrong} are wrong");
        let wrong = WRONG_IPS.iter().take(wrong);
        let places: Vec<_> = wrong.map(|ip| walk::place(ip.load(Relaxed))).collect();
        assert_eq!(places, [""; 0]);
        assert!(samples > 20 && jumps < samples / 2);
    });
}
