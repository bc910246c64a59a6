//! `unwind core`, on cores from the kernel, gdb and qemu.

use std::path::{Path, PathBuf};

use support::fixture::Scratch;

use crate::target::{self, Target, assert_all_agree, by_gdb, ours, waiters};
use crate::{assert_in_order, unwind};

const CRASH: [&str; 4] =
    ["(got SIGABRT)\n#0 ", "descend(long, long, long)", "start_waiter", " main"];

fn core_in(directory: &Scratch) -> PathBuf {
    let files = std::fs::read_dir(&directory.0).unwrap().map(|file| file.unwrap().path());
    let is_core = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().contains("core");
    // Beside `qemu_NAME.core`, there may be a `core` of qemu itself.
    files.filter(is_core).max().expect("kernel.core_pattern must be a plain name, such as `core`")
}

pub fn gcore(target: &Target, directory: &Scratch) -> PathBuf {
    directory.run(&format!("gdb -batch -nx -readnever -p {} -ex 'gcore core'", target.id()));
    core_in(directory)
}

fn check_core(core: &Path, program: &Path) {
    let (core, program) = (core.display(), program.display());
    println!("{program}");
    assert_all_agree([
        format!("core {core}"),
        format!("--core {core} -e {program}"),
        format!("{program} {core}"),
    ]);
}

#[test]
#[ignore = "needs ptrace, gdb and elfutils: tests/run"]
fn real_kernel_gdbs_cores_give_eu_stacks_addresses_and_gdbs_registers() {
    for (program, arguments) in target::programs() {
        let directory = Scratch::directory();
        check_core(&gcore(&Target::asleep(&program, &arguments), &directory), &program);
    }
}

/// Runs a script that must dump core.
fn crash(script: &str) -> (Scratch, PathBuf) {
    let directory = Scratch::directory();
    directory.run(&format!("ulimit -c unlimited; ! ({script})"));
    let core = core_in(&directory);
    (directory, core)
}

#[test]
#[ignore = "needs core dumps, gdb and elfutils: tests/run"]
fn real_kernel_own_cores_have_the_crashed_thread_first_and_are_read_when_truncated() {
    let (directory, core) = crash(&format!("{} crash 3", waiters("").display()));
    check_core(&core, &waiters(""));
    let whole = unwind(&directory.0, &format!("core {}", core.display()), "").clean();
    assert!(whole.lines().next().unwrap().ends_with("(got SIGABRT)"));
    assert_in_order(&whole, &CRASH);
    assert!(whole.contains("\nCause: SIGABRT: the program aborted\n"), "{whole}");

    // The main thread's stack comes last.
    directory.run(&format!("head -c -100000 {0} > cut; head -c 300 {0} > stub", core.display()));
    let cut = unwind(&directory.0, "core cut", "");
    assert_in_order(&cut.out, &[&CRASH[..3], &["is not readable"]].concat());
    assert!(cut.status == Some(0) && cut.err.contains("cut: truncated"), "{}", cut.err);
    unwind(&directory.0, "core stub", "").assert_failure(&["stub", "truncated"]);
}

#[test]
#[ignore = "needs core dumps: tests/run"]
fn real_kernel_own_cores_without_headers_say_that_files_are_unchecked() {
    let (directory, core) =
        crash(&format!("echo 1 > /proc/self/coredump_filter; {} crash 1", waiters("").display()));
    let run = unwind(&directory.0, &format!("core {}", core.display()), "");
    assert_in_order(&run.out, &CRASH);
    assert!(run.err.contains("libc.so.6: the core does not hold its build ID"), "{}", run.err);
}

#[test]
#[ignore = "needs ptrace and gdb: tests/run"]
fn real_kernel_a_missing_or_mismatched_file_is_named_and_never_used() {
    let directory = Scratch::directory();
    let (right, wrong) = (waiters(""), waiters("-O1"));
    directory.run(&format!("cp {} app", right.display()));
    gcore(&Target::asleep(directory.0.join("app"), &["wait", "1"]), &directory);
    for (change, cause) in [
        ("rm app".into(), "app: no such file"),
        (format!("cp {} app", wrong.display()), "app: from another build"),
    ] {
        directory.run(&change);
        let run = unwind(&directory.0, "core core", "");
        assert!(
            run.err.contains(cause) && run.err.contains("--exe") && !run.out.contains("descend"),
            "{}",
            run.err
        );
    }
    assert_in_order(
        &unwind(&directory.0, &format!("core core --exe {}", right.display()), "").clean(),
        &CRASH[1..3],
    );
    unwind(&directory.0, "core core --exe app", "").assert_failure(&["app", "from another build"]);
}

#[test]
#[ignore = "needs qemu, its compiler and gdb-multiarch: tests/run"]
fn qemus_aarch64_cores_are_read_on_either_host() {
    let script = |flags: &str| {
        format!(
            "aarch64-linux-gnu-g++ -O2 -g {flags} $FIXTURES/waiters.cpp -o app; \
             qemu-aarch64 -cpu max,pauth-impdef=on -L /usr/aarch64-linux-gnu ./app crash 2"
        )
    };
    let (directory, core) = crash(&script("-static"));
    let (core, program) = (core.display(), directory.0.join("app"));
    // eu-stack takes a stale x30 for a frame here.
    let registers = ["sp", "x19", "x20", "x21", "x28", "x29"];
    let theirs = by_gdb(&format!("{} {core}", program.display()), &registers);
    assert_eq!(ours(&format!("core {core} --exe {}", program.display()), &registers), theirs);

    let (directory, core) = crash(&script("-mbranch-protection=standard"));
    let run = unwind(
        &directory.0,
        &format!("core {} --sysroot /usr/aarch64-linux-gnu", core.display()),
        "",
    );
    assert_in_order(&run.out, &CRASH);
    assert!(!run.out.contains("guessed") && !run.out.contains("stops here"), "{}", run.out);
    assert!(run.err.contains("does not hold its build ID"), "{}", run.err);
}

#[test]
#[ignore = "needs core dumps: tests/run"]
fn real_kernel_own_cores_give_a_faults_address_and_cause() {
    let (directory, core) =
        crash("echo 'int main(void) { return *(volatile int *)16; }' | $CXX -xc - -o app; ./app");
    let out = unwind(&directory.0, &format!("core {}", core.display()), "").clean();
    let cause = "Cause: SIGSEGV at 0x0000000000000010: address not mapped (use of a null pointer)";
    assert_in_order(&out, &["(got SIGSEGV)\n#0 ", " main", cause]);
}

const SP: u64 = 0x7000_0000;

/// A core with one thread, whose every register is [`SP`], which got SIGSEGV with this `info`.
/// Its stack has these segment `flags`, and no contents.
fn core_with(machine: u16, info: &[u8], flags: u64) -> Vec<u8> {
    let note = |kind: u32, body: &[u8]| {
        [[5, body.len() as u32, kind].map(u32::to_le_bytes).as_flattened(), b"CORE\0\0\0\0", body]
            .concat()
    };
    let mut status = [vec![0; 112], SP.to_le_bytes().repeat(35)].concat();
    status[12] = libc::SIGSEGV as u8;
    let notes = [note(1, &status), note(u32::from_be_bytes(*b"SIGI"), info)].concat();
    let mut header = b"\x7fELF\x02\x01\x01".to_vec();
    header.resize(64, 0);
    (header[16], header[18], header[32], header[54], header[56]) = (4, machine as u8, 64, 56, 2);
    let segments =
        [[4, 176, 0, 0, notes.len() as u64, 0, 4], [1 | flags << 32, 0, SP, 0, 0, 4096, 1]];
    let segments = segments.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect();
    [header, segments, notes].concat()
}

#[test]
fn a_core_of_either_architecture_gives_its_signals_cause() {
    let directory = Scratch::directory();
    let info = |signal: i32, code: u64, word: u64| {
        [signal as u64, code, word].map(u64::to_le_bytes).concat()
    };
    let (readable, guard) = (libc::PF_R.into(), 0);
    let denied = "SIGSEGV at 0x0000000070000040: access not permitted";
    for (info, flags, cause) in [
        (info(libc::SIGSEGV, 2, SP + 64), readable, Some(denied.into())),
        (info(libc::SIGSEGV, 2, SP + 64), guard, Some(format!("{denied} (stack overflow)"))),
        (info(libc::SIGSEGV, 0, 77), readable, Some("SIGSEGV: sent by process 77".into())),
        (info(libc::SIGSTOP, 0, 77), readable, None),
        (info(libc::SIGSEGV, 2, SP)[..20].into(), readable, None),
    ] {
        for machine in [libc::EM_X86_64, libc::EM_AARCH64] {
            std::fs::write(directory.0.join("core"), core_with(machine, &info, flags)).unwrap();
            let text = unwind(&directory.0, "core core", "");
            assert!(text.out.contains("(got SIGSEGV)"), "{}", text.err);
            let shown = text.out.lines().find_map(|line| line.strip_prefix("Cause: "));
            assert_eq!(shown, cause.as_deref());
            let json = unwind(&directory.0, "core core --json", "").out;
            let json: serde_json::Value = serde_json::from_str(&json).unwrap();
            assert_eq!(json["stacks"][0]["threads"][0]["cause"].as_str(), cause.as_deref());
        }
    }
}

#[test]
fn what_is_not_a_usable_core_gets_its_cause() {
    let directory = Scratch::directory();
    let mut header = b"\x7fELF\x02\x01\x01".to_vec();
    header.resize(64, 0);
    (header[16], header[18]) = (4, 243);
    std::fs::write(directory.0.join("riscv"), header).unwrap();
    directory.run("echo text > text");
    for (file, cause) in [
        ("riscv", "unsupported architecture"),
        ("text", "not a core"),
        ("/bin/sh", "not a core"),
        ("missing", "no such file"),
    ] {
        unwind(&directory.0, &format!("core {file}"), "").assert_failure(&[file, cause]);
    }
}
