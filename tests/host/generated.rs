//! Registered code: its frames after the heap is destroyed, and the memory that it takes.

use std::hint::black_box;
use std::ops::Range;

use gimli::constants::{DW_CFA_def_cfa, DW_CFA_offset_extended};
use support::eh_frame::{self, RA};
use support::fixture::Mapping;
use unwind_cursor::jit::GeneratedCode;
use unwind_cursor::{UnwindCursor, crash, getcontext, native};

use crate::acts::{self, Crash};
use crate::child::{self, End};

/// Calls its argument from a frame of 32 bytes, with no frame pointer.
type Function = extern "C" fn(extern "C" fn());

/// The room for each function's code.
const SLOT: u64 = 16;

/// Writes a [`Function`], and returns an `.eh_frame` for it.
fn generate(memory: &Mapping, start: u64) -> Vec<u8> {
    let (code, slot) = if cfg!(target_arch = "x86_64") {
        // sub rsp, 24; call rdi; add rsp, 24; ret
        (vec![0x48, 0x83, 0xec, 24, 0xff, 0xd7, 0x48, 0x83, 0xc4, 24, 0xc3], 1)
    } else {
        // str x30, [sp, -32]!; blr x0; ldr x30, [sp], 32; ret
        let words = [0xf81e_0ffe, 0xd63f_0000, 0xf842_07fe, 0xd65f_03c0];
        (words.into_iter().flat_map(u32::to_le_bytes).collect(), 4)
    };
    memory.write(start, &code);
    let sp = native::SP.dwarf_number() as u8;
    eh_frame::section(
        "z",
        start..start + SLOT,
        &[DW_CFA_def_cfa.0, sp, 32, DW_CFA_offset_extended.0, RA, slot],
    )
}

#[inline(never)]
fn run_script(start: u64, callback: extern "C" fn()) {
    // SAFETY: Callers pass what `generate` wrote.
    unsafe { std::mem::transmute::<u64, Function>(start)(callback) };
    black_box(());
}

/// The mapping that has this address.
fn mapping_of(address: u64) -> Range<u64> {
    let parse = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter_map(parse).find(|range| range.contains(&address)).unwrap()
}

#[test]
fn the_report_passes_generated_code_with_the_heap_destroyed() {
    extern "C" fn destroy_heap_and_crash() {
        /// The alignment of the heap that glibc gives a thread.
        const ARENA: u64 = 64 << 20;
        // A small block could be one of the main heap's that this thread has freed.
        let block = black_box(Box::into_raw(Box::new([0u8; 4096]))) as u64;
        let mapping = mapping_of(block);
        // SAFETY: This is the bug. Nothing of the host's runs after it.
        unsafe {
            let (top, size) = (libc::sbrk(0) as u64, main_heap_size());
            for heap in [mapping.start.max(block / ARENA * ARENA)..mapping.end, top - size..top] {
                std::ptr::write_bytes(
                    heap.start as *mut u8,
                    0x41,
                    (heap.end - heap.start) as usize,
                );
            }
        }
        Crash::NullPointer.happen();
        black_box(());
    }
    let host = |()| {
        acts::remove_rusts_handlers();
        let memory = Mapping::new(4096);
        let (code, section) = (memory.start..memory.start + SLOT, generate(&memory, memory.start));
        memory.protect(libc::PROT_READ | libc::PROT_EXEC);
        let code = GeneratedCode::new(code.clone()).eh_frame(&section).name(code, "query_17");
        let _registration = code.register().unwrap();
        crash::install().unwrap();
        run_script(memory.start, destroy_heap_and_crash);
    };
    for (_, outcome) in child::run(&[()], host) {
        outcome.assert_end(End::Signal(libc::SIGSEGV));
        outcome.assert_report_has(&[
            "destroy_heap_and_crash",
            "query_17",
            "run_script",
            "child::run_under",
        ]);
    }
}

/// How far the break has moved since the program began, when the heap was still empty.
fn main_heap_size() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static FIRST_BREAK: AtomicU64 = AtomicU64::new(0);
    fn current_break() -> u64 {
        // SAFETY: It only asks.
        unsafe { libc::sbrk(0) as u64 }
    }
    extern "C" fn note_break() {
        FIRST_BREAK.store(current_break(), Relaxed);
    }
    #[used]
    #[unsafe(link_section = ".init_array.00001")]
    static BEFORE_MAIN: extern "C" fn() = note_break;
    current_break() - FIRST_BREAK.load(Relaxed)
}

/// What the process has written to, in bytes. The kernel counts this page by page.
fn used_memory() -> u64 {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

#[test]
fn fdes_that_share_a_cie_take_memory_in_proportion() {
    const COUNT: u64 = 8000;
    /// A copy of all from the CIE to the FDE would take over 100 KiB on average.
    const BYTES_FOR_EACH: u64 = 2048;
    extern "C" fn check_walk() {
        let mut cursor = UnwindCursor::new(&getcontext());
        support::walk::step_to(&mut cursor, "run_script");
    }
    let host = |one_by_one: bool| {
        let memory = Mapping::new((COUNT * SLOT) as usize);
        let (mut section, mut functions) = (Vec::new(), Vec::new());
        for start in (memory.start..memory.end).step_by(SLOT as usize) {
            let own = generate(&memory, start);
            let (cie, fde) = own.split_at(4 + usize::from(own[0]));
            if section.is_empty() {
                section.extend(cie);
            }
            let offset = section.len();
            section.extend(fde);
            section[offset + 4..offset + 8].copy_from_slice(&(offset as u32 + 4).to_le_bytes());
            functions.push((start..start + SLOT, offset));
        }
        memory.protect(libc::PROT_READ | libc::PROT_EXEC);

        let before = used_memory();
        let _registrations: Vec<_> = if one_by_one {
            let register =
                |(code, offset)| GeneratedCode::new(code).fde(&section, offset).register().unwrap();
            functions.into_iter().map(register).collect()
        } else {
            vec![
                GeneratedCode::new(memory.start..memory.end).eh_frame(&section).register().unwrap(),
            ]
        };
        let used = used_memory().saturating_sub(before);
        assert!(used < COUNT * BYTES_FOR_EACH, "{used} bytes");
        for index in [0, COUNT / 2, COUNT - 1] {
            run_script(memory.start + index * SLOT, check_walk);
        }
    };
    for (_, outcome) in child::run(&[true, false], host) {
        outcome.assert_end(End::Exit(0));
    }
}
