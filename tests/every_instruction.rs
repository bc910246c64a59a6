//! Walks from every instruction of real code, against the calls that a single-stepper has seen.

use std::collections::BTreeMap;
use std::hint::black_box;

use support::fixture::Library;
use support::stepper::{self, Stop};
use support::walk::place;
use support::{chain, process};
use unwind_cursor::__internals::{Space, clear_rule_cache, uncached_cursor};
use unwind_cursor::{Error, TraceEnd, UnwindCursor, native, trace_from};

/// A debug build's walks are a hundred times slower, so it checks only a sample.
const STRIDE: usize = if cfg!(debug_assertions) { 499 } else { 1 };
const VISITS: usize = 1 << 16;

/// The instructions that were stepped through, and those at which a walk was wrong.
struct Findings {
    instructions: usize,
    checked: usize,
    /// An address and its count. Nothing may allocate while the stepper runs.
    visits: Option<Vec<(usize, u32)>>,
    /// The instruction, its caller, and what was wrong.
    wrong: Vec<([u64; 2], Fault)>,
    /// Whether frames may be guessed, and registers unknown.
    lacks_tables: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The walk was right as far as it went.
    Ended(Error),
    Wrong(&'static str),
}

impl Findings {
    fn new() -> Self {
        let visits = process::emulator().map(|_| vec![(0, 0); VISITS]);
        Self {
            instructions: 0,
            checked: 0,
            visits,
            wrong: Vec::with_capacity(1 << 20),
            lacks_tables: false,
        }
    }

    fn step_through(&mut self, mut body: impl FnMut()) {
        clear_rule_cache();
        stepper::run(&mut body, &mut |stop| {
            self.instructions += 1;
            if !self.instructions.is_multiple_of(STRIDE) || self.is_worn(stop) {
                return;
            }
            self.checked += 1;
            // On an instruction's first visit, one of the two cached walkers finds the cache cold.
            let cached = || check_cursor(UnwindCursor::new(stop.context), stop, self.lacks_tables);
            let mut verdict = match self.instructions % 2 {
                0 => check_trace(stop).and(cached()),
                _ => cached().and(check_trace(stop)),
            };
            // Without a cache, each frame's instructions are read again.
            if !self.lacks_tables || self.checked.is_multiple_of(64) {
                let uncached = uncached_cursor(stop.context);
                verdict = verdict.and(check_cursor(uncached, stop, self.lacks_tables));
            }
            if let Err(what) = verdict {
                let caller = stop.calls.last().map_or(0, |call| call.ip);
                let ip = stop.context.get_reg(native::IP).unwrap();
                self.wrong.push(([ip, caller], what));
            }
        });
    }

    /// An emulator is slow too, so there an instruction is checked only on its first few visits.
    fn is_worn(&mut self, stop: &Stop) -> bool {
        let ip = stop.context.get_reg(native::IP).unwrap() as usize;
        self.visits.as_mut().is_some_and(|visits| {
            let (last, count) = &mut visits[ip / 4 % VISITS];
            (*last, *count) = (ip, if *last == ip { *count + 1 } else { 1 });
            *count > 3
        })
    }

    /// Each place where a walk was wrong, with what was wrong.
    fn take_places(&mut self) -> Vec<String> {
        let wrong: BTreeMap<_, _> =
            self.wrong.drain(..).map(|([ip, caller], what)| (ip, (caller, what))).collect();
        wrong
            .into_iter()
            .map(|(ip, (caller, what))| {
                format!("{what:?} at {}, from {}", place(ip), place(caller))
            })
            .collect()
    }

    #[track_caller]
    fn assert_all_right(&mut self, build: &str) {
        let places = self.take_places();
        assert!(places.is_empty(), "{build}: {places:#?}");
    }

    /// Forgets the walks that have ended with such an error, and returns how many they are.
    fn take_ended(&mut self, is_expected: impl Fn(Error) -> bool) -> usize {
        let ended = |(_, fault): &mut (_, _)| matches!(*fault, Fault::Ended(it) if is_expected(it));
        self.wrong.extract_if(.., ended).count()
    }
}

fn require(holds: bool, what: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Wrong(what)) }
}

fn check_cursor(
    mut cursor: UnwindCursor<impl Space>,
    stop: &Stop,
    lacks_tables: bool,
) -> Result<(), Fault> {
    for call in stop.calls.iter().rev() {
        require(cursor.step().map_err(Fault::Ended)? && cursor.ip() == call.ip, "ip")?;
        require(cursor.get_reg(native::SP) == Ok(call.sp), "sp")?;
        require(lacks_tables || !cursor.is_guessed(), "guessed")?;
        for (&register, value) in native::CALLEE_SAVED.iter().zip(call.callee_saved) {
            let found = cursor.get_reg(register);
            require(found == Ok(value) || (lacks_tables && found.is_err()), register.name())?;
        }
    }
    for &ip in stop.base {
        require(cursor.step().map_err(Fault::Ended)? && cursor.ip() == ip, "base")?;
    }
    require(cursor.step() == Ok(false), "end")
}

fn check_trace(stop: &Stop) -> Result<(), Fault> {
    let mut ips = [0; 256];
    let trace = trace_from(stop.context, 0, &mut ips);
    let callers = stop.calls.iter().rev().map(|call| call.ip).chain(stop.base.iter().copied());
    let truth = stop.context.get_reg(native::IP).into_iter().chain(callers);
    let found = ips[..trace.len].iter().map(|&ip| ip as u64);
    match trace.end {
        TraceEnd::Failed(error) if found.clone().eq(truth.clone().take(trace.len)) => {
            Err(Fault::Ended(error))
        }
        end => require(found.eq(truth) && end == TraceEnd::Complete, "trace"),
    }
}

fn use_rust(size: usize) {
    let mut words: Vec<String> = (0..4).map(|n| format!("{:?}", (n * size) as f32 / 7.0)).collect();
    words.sort();
    black_box(words.iter().zip(0..).collect::<std::collections::HashMap<_, u8>>());
}

/// Steps through each kind of frame, and through work in libc, as each compiler builds them.
fn check_builds(compilers: &[&str], flag_sets: &[&str], instructions_each: usize) {
    process::isolated(|| {
        let mut findings = Findings::new();
        for compiler in compilers {
            for flags in flag_sets {
                let build = format!("{compiler} {flags}");
                findings.lacks_tables = flags.contains(NO_TABLES);
                // The new libraries may take the addresses of the last ones.
                findings.visits.iter_mut().for_each(|visits| visits.fill((0, 0)));
                let frames = Library::build("links.c", &build);
                let work =
                    Library::build("work.c", &format!("{build} -Wl,-z,lazy,--no-as-needed -lm"));
                let mut links = chain::fixture_links(&frames);
                if findings.lacks_tables && cfg!(target_arch = "x86_64") && compiler == &"gcc" {
                    // It keeps its caller's stack pointer where only CFI says.
                    links.remove(5);
                }
                let mut tasks = vec![work.work("use_libc")];
                tasks.extend(compiler.contains("++").then(|| work.work("use_containers")));

                let goal = findings.instructions + process::scaled(instructions_each);
                findings.step_through(|| _ = chain::run(&links, |_| {}));
                for size in (1..).step_by(37) {
                    findings.step_through(|| tasks.iter().for_each(|task| task(size)));
                    if findings.instructions >= goal {
                        break;
                    }
                }
                findings.assert_all_right(&build);
            }
        }
        println!("figure: {} instructions of {compilers:?} are right", findings.checked);
    });
}

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

const LEVELS: &[&str] = match cfg!(debug_assertions) {
    true => &["-O2"],
    false => &["-O0", "-O2", "-O2 -fno-omit-frame-pointer"],
};

#[test]
fn every_instruction_of_gccs_code_has_the_right_stack() {
    check_builds(&["gcc", "g++"], LEVELS, 100_000);
}

#[test]
#[ignore = "needs clang: tests/run"]
fn every_instruction_of_clangs_code_has_the_right_stack() {
    check_builds(&["clang", "clang++-19 -xc++"], LEVELS, 50_000);
}

#[test]
#[ignore = "needs lld and mold: tests/run"]
fn every_instruction_of_each_linkers_plt_has_the_right_stack() {
    let protection = match cfg!(target_arch = "x86_64") {
        true => "-O2 -fcf-protection -Wl,-z,ibtplt",
        false => "-O2 -mbranch-protection=standard",
    };
    let linkers = ["clang-19 -fuse-ld=lld", "clang-19 -fuse-ld=mold", "gcc"];
    check_builds(&linkers, &["-O2", protection], 0);
}

#[test]
fn every_instruction_of_rust_has_the_right_stack() {
    process::isolated(|| {
        let (mut findings, links) = (Findings::new(), chain::rust_links());
        findings.step_through(|| _ = chain::run(&links, |_| {}));
        for size in 1.. {
            findings.step_through(|| use_rust(size));
            if findings.instructions >= process::scaled(200_000) {
                break;
            }
        }
        findings.assert_all_right("rust");
        println!("figure: {} instructions of Rust are right", findings.checked);
    });
}

#[test]
#[ignore = "needs clang: tests/run"]
fn every_instruction_of_code_without_tables_has_the_right_stack() {
    let levels =
        ["-O2", "-Os", "-O2 -fno-omit-frame-pointer"].map(|it| format!("{it} {NO_TABLES}"));
    check_builds(&["gcc", "clang-19"], &levels.each_ref().map(String::as_str), 0);
}

/// Its assembly has no CFI.
#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs libgmp, which gcc brings: tests/run"]
fn every_instruction_of_gmp_has_the_right_stack() {
    type Number = [u64; 2];
    type Operation = extern "C" fn(*mut Number, *const Number, *const Number);
    process::isolated(|| {
        let gmp = Library::open("libgmp.so.10".as_ref());
        // SAFETY: These are the functions' signatures.
        let (set, operations) = unsafe {
            let set: extern "C" fn(*mut Number, *const std::ffi::c_char, i32) =
                std::mem::transmute(gmp.address("__gmpz_init_set_str"));
            let names = ["mul", "tdiv_q", "gcd", "add", "sub", "xor", "mod"];
            let find = |name| {
                std::mem::transmute::<u64, Operation>(gmp.address(&format!("__gmpz_{name}")))
            };
            (set, names.map(find))
        };
        let mut findings = Findings { lacks_tables: true, ..Findings::new() };
        for digits in [1, 3, 7, 40] {
            let mut numbers = [[0; 2]; 3];
            for (number, text) in
                numbers.iter_mut().zip(["0", "98765432109876543211", "1234567891"])
            {
                set(number, std::ffi::CString::new(text.repeat(digits)).unwrap().as_ptr(), 10);
            }
            let [result, left, right] = &mut numbers;
            findings.step_through(|| operations.iter().for_each(|it| it(result, left, right)));
        }
        findings.assert_all_right("gmp");
        println!("figure: {} instructions of GMP are right", findings.checked);
    });
}

#[test]
fn exceptions_and_jumps_are_right_but_for_an_error_while_they_hand_over() {
    process::isolated(|| {
        let (mut findings, work) = (Findings::new(), Library::build("work.c", "g++ -O2"));
        for name in ["jump", "throw_and_catch"] {
            let (task, before) = (work.work(name), findings.checked);
            task(0);
            findings.step_through(|| task(2));
            let ended = findings.take_ended(|error| error == Error::JumpInProgress);
            let checked = findings.checked - before;
            println!("figure: {name} ends {ended} of {checked} walks with an error");
            findings.assert_all_right(name);
            assert!(ended <= checked / 4);
        }
    });
}
