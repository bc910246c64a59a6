//! Walks from dense signals, on threads that do what makes other unwinders deadlock or crash.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use support::signal::{self, Timer};
use support::{churn, process, walk};
use unwind_cursor::{Context, Error, TraceEnd, UnwindCursor, trace_from};

const CAUSES: [&str; 3] =
    ["unexplained", "in code without CFI", "while libgcc hands an exception over"];

static SAMPLES: AtomicUsize = AtomicUsize::new(0);
static WRONG: AtomicUsize = AtomicUsize::new(0);
/// For each wrong stack, its innermost address and the index of its cause.
static FINDINGS: [[AtomicU64; 2]; 1 << 16] = [const { [const { AtomicU64::new(0) }; 2] }; 1 << 16];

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
    if !(reaches_root && trace.end == TraceEnd::Complete)
        && let Some([ip, cause]) = FINDINGS.get(WRONG.fetch_add(1, Relaxed))
    {
        ip.store(ips[0] as u64, Relaxed);
        cause.store(cause_of(&context), Relaxed);
    }
}

fn cause_of(context: &Context) -> u64 {
    let mut cursor = UnwindCursor::new(context);
    for depth in 0..256 {
        let mut path = [0; 512];
        let path = cursor.module().and_then(|module| module.path(&mut path));
        if depth < 2 && path.is_ok_and(|path| path.ends_with("libgcc_s.so.1")) {
            return 2;
        }
        if matches!(cursor.proc_info(), Err(Error::NoUnwindInfo(_))) {
            return 1;
        }
        if cursor.step() != Ok(true) {
            break;
        }
    }
    0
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

        let (samples, wrong) = (SAMPLES.load(Relaxed), WRONG.load(Relaxed));
        let mut by_cause = BTreeMap::<&str, Vec<u64>>::new();
        for [ip, cause] in FINDINGS.iter().take(wrong) {
            by_cause
                .entry(CAUSES[cause.load(Relaxed) as usize])
                .or_default()
                .push(ip.load(Relaxed));
        }
        println!("figure: {wrong} of {samples} stacks are wrong");
        for (cause, ips) in &by_cause {
            println!("figure: {} {cause}, such as at {}", ips.len(), walk::place(ips[0]));
        }
        let unexplained = by_cause.remove(CAUSES[0]).unwrap_or_default();
        assert_eq!(unexplained.into_iter().map(walk::place).collect::<Vec<_>>(), [""; 0]);
        assert!(samples > 20 && wrong * 20 < samples);
    });
}
