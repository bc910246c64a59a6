//! Copies of this process's own stack, walked as another's.

use support::chain::{self, QSORT, SIGNAL};
use support::eh_frame;
use support::fixture::Library;
use support::walk::Walk;
use unwind_cursor::profile::{Entry, Profile};
use unwind_cursor::remote::{RemoteModule, Snapshot};
use unwind_cursor::symbolize::{Binary, SearchPaths};
use unwind_cursor::{Context, Error, TraceEnd, UnwindCursor, aarch64, native, x86_64};

fn modules() -> Vec<RemoteModule> {
    let module = |line: &str| {
        let [range, "r-xp", offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (number, (start, end)) =
            (|text| u64::from_str_radix(text, 16).unwrap(), range.split_once('-')?);
        RemoteModule::from_mapping(
            &Binary::new(path, None),
            number(start)..number(end),
            number(offset),
            &SearchPaths::new(),
        )
        .ok()
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(module).collect()
}

#[test]
fn a_snapshot_gives_the_frames_and_registers_of_a_local_walk_as_far_as_it_reaches() {
    let library = Library::build("links.c", "gcc -O2");
    let mut links = ["saves_all", "with_alloca", "over_aligned_alloca"]
        .map(|name| chain::link(&library, name))
        .to_vec();
    // qemu's signal trampoline is in no file.
    links.extend(
        [QSORT].into_iter().chain(support::process::emulator().is_none().then_some(SIGNAL)),
    );
    chain::run(&links, |shadow| {
        let relay = shadow.last().unwrap();
        let mut context: Context = Context::in_call(relay.own.0, relay.own.1);
        relay.planted().for_each(|(register, value)| context.set_reg(register, value).unwrap());
        let (truth, modules) = (Walk::of(UnwindCursor::new(&context)), modules());
        let len = (truth.frames.last().unwrap().sp - relay.own.1) as usize;
        // SAFETY: These frames are at rest.
        let copy = unsafe { std::slice::from_raw_parts(relay.own.1 as *const u8, len) }.to_vec();

        let snapshot = Snapshot::new(relay.own.1, &copy, &modules);
        for _cold_and_warm in 0..2 {
            assert_eq!(Walk::of(UnwindCursor::remote(snapshot, &context)), truth);
        }
        let (mut local, mut remote) =
            (UnwindCursor::new(&context), UnwindCursor::remote(snapshot, &context));
        while local.step() == Ok(true) && remote.step() == Ok(true) {
            assert!(
                native::CALLEE_SAVED
                    .iter()
                    .all(|&register| local.get_reg(register) == remote.get_reg(register))
            );
            if local.module().unwrap().range().contains(&library.address("plain")) {
                assert_eq!(local.proc_info(), remote.proc_info());
                assert_eq!(local.proc_name(&mut [0; 64]), remote.proc_name(&mut [0; 64]));
            }
        }

        let part = Walk::of(UnwindCursor::remote(
            Snapshot::new(relay.own.1, &copy[..len / 2], &modules),
            &context,
        ));
        assert!(
            matches!(part.end, TraceEnd::Failed(Error::EndOfCopy(_)))
                && truth.frames.starts_with(&part.frames)
        );

        let (mut profile, mut folded) = (Profile::new("samples", "count"), Vec::new());
        let walk = UnwindCursor::remote(snapshot, &context).frames().map_while(Result::ok);
        profile.add_remote(&snapshot, Entry::from_frames(&Vec::from_iter(walk), 3));
        profile.write_folded(&mut folded).unwrap();
        assert!(String::from_utf8(folded).unwrap().contains(";with_alloca;"));
    });
}

#[test]
fn perf_registers_come_in_the_order_of_their_bits() {
    // bx, sp, ip, flags and r8, as <asm/perf_regs.h> numbers them.
    let mask = 1 << 1 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 16;
    let context = Context::<x86_64::X86_64>::from_perf_registers(mask, &[1, 2, 3, 4, 5]).unwrap();
    let values = [x86_64::RBX, x86_64::RSP, x86_64::RIP, x86_64::R8, x86_64::RAX]
        .map(|register| context.get_reg(register).ok());
    assert_eq!(values, [Some(1), Some(2), Some(3), Some(5), None]);
    assert!(Context::<x86_64::X86_64>::from_perf_registers(1 << 8, &[1]).is_none());
}

const CODE: std::ops::Range<u64> = 0x1000..0x2000;
const STACK: u64 = 0x7000;

/// aarch64 code whose every frame follows these CFI `instructions`.
fn aarch64_module(instructions: &[u8]) -> [RemoteModule; 1] {
    let mut section = eh_frame::section("z", CODE, instructions);
    // The CIE names the return address's column, which is x30's whatever the host.
    let column = section.windows(2).position(|pair| pair == [0x78, eh_frame::RA]).unwrap() + 1;
    section[column] = 30;
    [RemoteModule::from_eh_frame(CODE, 0x3000, section)]
}

/// The address and the stack pointer of the caller of a perf sample, which may have `vg`.
fn caller_in(snapshot: Snapshot<'_>, vg: Option<u64>) -> Result<[u64; 2], Error> {
    // sp, pc and vg, as <asm/perf_regs.h> numbers them.
    let mask = 1 << 31 | 1 << 32 | u64::from(vg.is_some()) << 46;
    let values = Vec::from_iter([STACK, CODE.start].into_iter().chain(vg));
    let context = Context::<aarch64::Aarch64>::from_perf_registers(mask, &values).unwrap();
    let mut cursor = UnwindCursor::remote(snapshot, &context);
    assert!(cursor.step()? && !cursor.is_guessed());
    Ok([cursor.get_reg(aarch64::PC)?, cursor.get_reg(aarch64::SP)?])
}

#[test]
fn a_perf_samples_vg_gives_the_size_of_a_frame_with_vectors() {
    // CFA = sp + 16 + 16 * VG, and x30 = *(CFA - 16)
    let modules = aarch64_module(&[0x0f, 8, 0x8f, 16, 0x92, 46, 0, 0x40, 0x1e, 0x22, 0x9e, 2]);
    let stack = Vec::from_iter((0x1100..0x1140u64).flat_map(u64::to_le_bytes));
    let snapshot = Snapshot::new(STACK, &stack, &modules);
    for vg in [2, 8] {
        assert_eq!(caller_in(snapshot, Some(vg)), Ok([0x1100 + 2 * vg, STACK + 16 + 16 * vg]));
    }
    assert!(caller_in(snapshot, None).is_err());
}

#[test]
fn a_snapshots_maker_says_which_bits_are_a_signature() {
    // CFA = sp + 16, and x30 = *(CFA - 16), signed
    let modules = aarch64_module(&[0x0c, 31, 16, 0x9e, 2, 0x2d]);
    let stack = [0x002a_8000_0000_1100, 0].map(u64::to_le_bytes);
    let snapshot = Snapshot::new(STACK, stack.as_flattened(), &modules);
    let address = |snapshot| caller_in(snapshot, None).map(|[address, _]| address);
    assert_eq!(address(snapshot), Ok(0x8000_0000_1100));
    assert_eq!(address(snapshot.with_signature_bits(u64::MAX << 47)), Ok(0x1100));
}
