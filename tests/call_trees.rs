//! `trace` remembers, and the cursor caches. On random call trees, neither may differ from a walk
//! that does neither.

use std::cell::RefCell;
use std::hint::black_box;

use fastrand::Rng;
use support::fixture::{Library, Mapping};
use support::{chain, process, signal, walk};
use unwind_cursor::{TraceEnd, getcontext, native};

/// As in `tree.cpp`.
#[repr(C)]
struct Call {
    caller: Option<&'static Call>,
    return_address: u64,
    next_child: extern "C" fn(&Call, Option<&mut usize>) -> Option<Node>,
    jump_target: usize,
    may_throw: bool,
}
type Node = extern "C" fn(&Call, usize);

#[derive(Default)]
struct Tree {
    random: Rng,
    /// Plain, odd and deep ones.
    nodes: [Vec<Node>; 3],
    /// How many nodes in 64 are odd.
    oddness: u32,
    calls_left: usize,
    last_walk: Option<walk::Walk>,
    walks: usize,
    /// Walks that began at the last one's pc and sp, and had other callers.
    by_another_path: usize,
}

thread_local! {
    static TREE: RefCell<Tree> = RefCell::default();
}

impl Tree {
    fn check(&mut self, shadow: Vec<u64>) {
        let context = getcontext();
        let walk = walk::agreed(&context);
        assert_eq!(walk.end, TraceEnd::Complete);
        let mut ips = walk.frames.iter().map(|frame| frame.ip);
        assert!(shadow.iter().all(|&truth| ips.any(|ip| ip == truth)), "{shadow:x?} {walk:x?}");
        if self.random.u32(..8) == 0 {
            let (skip, capacity) = (self.random.usize(..4), self.random.usize(..walk.frames.len()));
            walk::check_trace(&context, &walk, skip, capacity);
        }
        let last = self.last_walk.replace(walk.clone());
        let is_other = |last: walk::Walk| last.frames[..3] == walk.frames[..3] && last != walk;
        self.by_another_path += usize::from(last.is_some_and(is_other));
        self.walks += 1;
    }

    fn draw(&mut self, depth: usize) -> Option<(Node, usize)> {
        self.calls_left = self.calls_left.checked_sub(1)?;
        let is_last = self.random.u32(..100) < if depth < 6 { 25 } else { 60 };
        let kind = match self.random.u32(..64) {
            _ if depth < 30 && self.random.u32(..400) == 0 => 2,
            number => usize::from(number < self.oddness),
        };
        (!is_last)
            .then(|| (*self.random.choice(&self.nodes[kind]).unwrap(), self.random.usize(..1100)))
    }
}

extern "C" fn next_child(call: &Call, argument: Option<&mut usize>) -> Option<Node> {
    let calls = std::iter::successors(Some(call), |call| call.caller);
    let shadow: Vec<u64> =
        calls.map(|call| chain::strip(call.return_address)).filter(|&ip| ip != 0).collect();
    TREE.with_borrow_mut(|tree| {
        let child = argument.and_then(|argument| {
            let (node, drawn) = tree.draw(shadow.len())?;
            *argument = drawn;
            Some(node)
        });
        // Only leaves walk, so that much of the stack changes from one trace to the next.
        if tree.random.u32(..if child.is_some() { 16 } else { 3 }) == 0 {
            tree.check(shadow);
        }
        child
    })
}

fn nodes_of(libraries: &[Library], table: &str) -> Vec<Node> {
    let listed = |library: &Library| {
        let table = library.address(table) as *const Option<Node>;
        // SAFETY: The table ends with a null pointer.
        (0..).map_while(move |index| unsafe { *table.add(index) })
    };
    libraries.iter().flat_map(listed).collect()
}

#[test]
fn all_three_walkers_agree_on_random_call_trees() {
    let builds =
        ["-O2", "-O2 -fno-omit-frame-pointer", "-O1", "-O0", "-Os", "-O2 -Wl,--build-id=none"];
    let libraries = builds.map(|flags| Library::build("tree.cpp", &format!("g++ {flags}")));
    let root =
        Call { caller: None, return_address: 0, next_child, jump_target: 0, may_throw: false };
    let (declared, undeclared) = Mapping::new(32 << 20).halves();
    let (start, len) = (declared.start as *const u8, (declared.end - declared.start) as usize);
    // SAFETY: It is withdrawn before it goes.
    unsafe { unwind_cursor::declare_stack(start, len) };
    for seed in 0..process::scaled(1200).max(24) as u64 {
        let libraries = &libraries[..[1, 1, 2, 6][seed as usize % 4]];
        let first = TREE.with_borrow_mut(|tree| {
            tree.nodes =
                ["plain_nodes", "odd_nodes", "deep_nodes"].map(|table| nodes_of(libraries, table));
            (tree.random, tree.calls_left) = (Rng::with_seed(seed), 400);
            tree.oddness = [0, 6, 32][seed as usize % 3];
            tree.nodes[0][0]
        });
        println!("seed {seed}");
        let grow = || {
            while TREE.with_borrow(|tree| tree.calls_left > 0) {
                first(&root, 0);
            }
        };
        match seed % 7 {
            0 => signal::on_fiber(&declared, |_| grow()),
            1 => signal::on_fiber(&undeclared, |_| grow()),
            _ => grow(),
        }
    }
    unwind_cursor::withdraw_stack(start, len);
    let Tree { walks, by_another_path, .. } = TREE.take();
    println!("figure: {walks} walks, {by_another_path} from the last one's place by another path");
    assert!(by_another_path * 500 > walks);
}

/// The remembered frames may need the frame pointer that a trace starts with, however many they are.
#[test]
fn a_trace_from_the_same_place_with_another_frame_pointer_is_not_recalled() {
    #[repr(C)]
    struct Descent {
        next: extern "C" fn(&mut Descent),
        size: usize,
        left: usize,
    }
    extern "C" fn descend(descent: &mut Descent) {
        descent.left -= 1;
        black_box(if descent.left > 0 { descend } else { walk_twice })(descent);
        black_box(());
    }
    extern "C" fn walk_twice(_: &mut Descent) {
        let mut cursor = unwind_cursor::UnwindCursor::new(&getcontext());
        let mut context = getcontext();
        cursor.step().unwrap();
        for register in [native::IP, native::SP, native::FP] {
            context.set_reg(register, cursor.get_reg(register).unwrap()).unwrap();
        }
        walk::agreed(&context);
        walk::agreed(&context);
        context.set_reg(native::FP, 8).unwrap();
        walk::agreed(&context);
    }
    let library = Library::build("links.c", "gcc -O2");
    // SAFETY: A link uses only the first two fields.
    let with_alloca = unsafe {
        std::mem::transmute::<u64, extern "C" fn(&mut Descent)>(library.address("with_alloca"))
    };
    for left in (1..4).chain(900..945) {
        with_alloca(&mut Descent { next: descend, size: 8, left });
    }
}
