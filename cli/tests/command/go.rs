//! Stripped Go programs, judged by the DWARF and the symbols of their whole twins.

use std::ops::Range;
use std::path::Path;

use object::{Object, ObjectSection};
use support::fixture::{self, Scratch};
use unwind_cursor::remote::{RemoteModule, Snapshot};
use unwind_cursor::symbolize::{Binary, SearchPaths};
use unwind_cursor::{Architecture, Context, Error, FoundBy, UnwindCursor, aarch64, x86_64};

use crate::unwind;

const SP: u64 = 0x7000_0000_0000;
/// Go's DWARF for x86-64 marks no roots.
const ROOTS: [&str; 3] = ["goexit", "mstart", "rt0_go"];
/// That for aarch64 has these wrong, or takes them for roots.
const ENTERED_BY_SIGNALS: [&str; 4] = ["sigtramp", "sigpanic", "asyncPreempt", "debugCallV2"];

/// Has `whole`, `bare`, and `disguised`, which is walked by its DWARF.
/// `words` are the command that builds.
fn twins(words: &str) -> Scratch {
    let (directory, target) = (Scratch::directory(), fixture::root().join("target"));
    let strip = if words.contains("arm64") { "aarch64-linux-gnu-strip" } else { "strip" };
    directory.run(&format!(
        "export GOCACHE={target}/go-cache NEWEST={target}/go-1.26/bin/go
        {words} -o whole $FIXTURES/descend.go
        {strip} whole -o bare
        LC_ALL=C sed 's/[.]go[.]buildinfo/.no.buildinfo/' whole > disguised",
        target = target.display()
    ));
    directory
}

fn address_of(twins: &Scratch, symbol: &str) -> u64 {
    u64::from_str_radix(&twins.run(&format!("nm whole | grep ' {symbol}$'"))[..16], 16).unwrap()
}

/// The addresses of a section, and where it is in the file.
fn section(path: &Path, name: &str) -> (Range<u64>, u64) {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let section = file.section_by_name(name).unwrap();
    (section.address()..section.address() + section.size(), section.file_range().unwrap().0)
}

fn module(path: &Path) -> RemoteModule {
    let (code, offset) = section(path, ".text");
    let (start, offset) = (code.start & !0xfff, offset & !0xfff);
    let binary = Binary::new(path, None);
    RemoteModule::from_mapping(&binary, start..code.end, offset, &SearchPaths::new()).unwrap()
}

fn name(module: &RemoteModule, address: u64) -> Option<String> {
    let mut buffer = [0; 256];
    let name = module.proc_name(address, &mut buffer).ok()?;
    Some(String::from_utf8_lossy(name.raw()).into())
}

/// Every word of it differs, so a caller's address shows where it was read.
fn stack() -> Vec<u8> {
    (1..8192u64).flat_map(|number| (number << 32).to_le_bytes()).collect()
}

/// The caller's address and stack pointer if tables give them, or `Some(None)` at a root.
fn caller<A: Architecture>(
    module: &RemoteModule,
    stack: &[u8],
    address: u64,
) -> Option<Option<(u64, u64)>> {
    let mut context = Context::<A>::at_instruction(address, SP);
    // x86-64 refuses it.
    let _ = context.set_reg(aarch64::X30, 0x1230);
    let snapshot = Snapshot::new(SP, stack, std::slice::from_ref(module));
    let mut cursor = UnwindCursor::remote(snapshot, &context);
    match cursor.step().ok()? {
        true => (cursor.found_by() == FoundBy::Cfi).then(|| Some((cursor.ip(), cursor.sp()))),
        false => Some(None),
    }
}

fn assert_twins_agree<A: Architecture>(words: &str) {
    let (directory, stack, mut random) = (twins(words), stack(), fastrand::Rng::with_seed(1));
    let [whole, bare] = ["disguised", "bare"].map(|name| module(&directory.0.join(name)));
    let code = section(&directory.0.join("bare"), ".text").0;
    let (mut described, mut walked, mut named) = (0, 0, 0);
    // Code without a table is taken for a root there.
    let entry =
        object::File::parse(&*std::fs::read(directory.0.join("bare")).unwrap()).unwrap().entry();
    let addresses = (0..5000).map(|_| random.u64(code.clone()) & !3);
    for address in addresses.filter(|address| address.wrapping_sub(entry) >= 64) {
        let [truth, found] = [&whole, &bare].map(|it| caller::<A>(it, &stack, address));
        // A symbol also tells of its calling convention and its type arguments.
        let stem =
            |name: String| name.trim_end_matches(".abi0").split('[').next().map(String::from);
        let [true_name, name] = [&whole, &bare].map(|it| name(it, address).and_then(stem));
        assert!(name.is_none() || name == true_name, "{words}: {name:?} {true_name:?}");
        let is_among =
            |names: &[&str]| names.iter().any(|it| name == Some(format!("runtime.{it}")));
        if words.contains("arm64") && is_among(&ENTERED_BY_SIGNALS) {
            continue;
        }
        let truth = if is_among(&ROOTS) { Some(None) } else { truth };
        assert!(found.is_none() || found == truth, "{words}: {name:?} {found:x?} {truth:x?}");
        described += usize::from(truth.is_some());
        (walked, named) =
            (walked + usize::from(found.is_some()), named + usize::from(name.is_some()));
    }
    assert!(described > 4000, "{words}: {described}");
    assert!(walked.min(named) * 100 > described * 97, "{words}: {walked} {named} {described}");
}

#[test]
#[ignore = "needs golang-go and lld: tests/run"]
fn each_way_of_linking_leaves_the_frames_and_the_names() {
    let by_c_linker = "go build -buildmode=pie -ldflags '-linkmode=external -extldflags";
    assert_twins_agree::<aarch64::Aarch64>("GOARCH=arm64 go build");
    for words in [
        "go build",
        "go build -buildmode=pie",
        &format!("{by_c_linker}=-fuse-ld=bfd'"),
        &format!("{by_c_linker}=-fuse-ld=lld'"),
    ] {
        assert_twins_agree::<x86_64::X86_64>(words);
    }
}

#[test]
#[ignore = "needs Go 1.26: tests/run"]
fn the_newest_layout_of_the_table_is_read_too() {
    assert_twins_agree::<aarch64::Aarch64>("GOARCH=arm64 $NEWEST build");
}

#[test]
#[ignore = "needs golang-go: tests/run"]
fn roots_end_a_walk_and_nothing_is_made_up_about_stack_switches_or_registers() {
    let directory = twins("go build");
    let (bare, stack) = (module(&directory.0.join("bare")), stack());
    let address = |name: &str| address_of(&directory, name);
    let caller = |name: &str| caller::<x86_64::X86_64>(&bare, &stack, address(name));
    assert_eq!(caller("runtime.goexit.abi0"), Some(None));
    assert_eq!(caller("runtime.systemstack.abi0"), None);
    for name in ["main.work", "runtime.sigtramp.abi0"] {
        assert_eq!(caller(name), Some(Some((1 << 32, SP + 8))), "{name}");
    }

    let mut context = Context::<x86_64::X86_64>::at_instruction(address("main.work"), SP);
    context.set_reg(x86_64::RBX, 1).unwrap();
    for twin in [bare.clone(), module(&directory.0.join("whole"))].map(|it| [it]) {
        let mut cursor = UnwindCursor::remote(Snapshot::new(SP, &stack, &twin), &context);
        assert_eq!(cursor.step(), Ok(true));
        assert_eq!(cursor.get_reg(x86_64::RBX), Err(Error::UnknownRegister(x86_64::RBX)));
    }

    let words = format!("symbolize -f -e bare {:#x}", address("main.work"));
    assert!(unwind(&directory.0, &words, "").out.starts_with("main.work\n"));
}

#[test]
#[ignore = "needs golang-go: tests/run"]
fn the_c_of_a_go_program_keeps_its_registers() {
    let (directory, stack) = (twins("go build -ldflags=-linkmode=external"), stack());
    let bare = [module(&directory.0.join("bare"))];
    let function = address_of(&directory, "x_cgo_init");
    let mut context = Context::<x86_64::X86_64>::at_instruction(function, SP);
    context.set_reg(x86_64::RBX, 1).unwrap();
    let mut cursor = UnwindCursor::remote(Snapshot::new(SP, &stack, &bare), &context);
    assert_eq!((cursor.step(), cursor.get_reg(x86_64::RBX)), (Ok(true), Ok(1)));
}

#[test]
#[ignore = "needs golang-go: tests/run"]
fn a_damaged_table_costs_only_answers() {
    let (directory, stack, mut random) = (twins("go build"), stack(), fastrand::Rng::with_seed(2));
    let path = directory.0.join("bare");
    let (code, (table, offset)) = (section(&path, ".text").0, section(&path, ".gopclntab"));
    let mut answers = 0;
    for round in 0..60 {
        // One byte of the header, or many of the rest.
        let (reach, count) = if round % 3 > 0 { (72, 1) } else { (table.end - table.start, 3000) };
        let copy = Scratch::edited_copy(&path, |bytes| {
            for _ in 0..count {
                bytes[(offset + random.u64(..reach)) as usize] = random.u8(..);
            }
        });
        let module = module(&copy.0);
        for address in (0..20).map(|_| random.u64(code.clone())) {
            answers += usize::from(caller::<x86_64::X86_64>(&module, &stack, address).is_some());
            answers += usize::from(name(&module, address).is_some());
        }
    }
    assert!((1..2000).contains(&answers), "{answers}");
}
