//! Call chains that keep a shadow stack.
//!
//! A chain alternates between the functions under test, its *links*, and a relay written in
//! assembly. The relay notes its own return address and stack pointer, and plants fresh values in
//! every callee-saved register. So the truth about each frame is known without unwinding anything.

use std::hint::black_box;

use unwind_cursor::__internals::{Space, uncached_cursor};
use unwind_cursor::{Context, Error, FoundBy, Register, UnwindCursor, native};

use crate::fixture::Library;
use crate::relay::relay;

/// Calls `chain->next(chain)` once. Its first two fields are the fixtures' `struct chain`.
#[repr(C)]
pub struct Chain {
    next: Function,
    /// How much a link should `alloca`.
    size: usize,
    returned: Returned,
    links: Vec<Link>,
    shadow: Vec<Relay>,
    at_end: *mut dyn FnMut(&[Relay]),
}

/// What the outermost relay found in its registers when its call returned.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Returned {
    /// rax or x0.
    pub result: u64,
    /// In the order of `CALLEE_SAVED`.
    pub callee_saved: [u64; native::CALLEE_SAVED.len()],
}

/// The signature of a link.
pub type Function = extern "C-unwind" fn(*mut Chain);

/// A function under test.
#[derive(Clone, Copy)]
pub struct Link {
    /// It must call [`proceed`], or do the same.
    pub function: Function,
    /// Whether it does so itself, with no frames in between.
    pub is_one_frame: bool,
}

/// What one relay saw and did.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Relay {
    callee: Function,
    /// In the order of `CALLEE_SAVED`.
    planted: [u64; native::CALLEE_SAVED.len()],
    /// Its instruction and stack pointers, during its call.
    pub own: (u64, u64),
    /// Those of its caller.
    pub caller: (u64, u64),
    caller_is_one_frame: bool,
}

impl Relay {
    /// Each callee-saved register, with its value during the relay's call.
    pub fn planted(&self) -> impl Iterator<Item = (Register, u64)> + use<> {
        native::CALLEE_SAVED.iter().copied().zip(self.planted)
    }
}

/// Calls through `links`, outermost first, and then calls `at_end` with the shadow stack.
#[inline(never)]
pub fn run(links: &[Link], mut at_end: impl FnMut(&[Relay])) -> Returned {
    let mut calls = 0;
    let mut counted = |shadow: &[Relay]| {
        calls += 1;
        at_end(shadow);
    };
    let at_end: *mut (dyn FnMut(&[Relay]) + '_) = &mut counted;
    // SAFETY: This only erases a lifetime, and the chain does not outlive this function.
    let at_end = unsafe {
        std::mem::transmute::<*mut (dyn FnMut(&[Relay]) + '_), *mut dyn FnMut(&[Relay])>(at_end)
    };
    let shadow = Vec::with_capacity(links.len() + 1);
    let mut chain = Chain {
        next: relay,
        size: 0,
        returned: Returned::default(),
        links: links.to_vec(),
        shadow,
        at_end,
    };
    proceed(&mut chain);
    assert_eq!(calls, 1, "the chain did not reach its end once");
    chain.returned
}

/// Goes on to the next link.
#[inline(always)]
pub fn proceed(chain: *mut Chain) {
    relay(chain);
    black_box(());
}

pub(crate) extern "C" fn enter(
    chain: *mut Chain,
    caller_ip: u64,
    caller_sp: u64,
    sp: u64,
    ip: u64,
) -> *const Relay {
    extern "C-unwind" fn end(chain: *mut Chain) {
        // SAFETY: `run` keeps the chain and its closure alive.
        unsafe { (*(*chain).at_end)(&(*chain).shadow) }
    }
    // SAFETY: `run` keeps the chain alive, and links hold only a pointer to it.
    let chain = unsafe { &mut *chain };
    let depth = chain.shadow.len();
    let is_frame_record =
        |index: usize| cfg!(target_arch = "aarch64") && native::CALLEE_SAVED[index] == native::FP;
    chain.size = 1 + depth * 40 % 500;
    chain.shadow.push(Relay {
        callee: chain.links.get(depth).map_or(end, |link| link.function),
        planted: std::array::from_fn(|index| {
            if is_frame_record(index) {
                sp
            } else {
                0x5eed_0000_0000_0001 + (depth << 16 | index << 8) as u64
            }
        }),
        own: (ip, sp),
        caller: (strip(caller_ip), caller_sp),
        caller_is_one_frame: depth > 0 && chain.links[depth - 1].is_one_frame,
    });
    &chain.shadow[depth]
}

/// A user-space address without its pointer signature.
pub fn strip(address: u64) -> u64 {
    address & ((1 << 48) - 1)
}

/// The link with this name in a fixture.
pub fn link(library: &Library, name: &str) -> Link {
    // SAFETY: The fixtures' links have this signature.
    let function = unsafe { std::mem::transmute::<u64, Function>(library.address(name)) };
    Link { function, is_one_frame: true }
}

/// Every link of `links.c`.
pub fn fixture_links(library: &Library) -> Vec<Link> {
    let names = [
        "plain",
        "saves_some",
        "saves_all",
        "with_alloca",
        "over_aligned",
        "over_aligned_alloca",
        "large_frame",
        "huge_frame",
        "many_arguments",
        "early_exits",
    ];
    names.iter().map(|name| link(library, name)).collect()
}

/// What a walk can know about a chain's links.
#[derive(Clone, Copy, PartialEq)]
pub enum Tables {
    /// They have CFI: everything.
    Present,
    /// They have none, but their instructions tell as much.
    Absent,
    /// They are generated, with frame pointers: addresses, and registers only once a relay has saved them.
    Generated,
}

/// Checks that walks from `context`, with and without the cache, find exactly the shadow stack and
/// then the stack's end.
#[track_caller]
pub fn check(context: &Context, shadow: &[Relay], tables: Tables) {
    for _cold_and_warm in 0..2 {
        check_cursor(UnwindCursor::new(context), shadow, tables);
    }
    check_cursor(uncached_cursor(context), shadow, tables);
    crate::walk::agreed(context);
}

#[track_caller]
fn check_cursor(mut cursor: UnwindCursor<impl Space>, shadow: &[Relay], tables: Tables) {
    let mut comes_next = false;
    for (depth, relay) in shadow.iter().enumerate().rev() {
        while {
            assert_eq!(cursor.step(), Ok(true), "on the way to depth {depth}, at {cursor:?}");
            !comes_next && cursor.ip() != relay.own.0
        } {}
        assert_eq!(
            (cursor.ip(), cursor.get_reg(native::SP)),
            (relay.own.0, Ok(relay.own.1)),
            "at depth {depth}"
        );
        let found_by = match tables {
            Tables::Absent if comes_next => FoundBy::Instructions,
            Tables::Generated if comes_next => FoundBy::FramePointer,
            _ => FoundBy::Cfi,
        };
        assert_eq!(cursor.found_by(), found_by, "at depth {depth}");
        assert_eq!(cursor.is_guessed(), tables != Tables::Present && depth + 1 < shadow.len());
        for (register, value) in relay.planted() {
            let is_lost = found_by == FoundBy::FramePointer && register != native::FP;
            let expected = if is_lost { Err(Error::UnknownRegister(register)) } else { Ok(value) };
            assert_eq!(cursor.get_reg(register), expected, "{register} at depth {depth}");
        }
        assert_eq!(cursor.cfa(), Ok(relay.caller.1));
        assert_eq!(cursor.step(), Ok(true));
        assert_eq!((cursor.ip(), cursor.sp()), relay.caller, "the caller at depth {depth}");
        comes_next = relay.caller_is_one_frame;
    }
    while cursor.step().expect("the walk reaches the stack's end") {}
}

/// Links written in Rust.
pub fn rust_links() -> Vec<Link> {
    #[repr(align(256))]
    struct Aligned(#[allow(dead_code)] [u8; 300]);

    extern "C-unwind" fn plain(chain: *mut Chain) {
        proceed(chain);
    }
    extern "C-unwind" fn keeps_values(chain: *mut Chain) {
        let (a, b, c, d, e) = (
            black_box(1u64),
            black_box(2u64),
            black_box(3u64),
            black_box(4.0f64),
            black_box(5.0f64),
        );
        proceed(chain);
        black_box((a ^ black_box(b), c * black_box(a), d * black_box(e)));
    }
    extern "C-unwind" fn over_aligned(chain: *mut Chain) {
        let mut aligned = Aligned([0; 300]);
        black_box(&mut aligned);
        proceed(chain);
        black_box(&mut aligned);
    }
    extern "C-unwind" fn with_destructor(chain: *mut Chain) {
        let _owned = black_box((String::from("dropped after the call"), [0u8; 9000]));
        proceed(chain);
    }
    let functions: [Function; 4] = [plain, keeps_values, over_aligned, with_destructor];
    functions.map(|function| Link { function, is_one_frame: true }).to_vec()
}

/// A link that goes on from the comparison function of `qsort`.
pub const QSORT: Link = {
    extern "C-unwind" fn compare(left: *const libc::c_void, _: *const libc::c_void) -> i32 {
        // SAFETY: The elements are pointers to the chain.
        proceed(unsafe { *left.cast() });
        0
    }
    extern "C-unwind" fn sort(chain: *mut Chain) {
        unsafe extern "C-unwind" {
            fn qsort(
                base: *mut libc::c_void,
                len: usize,
                size: usize,
                compare: extern "C-unwind" fn(*const libc::c_void, *const libc::c_void) -> i32,
            );
        }
        // SAFETY: That is the array's length and element size.
        unsafe { qsort([chain, chain].as_mut_ptr().cast(), 2, 8, compare) };
    }
    Link { function: sort, is_one_frame: false }
};

/// A link that goes on from a signal handler.
pub const SIGNAL: Link = {
    extern "C-unwind" fn raise(chain: *mut Chain) {
        crate::signal::in_handler(|_| proceed(chain));
    }
    Link { function: raise, is_one_frame: false }
};

/// A link that goes on from a signal handler on an alternate stack.
pub const SIGNAL_ON_ALTERNATE_STACK: Link = {
    extern "C-unwind" fn raise(chain: *mut Chain) {
        crate::signal::on_alternate_stack(4 << 20, |_| proceed(chain));
    }
    Link { function: raise, is_one_frame: false }
};
