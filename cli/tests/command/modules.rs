//! Modules are found and named however a program came to run, and however it is mapped.

use std::process::Command;

use support::fixture::{self, Scratch};
use support::process;

use crate::scene::{FURNISH, INSIDE, PLAIN, Scene, Side};

/// Makes two tests of each scene, one for each side. The attributes are for the inner one.
macro_rules! scenes {
    ($inside:ident; $($(#[$attribute:meta])* $name:ident($side:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check($side: Side) $body

            #[test]
            $(#[$attribute])*
            fn $inside() {
                check(Side::Inside);
            }

            #[test]
            #[ignore = "needs ptrace, gdb and what the scene needs: tests/run"]
            fn real_kernel_from_outside() {
                check(Side::Outside);
            }
        }
    )*};
}

/// A library that is linked for this address has free pages below it.
const APART: &str = "-Wl,-Ttext-segment=0x7c0000000";

fn check_replaced(flags: &str, steps: &str, side: Side) {
    let control = Scene { flags, command: &format!("{} {steps}", PLAIN.command), ..PLAIN };
    let command = &format!("{} replace-by=decoy.so", control.command);
    let may_lack_names = &[&INSIDE[..], &["stack", "core"]].concat();
    Scene { command, may_lack_names, ..control }.check_against(control, side);
}

scenes! {
    from_inside;

    main_thread_has_exited(side) {
        Scene { command: "app/subject app/plugin.so end-main", ..PLAIN }.check(side);
    }

    started_by_the_loader(side) {
        let name = if cfg!(target_arch = "x86_64") { "x86-64.so.2" } else { "aarch64.so.1" };
        let loader = process::succeed(fixture::tool("gcc").arg(format!("-print-file-name=ld-linux-{name}")));
        Scene { launcher: &format!("$RUN {}", loader.trim()), ..PLAIN }.check(side);
    }

    #[ignore = "needs patchelf: tests/run"]
    rewritten_by_patchelf(side) {
        // A path that does not fit takes a new segment.
        let setup = "patchelf --set-rpath /$(printf %05000d 0) app/subject app/plugin.so";
        Scene { setup, ..PLAIN }.check(side);
    }

    #[ignore = "needs bolt-19: tests/run"]
    rewritten_by_bolt(side) {
        let control = Scene { flags: "-Wl,--emit-relocs", ..PLAIN };
        let setup = "llvm-bolt-19 app/plugin.so -o new.so --update-debug-sections; mv new.so app/plugin.so";
        Scene { setup, ..control }.check_against(control, side);
    }

    first_page_also_mapped_right_below(side) {
        let control = Scene { flags: APART, ..PLAIN };
        Scene { command: "app/subject app/plugin.so map-below", ..control }.check_against(control, side);
    }

    whole_files_also_mapped_elsewhere(side) {
        let command = "app/subject app/plugin.so map-whole=app/plugin.so map-whole=app/subject";
        Scene { command, ..PLAIN }.check(side);
    }

    another_file_between_segments(side) {
        let control = Scene { flags: "-Wl,-z,separate-code,-z,max-page-size=0x200000", ..PLAIN };
        let command = "app/subject app/plugin.so map-between=decoy.so";
        Scene { command, ..control }.check_against(control, side);
    }

    code_moved_to_anonymous_memory(side) {
        Scene { command: "app/subject app/plugin.so move-code=anonymous", ..PLAIN }.check(side);
    }

    code_moved_to_a_memfd(side) {
        Scene { command: "app/subject app/plugin.so move-code=memfd", ..PLAIN }.check(side);
    }

    code_moved_together_with_the_headers(side) {
        let control = Scene { flags: "-Wl,-z,noseparate-code", ..PLAIN };
        let command = "app/subject app/plugin.so move-code=anonymous";
        Scene { command, ..control }.check_against(control, side);
    }

    replaced_while_loaded(side) {
        check_replaced("", "", side);
    }

    replaced_without_a_build_id(side) {
        check_replaced("-Wl,--build-id=none", "", side);
    }

    replaced_without_a_build_id_or_privileges(side) {
        check_replaced("-Wl,--build-id=none", "drop-privileges", side);
    }
}

/// A launcher that runs `mounts` in new `namespaces`, and then the rest through `wrapper`.
fn unshare(namespaces: &str, mounts: &str, wrapper: &str) -> String {
    format!("unshare -Ur {namespaces} sh -ec '{mounts}; exec {wrapper} \"$@\"' sh")
}

const NEW_PIDS: &str = "-m --pid --kill-child";
const JAILED: Scene<'static> = Scene { setup: FURNISH, command: "/subject /plugin.so", ..PLAIN };
/// The files are in `real`, and others have their paths wherever that is not mounted on `app`.
const HIDE: &str = "mv app real; mkdir app; cp decoy.so app/plugin.so; cp decoy.so app/subject";
const REVEAL: &str = "rm -r app; mv real app";

scenes! {
    real_kernel_from_inside;

    #[ignore = "needs user namespaces: tests/run"]
    without_proc(side) {
        Scene { launcher: &unshare("-m", "mount -t tmpfs none /proc", ""), ..PLAIN }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_chroot(side) {
        Scene { launcher: "unshare -Ur --root=app", ..JAILED }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_chroot_that_has_the_debug_file(side) {
        let split = format!(
            "{FURNISH}; id=$(readelf -n app/plugin.so | sed -n 's|.*Build ID: \\(..\\)|\\1/|p'); \
             install -D app/plugin.so app/usr/lib/debug/.build-id/$id.debug; strip -g app/plugin.so"
        );
        // A core does not say where the root was.
        let launcher = "unshare -Ur --root=app";
        Scene { setup: &split, launcher, may_lack_names: &["core"], ..JAILED }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    loaded_before_the_chroot(side) {
        Scene {
            setup: "mkdir -p jail/proc jail/app jail$PWD/app; \
                    cp decoy.so jail/app/plugin.so; cp decoy.so jail$PWD/app/plugin.so",
            launcher: &unshare("-m", "mount --rbind /proc jail/proc", ""),
            command: "app/subject app/plugin.so chroot=jail",
            may_lack_names: &INSIDE,
            ..PLAIN
        }
        .check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_mount_namespace(side) {
        let launcher = &unshare("-m", "mount --bind real app", "");
        Scene { setup: HIDE, launcher, before_core: REVEAL, ..PLAIN }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_pid_namespace(side) {
        Scene { launcher: &unshare(NEW_PIDS, "mount -t proc none /proc", ""), ..PLAIN }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_pid_namespace_with_the_outer_proc(side) {
        Scene { launcher: &unshare(NEW_PIDS, "true", ""), ..PLAIN }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_chroot_in_a_mount_namespace(side) {
        let launcher = &unshare("-m", "mount --bind real app", "unshare --root=app");
        let setup = &format!("{FURNISH}; {HIDE}");
        Scene { setup, launcher, before_core: REVEAL, ..JAILED }.check(side);
    }

    #[ignore = "needs user namespaces: tests/run"]
    in_a_chroot_in_both_namespaces_without_its_main_thread(side) {
        let mounts = "mount --bind real app; mount -t proc none app/proc";
        Scene {
            setup: &format!("{FURNISH}; {HIDE}"),
            launcher: &unshare(NEW_PIDS, mounts, "unshare --root=app"),
            command: "/subject /plugin.so end-main",
            before_core: REVEAL,
            ..PLAIN
        }
        .check(side);
    }
}

#[test]
#[ignore = "needs RLIMIT_AS: tests/run"]
fn real_kernel_a_crash_report_has_names_and_paths_with_no_address_space_left() {
    for steps in ["crash", "crash exhaust"] {
        let (_directory, mut subject) = PLAIN.stage(steps);
        let report = crate::feed(&mut subject, b"").err;
        assert!(report.contains("*** end of report ***"), "{steps}: {report}");
        if let Some(fault) = PLAIN.fault("report", &report) {
            panic!("{steps}: {fault}");
        }
    }
}

#[test]
#[ignore = "needs GNU time: tests/run"]
fn the_memory_of_symbolize_does_not_grow_with_the_paths_of_one_file() {
    const FRAMES: usize = 400;
    let directory = Scratch::directory();
    let function =
        |n| format!(".type filler{n}, %function\nfiller{n}: .skip 8\n.size filler{n}, 8\n");
    std::fs::write(directory.0.join("many.s"), String::from_iter((0..3000).map(function))).unwrap();
    let symbol =
        directory.run("$CXX -shared -nostdlib many.s -o many.so; $NM many.so | grep filler777");
    let path = |n: usize| directory.0.join(format!("{n}.so"));
    for n in 0..FRAMES {
        let link = [std::fs::hard_link, std::os::unix::fs::symlink][n % 2];
        link(directory.0.join("many.so"), path(n)).unwrap();
    }
    let [one, all] = [1, FRAMES].map(|paths| {
        let frame = |n| format!("#0 0x1000 ({}+0x{})\n", path(n % paths).display(), &symbol[..16]);
        let (unwind, mut time) = (crate::command(), Command::new("time"));
        time.args(["-f", "%M"]).arg(unwind.get_program()).args(unwind.get_args()).arg("symbolize");
        let run = crate::feed(&mut time, String::from_iter((0..FRAMES).map(frame)).as_bytes());
        assert_eq!(run.out.matches("filler777").count(), FRAMES, "{}", run.err);
        run.err.trim().parse::<u64>().expect(&run.err)
    });
    // A copy of the symbols for each path would take 28 MB.
    assert!(all < one + 6000, "{one} KiB for one path, and {all} KiB for {FRAMES}");
}
