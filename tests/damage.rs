//! Damaged stacks, registers and tables: every walk ends, none faults, and none misleads.
//!
//! Each test that does damage has a process of its own. A damaged walk strays into the mappings
//! beside its stack, and another test that unmapped one meanwhile could make it fault.

use std::hint::black_box;
use std::ops::Range;

use fastrand::Rng;
use object::{Object, ObjectSection};
use support::chain::{self, QSORT, SIGNAL};
use support::fixture::{self, Library, Mapping, Scratch};
use support::walk::{self, Walk};
use support::{process, signal};
use unwind_cursor::{Context, Module, TraceEnd, UnwindCursor, getcontext, native};

/// Words that an unwinder is likely to trust, and to regret it.
struct Poison {
    stack: Range<u64>,
    ips: Vec<u64>,
    code: Vec<Range<u64>>,
    forbidden: Mapping,
}

impl Poison {
    fn for_walk(walk: &Walk) -> Self {
        let forbidden = Mapping::new(1 << 16);
        forbidden.protect(libc::PROT_NONE);
        let ips = walk.ips();
        let code =
            ips.iter().filter_map(|&ip| Some(Module::containing(ip).ok()?.range())).collect();
        Self { stack: walk.frames[0].sp..walk.frames.last().unwrap().sp, ips, code, forbidden }
    }

    fn word(&self, random: &mut Rng) -> u64 {
        let pick = random.usize(..);
        match random.u32(..10) {
            0 => [0, 1, 8, 4095, u64::MAX, u64::MAX - 7, 1 << 47, 1 << 63][pick % 8],
            1 => random.u64(..),
            2 => random.u64(..1 << 47),
            3 | 4 => random.u64(self.stack.clone()) & if pick.is_multiple_of(4) { !0 } else { !15 },
            5 | 6 => self.ips[pick % self.ips.len()],
            7 => random.u64(self.code[pick % self.code.len()].clone()),
            8 => self.forbidden.start.wrapping_add_signed(random.i64(-16..4096)),
            _ => self.code[pick % self.code.len()].end.wrapping_add_signed(random.i64(-16..4096)),
        }
    }
}

/// Walks, and asks every question of every frame.
fn walk_and_inspect(context: &Context) -> Walk {
    let mut cursor = UnwindCursor::new(context);
    for _ in 0..64 {
        black_box((cursor.proc_name(&mut [0; 64]).is_ok(), cursor.module().is_ok()));
        black_box((cursor.cfa().is_ok(), cursor.proc_info().is_ok(), cursor.is_signal_frame()));
        for &register in native::CALLEE_SAVED {
            black_box((cursor.get_reg(register).is_ok(), cursor.reg_location(register).is_ok()));
        }
        if cursor.step() != Ok(true) {
            break;
        }
    }
    walk::agreed(context)
}

/// Calls `check` at the end of a chain of every kind of frame, with the context of its innermost
/// relay: the frames from there on are at rest while `check` runs.
fn on_varied_stack(check: impl Fn(&Context, &Walk)) {
    let without_tables = "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables";
    let libraries =
        ["gcc -O2", "gcc -O0", without_tables].map(|build| Library::build("links.c", build));
    let names = ["saves_all", "with_alloca", "over_aligned_alloca", "large_frame"];
    let mut links = chain::rust_links()[..3].to_vec();
    links
        .extend(["saves_all", "with_alloca", "plain"].map(|name| chain::link(&libraries[2], name)));
    for library in &libraries[..2] {
        links.extend(
            names.map(|name| chain::link(library, name)).into_iter().chain([SIGNAL, QSORT]),
        );
    }
    chain::run(&links, |shadow| {
        let (mut context, relay) = (getcontext(), shadow.last().unwrap());
        let position = [(native::IP, relay.own.0), (native::SP, relay.own.1)];
        for (register, value) in relay.planted().chain(position) {
            context.set_reg(register, value).unwrap();
        }
        let truth = walk::agreed(&context);
        assert_eq!(truth.end, TraceEnd::Complete);
        assert!(shadow.iter().all(|relay| truth.ips().contains(&relay.own.0)));
        check(&context, &truth);
    });
}

fn exchange(address: u64, word: u64) -> u64 {
    // SAFETY: The word belongs to a frame that is at rest, and is put back before that goes on.
    unsafe {
        let old = (address as *const u64).read_volatile();
        (address as *mut u64).write_volatile(word);
        old
    }
}

fn damage_stacks(count: usize) {
    on_varied_stack(|context, truth| {
        let (poison, mut cut_short) = (Poison::for_walk(truth), 0);
        // This closure's own captures lie in the outer frames, so they are copied first.
        let (count, context, truth) = black_box((count, *context, truth.clone()));
        for seed in 0..count as u64 {
            let mut random = Rng::with_seed(seed);
            // Saved registers lie near a frame's edges. The last frames belong to the harness.
            let edge = truth.frames[random.usize(1..truth.frames.len() - 12)].sp;
            let first = (edge + 8 * random.u64(..16) - 64).max(poison.stack.start);
            let (run, word) = (random.usize(1..12), poison.word(&mut random));
            let is_filled = random.bool();
            let words: Vec<u64> =
                (0..run).map(|_| if is_filled { word } else { poison.word(&mut random) }).collect();

            let addresses = (first..).step_by(8);
            let old: Vec<u64> =
                addresses.clone().zip(words).map(|(at, word)| exchange(at, word)).collect();
            let walk =
                if seed % 16 == 0 { walk_and_inspect(&context) } else { walk::agreed(&context) };
            addresses.zip(old).for_each(|(at, word)| _ = exchange(at, word));

            let intact = truth.frames.iter().take_while(|frame| frame.sp <= first).count();
            assert_eq!(walk.frames.get(..intact), Some(&truth.frames[..intact]), "seed {seed}");
            cut_short += usize::from(walk.end != TraceEnd::Complete);
        }
        println!("figure: {cut_short} of {count} walks of damaged stacks end in an error");
        assert!(cut_short > count / 4, "the damage misses the frames");
    });
}

#[test]
fn damaged_stacks_keep_the_frames_before_the_damage() {
    process::isolated(|| damage_stacks(process::scaled(70_000)));
}

#[test]
fn damaged_fiber_stacks_keep_the_frames_before_the_damage() {
    process::isolated(|| {
        signal::on_fiber(&Mapping::new(1 << 20), |_| damage_stacks(process::scaled(10_000)));
    });
}

fn damage_contexts(count: usize) {
    on_varied_stack(|in_call, truth| {
        let poison = Poison::for_walk(truth);
        signal::in_handler(|ucontext| {
            let interrupted = Context::from_signal(ucontext);
            for seed in 0..count as u64 {
                let mut random = Rng::with_seed(seed);
                let mut context = if random.bool() { *in_call } else { interrupted };
                // The interrupted frames above `in_call` are at rest too, unlike this one.
                context.set_reg(native::SP, poison.stack.start).unwrap();
                let linking = [native::IP, native::SP, native::FP];
                for _ in 0..random.u32(1..6) {
                    let registers = if random.bool() { &linking } else { native::ALL };
                    let register = *random.choice(registers).unwrap();
                    context.set_reg(register, poison.word(&mut random)).unwrap();
                }
                let walk = Walk::of(UnwindCursor::new(&context));
                assert_eq!(Ok(walk.frames[0].ip), context.get_reg(native::IP));
                black_box(unwind_cursor::trace_from(&context, 0, &mut [0; 256]));
            }
        });
    });
}

#[test]
fn damaged_contexts_give_walks_that_end() {
    process::isolated(|| damage_contexts(process::scaled(30_000)));
}

#[test]
fn damaged_tables_give_walks_that_end() {
    process::isolated(|| {
        let original = fixture::build_library("links.c", "gcc -O2");
        let bytes = std::fs::read(&original).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let tables = [".eh_frame", ".eh_frame_hdr", ".symtab", ".note.gnu.build-id"]
            .map(|name| file.section_by_name(name).unwrap().file_range().unwrap());
        for seed in 0..process::scaled(2000) as u64 {
            let (mut random, mut damaged, copy) =
                (Rng::with_seed(seed), bytes.clone(), Scratch::unused());
            let (start, len) = tables[[0, 0, 0, 1, 2, 3][random.usize(..6)]];
            for _ in 0..random.u32(1..24) {
                damaged[random.u64(start..start + len) as usize] = random.u8(..);
            }
            // Another file must have another build ID.
            let id_end = (tables[3].0 + tables[3].1) as usize;
            damaged[id_end - 8..id_end].copy_from_slice(&seed.to_le_bytes());
            std::fs::write(&copy.0, damaged).unwrap();

            let library = Library::open(&copy.0);
            let names = ["saves_some", "with_alloca", "over_aligned_alloca", "early_exits"];
            chain::run(&names.map(|name| chain::link(&library, name)), |shadow| {
                let walk = Walk::of(UnwindCursor::new(&getcontext()));
                assert!(walk.ips().contains(&shadow[4].caller.0), "seed {seed}");
                let mut cursor = UnwindCursor::new(&getcontext());
                while cursor.step() == Ok(true) {
                    black_box((cursor.proc_name(&mut [0; 64]).is_ok(), cursor.proc_info().is_ok()));
                }
            });
        }
    });
}

#[test]
fn a_million_frames_of_recursion_are_walked_whole() {
    const DEPTH: usize = 1_000_000;
    #[inline(never)]
    fn recurse(left: usize, at_end: &dyn Fn()) {
        if left == 0 {
            at_end()
        } else {
            recurse(left - 1, at_end)
        }
        black_box(left);
    }
    let check = || {
        let mut ips = vec![0; DEPTH + 100];
        let trace = unwind_cursor::trace(&mut ips);
        let recursive = ips[100];
        assert_eq!(trace.end, TraceEnd::Complete);
        assert_eq!(ips.iter().filter(|&&ip| ip == recursive).count(), DEPTH);
        let frames = UnwindCursor::new(&getcontext()).frames().map(Result::unwrap);
        assert_eq!(frames.filter(|frame| frame.ip == recursive as u64).count(), DEPTH);
    };
    let thread = std::thread::Builder::new().stack_size(256 << 20);
    thread.spawn(move || recurse(DEPTH, &check)).unwrap().join().unwrap();
}
