//! Each way of storing debug information, and each way in which it can be the wrong one.

use object::{Object, ObjectSection};
use support::fixture::Scratch;
use support::process;

use crate::{Run, build_lines, landmark, unwind};

const SPLIT: &str = "$OBJCOPY --only-keep-debug app app.debug; $OBJCOPY --strip-all app";
const LINK: &str = "$OBJCOPY --add-gnu-debuglink=app.debug app";
const OTHER_BUILD: &str = "$CXX -O1 -g -DOTHER_BUILD";
/// Sets `$place` to where a build ID leads from a debug directory.
const PLACE: &str =
    r"place=.build-id/$(readelf -n app | sed -n 's|.*Build ID: \(..\)|\1/|p').debug";

/// Builds with `flags`, runs `script`, and asks about the landmark with `options`.
fn ask(flags: &str, script: &str, options: &str) -> Run {
    let (directory, address) = build_lines(flags);
    directory.run(script);
    unwind(&directory.0, &format!("symbolize -fiCps -e app {options} {address}"), "")
}

#[track_caller]
fn assert_found(flags: &str, script: &str, options: &str) {
    assert_eq!(ask(flags, script, options).clean(), landmark(), "{flags}: {script}");
}

#[track_caller]
fn assert_passed_over(run: Run, file: &str, why: &str) {
    assert!(!run.out.contains("audit"), "{}", run.out);
    assert!(run.err.lines().any(|line| line.contains(file) && line.contains(why)), "{}", run.err);
}

#[test]
fn dwarf_4_and_5_are_read_plain_or_compressed() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        for format in ["none", "zlib", "zlib-gnu", "zstd"] {
            assert_found(version, &format!("$OBJCOPY --compress-debug-sections={format} app"), "");
        }
    }
    assert_found("-no-pie", "$OBJCOPY -R .debug_aranges app", "");
}

#[test]
fn a_debug_link_is_followed_to_each_usual_place() {
    for (moved, options) in [
        ("", ""),
        ("mkdir .debug; mv app.debug .debug", ""),
        ("mkdir store; mv app.debug store", "--debug-dir store"),
        ("mkdir -p store$PWD; mv app.debug store$PWD", "--debug-dir store"),
        ("mkdir real; mv app app.debug real; ln -s real/app app", ""),
        ("mkdir -p usr/lib/debug; mv app.debug usr/lib/debug", "--sysroot ."),
    ] {
        assert_found("-Wl,--build-id=none", &format!("{SPLIT}; {LINK}; {moved}"), options);
    }
}

#[test]
fn a_build_id_leads_to_its_debug_file() {
    for (root, options) in
        [("store", "--debug-dir store"), ("root/usr/lib/debug", "--sysroot root")]
    {
        let script = format!("{SPLIT}; {PLACE}; install -D app.debug {root}/$place; rm app.debug");
        assert_found("", &script, options);
    }
    assert_found("", SPLIT, "--debug-dir .");
}

#[test]
fn a_debug_directory_gives_a_file_of_any_name_by_its_build_id() {
    // All of these come before the right file, and are nothing to complain of.
    let clutter = format!(
        "mkdir -p store/v1/x; cd store; mkfifo a; ln -s . b; ln -s absent c; touch d; seq 99 > e
        head -c 999 ../app.debug > f; cp ../app g; $OBJCOPY --strip-debug ../app.debug h
        {OTHER_BUILD} ../lines.cpp -o i; cd .."
    );
    for put in ["mv app.debug store/v1/x/1.4.dbg", "ln -s ../app.debug store/link"] {
        assert_found("", &format!("{SPLIT}; {clutter}; {put}"), "--debug-dir store");
    }
}

#[test]
fn a_debug_directory_serves_for_a_program_that_is_gone() {
    let (directory, address) = build_lines("-Wl,--build-id=0x0123456789abcdef");
    directory.run(&format!("{SPLIT}; mkdir store; mv app store/a; mv app.debug store/b"));
    let frame =
        format!("#0 0x{address} [/absent+0x{address}] (interrupted) (BuildId: 0123456789abcdef)");
    let resolved = unwind(&directory.0, "symbolize --debug-dir store", frame).clean();
    assert!(resolved.contains(&crate::place("landmark")), "{resolved}");
}

#[test]
fn a_debug_directory_says_when_there_is_no_build_id_to_match() {
    let flags = "-Wl,--build-id=none";
    assert_passed_over(ask(flags, SPLIT, "--debug-dir ."), "app", "no build ID to match");
    ask(flags, SPLIT, "").clean();
}

#[test]
fn the_debug_file_of_another_build_is_passed_over_with_the_reason() {
    let replace = format!("{OTHER_BUILD} lines.cpp -o app.debug");
    let linked = format!("{SPLIT}; {LINK}; {replace}");
    assert_passed_over(ask("-Wl,--build-id=none", &linked, ""), "app.debug", "its CRC is");
    assert_passed_over(ask("", &linked, ""), "app.debug", "its build ID is");
    let filed = format!("{SPLIT}; {PLACE}; {replace}; install -D app.debug store/$place");
    assert_passed_over(ask("", &filed, "--debug-dir store"), ".build-id/", "its build ID is");

    let behind = format!("{SPLIT}; {LINK}; mkdir .debug; mv app.debug .debug; {replace}");
    assert_eq!(ask("", &behind, "").out, landmark());
}

#[test]
#[ignore = "needs dwz: tests/run"]
fn the_file_that_dwz_shares_is_found_and_checked() {
    let share = "cp app twin; dwz -m common.debug -M common.debug app twin";
    assert_found("", &format!("{share}; {SPLIT}; {LINK}"), "");
    assert_found("", &format!("{share}; mkdir store; mv common.debug store"), "--debug-dir store");
    assert_passed_over(
        ask("", &format!("{share}; rm common.debug"), ""),
        "common.debug",
        "missing",
    );
    let replaced = format!("{share}; {OTHER_BUILD} lines.cpp -o common.debug");
    assert_passed_over(ask("", &replaced, ""), "common.debug", "its build ID is");
}

#[test]
fn split_dwarf_is_read_from_its_files() {
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -fdebug-types-section"] {
        assert_found(&format!("-gsplit-dwarf {flags}"), "", "");
    }
    assert_found("-gsplit-dwarf", "mkdir store; mv lines.dwo store", "--debug-dir store");
    let rebuilt = format!("{OTHER_BUILD} -gsplit-dwarf -c lines.cpp");
    assert_passed_over(ask("-gsplit-dwarf", &rebuilt, ""), "lines.dwo", "from another build");
}

#[test]
#[ignore = "needs llvm-19: tests/run"]
fn split_dwarf_is_read_from_a_package() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        assert_found(
            &format!("-gsplit-dwarf {version}"),
            "llvm-dwp-19 lines.dwo -o app.dwp; rm lines.dwo",
            "",
        );
    }
}

const EMBED: &str = "$OBJCOPY --strip-all --add-section .gnu_debugdata=mini.xz app";

#[test]
fn without_dwarf_a_symbol_gives_the_name() {
    let embedded = format!(
        "$OBJCOPY --only-keep-debug app mini; $OBJCOPY --strip-debug mini; xz mini; {EMBED}"
    );
    let unusual = embedded.replace("xz mini;", "xz --check=sha256 --delta --lzma2 mini;");
    for script in ["$OBJCOPY --strip-debug app", &embedded, &unusual] {
        assert_eq!(ask("", script, "").clean(), "shop::Order::check() at ??:?\n");
    }
    assert_eq!(
        ask("-rdynamic", "$OBJCOPY --strip-all app", "").clean(),
        "shop::Order::check() at ??:?\n"
    );
    assert_eq!(ask("", "$OBJCOPY --strip-all app", "").clean(), "?? ??:0\n");
}

#[test]
fn a_section_that_inflates_past_the_limit_is_refused() {
    let zeros = "head -c 40000000 /dev/zero";
    for format in ["zlib", "zstd"] {
        let script = format!(
            "{zeros} > zeros; $OBJCOPY --update-section .debug_info=zeros app; \
             $OBJCOPY --compress-debug-sections={format} app"
        );
        let run = ask("", &script, "");
        run.assert_failure(&["app", ".debug_info inflates past its limit"]);
        assert_eq!(run.out, "shop::Order::check() at ??:?\n");
    }
    let run = ask("", &format!("{zeros} | xz -0 > mini.xz; {EMBED}"), "");
    run.assert_failure(&["app", ".gnu_debugdata inflates past its limit"]);
}

#[test]
fn embedded_symbols_that_cannot_be_inflated_are_named_with_the_cause() {
    for (script, cause) in [
        ("cp mini mini.xz", "not compressed with xz"),
        ("xz mini; truncate -s -60 mini.xz", "cut short"),
        ("xz mini; printf damage | dd of=mini.xz bs=1 seek=200 conv=notrunc", "corrupt"),
    ] {
        let run = ask("", &format!("$OBJCOPY --only-keep-debug app mini; {script}; {EMBED}"), "");
        run.assert_failure(&["app", ".gnu_debugdata", cause]);
    }
}

#[test]
fn damaged_files_give_an_answer_or_an_error_and_never_a_crash() {
    let mut complaints = 0;
    for flags in ["", "-gz"] {
        let (directory, address) = build_lines(flags);
        let bytes = std::fs::read(directory.0.join("app")).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let parts = file.sections().filter(|section| section.address() == 0);
        let mut parts: Vec<(u64, u64)> =
            parts.filter_map(|section| section.file_range()).filter(|part| part.1 > 0).collect();
        parts.extend([(0, 64), (bytes.len() as u64 - 2000, 2000)]);
        for seed in 0..process::scaled(400).max(20) as u64 {
            let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), bytes.clone());
            let &(start, len) = random.choice(&parts).unwrap();
            for _ in 0..random.u32(1..12) {
                damaged[random.u64(start..start + len) as usize] = random.u8(..);
            }
            let copy = Scratch::unused();
            std::fs::write(&copy.0, damaged).unwrap();
            let run = unwind(
                &directory.0,
                &format!("symbolize -fiC -e {} {address}", copy.0.display()),
                "",
            );
            assert!(matches!(run.status, Some(0 | 1)), "seed {seed}: {}", run.err);
            complaints += usize::from(run.status == Some(1));
        }
    }
    assert!(complaints > 4, "the damage misses what is read");
}
