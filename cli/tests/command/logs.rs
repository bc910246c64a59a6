//! `unwind symbolize LOG` and `unwind demangle`.

use support::fixture::{self, Scratch};
use support::process;

use crate::{assert_in_order, build_lines, command, feed, place, unwind};

#[track_caller]
fn assert_shows_the_calls(log: &str) {
    let [print, audit, check] =
        ["call of print_stack", "call of audit", "call of check"].map(place);
    assert_in_order(
        log,
        &[
            " in void shop::audit<int>(int) at ",
            &print,
            "inlined by shop::Order::check() at ",
            &audit,
            " in main at ",
            &check,
        ],
    );
}

fn output_of(directory: &Scratch, program: &str, arguments: &[&str]) -> crate::Run {
    feed(process::command(program).args(arguments).current_dir(&directory.0), b"")
}

#[test]
fn each_form_of_glibcs_lines_gets_its_source() {
    for flags in ["", "-rdynamic", "-no-pie"] {
        let (directory, _) = build_lines(flags);
        directory.run("mkdir 'my dir (2)'; cp app 'my dir (2)'");
        for (program, arguments) in [("./app", &[][..]), ("./my dir (2)/app", &["by descriptor"])] {
            let printed = output_of(&directory, program, arguments).clean();
            let own = printed.lines().filter(|line| line.contains("/app"));
            let log: String =
                own.map(|line| format!("2031-04-05 06:07:08 [error] {line} <\r\n")).collect();
            let run = unwind(&directory.0, "symbolize", &log).clean();
            assert_shows_the_calls(&run);
            let kept =
                run.lines().filter(|line| line.starts_with("2031-04-05 06:07:08 [error] ./"));
            assert_eq!(kept.filter(|line| line.ends_with(" <")).count(), log.lines().count());
            assert_eq!(run.matches('\n').count(), run.matches("\r\n").count());
        }
    }
}

/// The first place that is given for each of the program's frames.
fn places_in(log: &str) -> Vec<usize> {
    let places = log.lines().filter_map(|line| line.split_once("faults.c:"));
    places.map(|(_, place)| place.split(':').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn the_frame_that_a_signal_interrupted_gets_its_own_line_in_glibcs_lines() {
    let line = |marker| fixture::line_of("faults.c", marker);
    for flags in ["", "-rdynamic", "-no-pie"] {
        let directory = Scratch::directory();
        let built = fixture::build("faults.c", &format!("gcc -O2 -g {flags}"), &[]);
        directory.run(&format!("cp {} app", built.display()));
        let places = |log: &str| places_in(&unwind(&directory.0, "symbolize", log).clean());

        let log = output_of(&directory, "./app", &[]).clean();
        let expected = ["in the handler", "at the start", "first call"].map(line);
        assert_eq!(places(&log), expected, "{log}");
        // Handlers often leave out their own frame and the trampoline.
        assert_eq!(places(log.splitn(3, '\n').last().unwrap()), expected[1..], "{log}");

        // Here only the trampoline tells that it is not a return address.
        let log = output_of(&directory, "./app", &["after a call"]).clean();
        let expected = ["in the handler", "after a call", "second call"].map(line);
        // qemu's trampoline is in no file.
        assert!(places(&log) == expected || process::emulator().is_some(), "{log}");
    }
}

#[test]
fn a_program_that_was_started_by_its_bare_name_is_found() {
    for flags in ["", "-no-pie"] {
        let (directory, _) = build_lines(flags);
        let log = output_of(&directory, "./app", &["by descriptor"]).clean();
        let own = log.lines().filter_map(|line| line.strip_prefix("./app"));
        let log: String = own.map(|rest| format!("host: shop-server{rest}\n")).collect();
        directory.run("mkdir bin; mv app bin/shop-server");
        assert_shows_the_calls(&unwind(&directory.0, "symbolize --debug-dir bin", &log).clean());

        let path = format!("{}/bin:{}", directory.0.display(), std::env::var("PATH").unwrap());
        let with_path =
            |log: &str| feed(command().arg("symbolize").env("PATH", &path), log.as_ref());
        assert_shows_the_calls(&with_path(&log).clean());

        let missing = unwind(&directory.0, "symbolize", &log);
        assert_eq!(missing.out, log);
        if flags.is_empty() {
            assert_eq!(missing.err.matches("shop-server: no such program").count(), 1);
        }
    }
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_sanitizers_report_gets_its_source() {
    let (directory, _) = build_lines("-fsanitize=address -no-pie");
    let mut program = process::command("setarch");
    program.args(["-R", "./app", "use", "freed"]).env("ASAN_OPTIONS", "symbolize=0:detect_leaks=0");
    let report = feed(program.current_dir(&directory.0), b"").err;
    let run = unwind(&directory.0, "symbolize", report).clean();
    assert_in_order(&run, &["#0 ", " in main at ", &place("use after free")]);
}

#[test]
fn a_frames_build_id_finds_a_file_that_has_moved_and_refuses_another() {
    let (directory, address) = build_lines("-Wl,--build-id=0x1234abcd");
    let line =
        |id: &str| format!("    #0 0x55d0c3a1b2c3  (/gone/app+0x{address}) (BuildId: {id})\n");
    let found = unwind(&directory.0, "symbolize --debug-dir .", line("1234abcd")).clean();
    assert_in_order(&found, &["(BuildId: 1234abcd) in void shop::audit", &place("landmark")]);

    let refused = unwind(&directory.0, "symbolize --debug-dir .", line("5678abcd").repeat(2));
    assert_eq!((refused.status, refused.out), (Some(0), line("5678abcd").repeat(2)));
    assert_eq!(refused.err.matches("its build ID is 1234abcd, not 5678abcd").count(), 1);
}

pub const HEAD: &str = "*** unwind-cursor report, version 1 ***\n";

/// A directory with `app`, and the line that a report would have for a frame at its landmark, were
/// that `moved` bytes further into its function.
pub fn frame_at_landmark(flags: &str) -> (Scratch, impl Fn(u64) -> String + use<>) {
    let (directory, address) = build_lines(flags);
    let address = u64::from_str_radix(&address, 16).unwrap();
    let symbols = directory.run("$NM -nCS --defined-only app");
    let (name, offset) = (symbols.lines().rev())
        .find_map(|line| {
            let [start, size, _, name] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let [start, size] = [start, size].map(|number| u64::from_str_radix(number, 16).ok());
            Some((name.to_owned(), address.checked_sub(start?).filter(|&at| Some(at) < size)?))
        })
        .unwrap();
    let path = directory.0.join("app").display().to_string();
    (directory, move |moved| {
        format!(
            "#0 {address:#018x} {name}+{:#x} [{path}+{address:#x}] (interrupted)\n",
            offset + moved
        )
    })
}

#[track_caller]
fn assert_outcome(log: &str, is_resolved: bool, warning: Option<&str>) {
    let run = unwind("/".as_ref(), "symbolize", log);
    assert_eq!(run.status, Some(0));
    assert!(
        if is_resolved { run.out.contains(&place("landmark")) } else { run.out == log },
        "{}",
        run.out
    );
    assert_eq!(run.err.lines().count(), warning.iter().len(), "{}", run.err);
    assert!(warning.is_none_or(|warning| run.err.contains(warning)), "{}", run.err);
}

#[test]
fn a_report_that_was_cut_short_is_resolved_only_by_the_build_ids_that_it_has() {
    let (directory, frame) = frame_at_landmark("-Wl,--build-id=0x1234abcd");
    let frames = frame(0).repeat(2);
    let listed = |id: &str| format!("build-id {id} [{}/\\x61pp]\n", directory.0.display());
    assert_outcome(&format!("{HEAD}{frames}"), false, Some("cut short"));
    assert_outcome(&format!("{HEAD}{}{frames}", listed("1234abcd")), true, None);
    assert_outcome(&format!("{HEAD}{}{frames}", listed("5678abcd")), false, Some("not 5678abcd"));
    let next = format!("{HEAD}{}*** end of report ***\n", listed("1234abcd"));
    assert_outcome(&format!("{HEAD}{frames}{next}"), false, Some("cut short"));

    let (directory, frame) = frame_at_landmark("-Wl,--build-id=none");
    let listed = format!("build-id none [{}/app]\n", directory.0.display());
    assert_outcome(&format!("{HEAD}{}", frame(0)), false, Some("cut short"));
    assert_outcome(&format!("{HEAD}{listed}{}", frame(0)), true, None);
    assert_outcome(&frame(0), true, None);
}

#[test]
fn frames_outside_a_report_are_checked_by_their_names() {
    let (_directory, frame) = frame_at_landmark("-Wl,--build-id=0x1234abcd");
    assert_outcome(&frame(0).repeat(2), true, Some("could not be checked"));
    assert_outcome(&frame(4).repeat(2), false, Some("another build"));
    let line = frame(0);
    let (ip, module) = (&line[..22], &line[line.find("[/").unwrap()..]);
    let renamed = format!("{ip}other_{}", &line[ip.len()..]);
    assert_outcome(&format!("{renamed}{ip}{module}"), false, Some("another build"));
    assert_outcome(&format!("{ip}{module}"), true, Some("could not be checked"));
}

#[test]
#[cfg(debug_assertions)]
fn a_stored_backtrace_gets_its_source_in_a_debug_build() {
    let (stored, line) =
        (unwind_cursor::symbolize::Backtrace::capture_with(0, 1).stored(), line!());
    let log: String = stored.lines().map(|line| format!("Apr  5 host app[17]: {line}\n")).collect();
    let run = unwind("/".as_ref(), "symbolize", log).clean();
    assert_in_order(&run, &["Apr  5 host app[17]: #0 ", &format!("logs.rs:{line}:"), "cut short"]);
}

#[test]
fn whatever_is_not_a_frame_passes_through_unchanged() {
    let long = vec![b'('; 3 << 20];
    let text = [
        &b"caf\xe9 \0 f(x+0x10) [0x1f] #1 0x\r\n\n_Z _Rust _ZN3foo a_Z1fv _Z\xff\n"[..],
        &long,
        b"no end",
    ]
    .concat();
    for command in ["symbolize", "demangle"] {
        let run = unwind("/".as_ref(), command, &text);
        assert!(run.bytes == text, "{command}");
        run.clean();
    }
}

#[test]
fn names_are_demangled_wherever_they_stand() {
    let text = "at _ZN4shop5Order5checkEv+0x10, (_Z1fv.cold) <_Z1gi@plt> \x1b[1m_Z1hv\x1b[0m in _Z1fv.\r\n\
                _ZN4core3ptr13drop_in_place17h0123456789abcdefE \"_RNvCs1234_5crate4main\"";
    let expected = "at shop::Order::check()+0x10, (f() [clone .cold]) <g(int)@plt> \x1b[1mh()\x1b[0m in f().\r\n\
                    core::ptr::drop_in_place \"crate::main\"";
    assert_eq!(unwind("/".as_ref(), "demangle", text).clean(), expected);
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(unwind("/".as_ref(), "demangle", utf16).clean(), expected);
    assert_eq!(unwind("/".as_ref(), "demangle _Z1fv _Z1gi", "").clean(), "f()\ng(int)\n");
}
