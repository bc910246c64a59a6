//! Walks from dense signals, on threads that do what makes other unwinders deadlock or crash.

use std::cell::Cell;
use std::hint::black_box;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use support::excuses::HandOver;
use support::signal::{self, Timer};
use support::{churn, fixture, process, walk};
use unwind_cursor::{Context, Error, TraceEnd, UnwindCursor, trace_from};

const CAUSES: [&str; 3] =
    ["unexplained", "in named code without CFI", "while libgcc hands an exception over"];

/// The C runtime's functions in each library that is opened and closed. Some systems give them no CFI.
const START_FILES: [&str; 7] = [
    "_init",
    "_fini",
    "call_weak_fn",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
];

/// The only places where a wrong stack is excused.
struct Excuses {
    hand_over: HandOver,
    /// Where libraries have their [`START_FILES`].
    start_files: Vec<(PathBuf, Range<u64>)>,
}

static EXCUSES: OnceLock<Excuses> = OnceLock::new();
static SAMPLES: AtomicUsize = AtomicUsize::new(0);
static FINDINGS: [Finding; CAUSES.len()] =
    [const { Finding { count: AtomicUsize::new(0), ips: [const { AtomicU64::new(0) }; 16] } };
        CAUSES.len()];

/// The wrong stacks with one cause, and the innermost addresses of the first few.
struct Finding {
    count: AtomicUsize,
    ips: [AtomicU64; 16],
}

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
    let finding = &FINDINGS[cause_of(&context, ips)];
    if let Some(ip) = finding.ips.get(finding.count.fetch_add(1, Relaxed)) {
        ip.store(ips[0] as u64, Relaxed);
    }
}

/// An index of [`CAUSES`].
fn cause_of(context: &Context, ips: &[usize]) -> usize {
    let excuses = EXCUSES.get().unwrap();
    if excuses.hand_over.excuses(ips.iter().map(|&ip| ip as u64)) {
        return 2;
    }
    // Only the first frame without CFI counts: any later one may be a wrong guess.
    let mut cursor = UnwindCursor::new(context);
    for _ in ips {
        if matches!(cursor.proc_info(), Err(Error::NoUnwindInfo(_))) && !cursor.is_signal_frame() {
            return excuses.is_known_to_lack_cfi(&cursor).into();
        }
        if cursor.step() != Ok(true) {
            break;
        }
    }
    0
}

impl Excuses {
    fn find() -> Self {
        let mut start_files = Vec::new();
        for library in churn::libraries() {
            let listing = process::succeed(fixture::tool("nm").arg("-n").arg(&library));
            let symbols = listing.lines().filter_map(|line| {
                Some((u64::from_str_radix(line.get(..16)?, 16).ok()?, line.get(19..)?))
            });
            // They have no sizes, so each reaches to the next symbol.
            for (start, name) in symbols.clone() {
                if START_FILES.contains(&name) {
                    let (end, _) = symbols.clone().find(|&(next, _)| next > start).unwrap();
                    start_files.push((library.clone(), start..end));
                }
            }
        }
        assert!(!start_files.is_empty());
        Self { hand_over: HandOver::find(), start_files }
    }

    fn is_known_to_lack_cfi(&self, cursor: &UnwindCursor) -> bool {
        let Ok(module) = cursor.module() else { return false };
        let (address, mut buffer) = (module.relative_address(cursor.lookup_address()), [0; 4096]);
        module.path(&mut buffer).is_ok_and(|path| {
            self.start_files.iter().any(|(library, range)| {
                library.file_name() == path.file_name() && range.contains(&address)
            })
        })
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
        EXCUSES.get_or_init(Excuses::find);
        // The first hand-over binds libgcc's calls, which puts the loader's frames under it.
        std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).unwrap_err();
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

        let (samples, counts) =
            (SAMPLES.load(Relaxed), FINDINGS.each_ref().map(|finding| finding.count.load(Relaxed)));
        println!("figure: {} of {samples} stacks are wrong", counts.iter().sum::<usize>());
        for (cause, count) in CAUSES.iter().zip(counts) {
            println!("figure: {count} {cause}");
        }
        let unexplained = FINDINGS[0].ips.iter().take(counts[0]);
        let places: Vec<_> = unexplained.map(|ip| walk::place(ip.load(Relaxed))).collect();
        assert_eq!(places, [""; 0]);
        assert!(samples > 20);
    });
}
