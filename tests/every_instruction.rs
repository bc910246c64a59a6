//! Walks from every instruction of real code, against the calls that a single-stepper has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;

use support::excuses::{self, HandOver};
use support::fixture::Library;
use support::stepper::{self, Stop};
use support::walk::place;
use support::{chain, process};
use unwind_cursor::__internals::{Space, clear_rule_cache, uncached_cursor};
use unwind_cursor::{TraceEnd, UnwindCursor, native, trace_from};

/// A debug build's walks are a hundred times slower, so it checks only a sample.
const STRIDE: usize = if cfg!(debug_assertions) { 499 } else { 1 };
const VISITS: usize = 1 << 16;

/// The instructions that were stepped through, and those at which a walk was wrong.
struct Findings {
    instructions: usize,
    checked: usize,
    /// An address and its count. Nothing may allocate while the stepper runs.
    visits: Option<Vec<(usize, u32)>>,
    /// The instruction, its two callers, and what was wrong.
    wrong: Vec<([u64; 3], &'static str)>,
}

impl Findings {
    fn new() -> Self {
        let visits = process::emulator().map(|_| vec![(0, 0); VISITS]);
        Self { instructions: 0, checked: 0, visits, wrong: Vec::with_capacity(1 << 20) }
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
            let verdict = match self.instructions % 2 {
                0 => check_trace(stop).and(check_cursor(UnwindCursor::new(stop.context), stop)),
                _ => check_cursor(UnwindCursor::new(stop.context), stop).and(check_trace(stop)),
            };
            if let Err(what) = verdict.and(check_cursor(uncached_cursor(stop.context), stop)) {
                let caller = |depth| stop.calls.iter().nth_back(depth).map_or(0, |call| call.ip);
                let ip = stop.context.get_reg(native::IP).unwrap();
                self.wrong.push(([ip, caller(0), caller(1)], what));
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
            self.wrong.drain(..).map(|([ip, caller, _], what)| (ip, (caller, what))).collect();
        wrong
            .into_iter()
            .map(|(ip, (caller, what))| format!("{what} at {}, from {}", place(ip), place(caller)))
            .collect()
    }

    #[track_caller]
    fn assert_all_right(&mut self, build: &str) {
        let places = self.take_places();
        assert!(places.is_empty(), "{build}: {places:#?}");
    }

    /// Walks may be wrong only where `is_excused` holds of the instruction and its two callers.
    #[track_caller]
    fn assert_wrong_only(&mut self, cause: &str, is_excused: impl Fn([u64; 3]) -> bool) {
        let addresses: BTreeSet<u64> = self.wrong.iter().map(|([ip, ..], _)| *ip).collect();
        println!("figure: {} addresses are wrong: {cause}", addresses.len());
        self.wrong.retain(|&(ips, _)| !is_excused(ips));
        self.assert_all_right(cause);
    }
}

fn check_cursor(mut cursor: UnwindCursor<impl Space>, stop: &Stop) -> Result<(), &'static str> {
    let require = |holds: bool, what: &'static str| holds.then_some(()).ok_or(what);
    for call in stop.calls.iter().rev() {
        require(cursor.step() == Ok(true) && cursor.ip() == call.ip, "ip")?;
        require(cursor.get_reg(native::SP) == Ok(call.sp), "sp")?;
        require(!cursor.is_guessed(), "guessed")?;
        for (&register, value) in native::CALLEE_SAVED.iter().zip(call.callee_saved) {
            require(cursor.get_reg(register) == Ok(value), register.name())?;
        }
    }
    for &ip in stop.base {
        require(cursor.step() == Ok(true) && cursor.ip() == ip, "base")?;
    }
    require(cursor.step() == Ok(false), "end")
}

fn check_trace(stop: &Stop) -> Result<(), &'static str> {
    let mut ips = [0; 256];
    let trace = trace_from(stop.context, 0, &mut ips);
    let callers = stop.calls.iter().rev().map(|call| call.ip).chain(stop.base.iter().copied());
    let truth = stop.context.get_reg(native::IP).into_iter().chain(callers);
    let is_right = ips[..trace.len].iter().map(|&ip| ip as u64).eq(truth);
    (is_right && trace.end == TraceEnd::Complete).then_some(()).ok_or("trace")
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
                // The new libraries may take the addresses of the last ones.
                findings.visits.iter_mut().for_each(|visits| visits.fill((0, 0)));
                let frames = Library::build("links.c", &build);
                let work =
                    Library::build("work.c", &format!("{build} -Wl,-z,lazy,--no-as-needed -lm"));
                let links = chain::fixture_links(&frames);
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
fn exceptions_and_jumps_are_wrong_only_while_they_hand_over() {
    process::isolated(|| {
        let (mut findings, work) = (Findings::new(), Library::build("work.c", "g++ -O2"));
        let (jump, throw) = (work.work("jump"), work.work("throw_and_catch"));
        findings.step_through(|| jump(2));
        // The assembly has no exported name. It is the one procedure that `longjmp` calls last.
        let longjmp = excuses::exported(c"longjmp");
        let from_longjmp =
            findings.wrong.iter().rfind(|(ips, _)| longjmp.contains(&ips[1].wrapping_sub(1)));
        let assembly = from_longjmp.map_or(0..0, |([ip, ..], _)| excuses::procedure_at(*ip));
        findings.assert_wrong_only("longjmp describes its target as its caller", |[ip, ..]| {
            assembly.contains(&ip)
        });
        throw(0);
        findings.step_through(|| throw(0));
        let hand_over = HandOver::find();
        findings.assert_wrong_only("libgcc overwrites its own saved registers", |ips| {
            hand_over.excuses(ips)
        });
    });
}
