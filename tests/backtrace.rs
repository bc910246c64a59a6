//! Backtraces of this process: captured, printed, stored and read again.

use std::cell::Cell;
use std::error::Error;
use std::hint::black_box;

use support::fixture::{self, Library, Mapping, Scratch};
use support::{chain, process, signal, walk};
use unwind_cursor::jit::GeneratedCode;
use unwind_cursor::symbolize::*;
use unwind_cursor::{getcontext, native};

/// Captured under the link `plain` of `library`.
fn captured_under(library: &Library) -> Backtrace {
    let mut backtrace = None;
    chain::run(&[chain::link(library, "plain")], |_| backtrace = Some(Backtrace::capture()));
    backtrace.unwrap()
}

fn plain_call() -> String {
    let source = std::fs::read_to_string(fixture::root().join("tests/fixtures/links.c")).unwrap();
    format!(
        "links.c:{}:5",
        2 + source.lines().position(|line| line.starts_with("void plain")).unwrap()
    )
}

#[test]
fn frames_equal_libgccs_and_can_be_skipped_and_limited() {
    let ips =
        |backtrace: &Backtrace| backtrace.frames().iter().map(|frame| frame.ip).collect::<Vec<_>>();
    let (callers, whole, part) =
        (walk::libgcc_callers(), Backtrace::capture(), Backtrace::capture_with(1, 2));
    assert_eq!((&ips(&whole)[1..], whole.is_complete()), (&callers[..], true));
    assert_eq!((&ips(&part)[..], part.is_complete()), (&callers[..2], false));
    assert!(format!("{part:#}").ends_with("... the depth limit was reached\n"));
}

#[test]
fn the_short_style_hides_the_runtime_and_the_full_one_shows_all() {
    let backtrace = captured_under(&Library::build("links.c", "gcc -O2 -g"));
    let (short, full) = (format!("{backtrace}"), format!("{backtrace:#}"));
    assert!(
        short.contains(&format!(": plain\n        at tests/fixtures/{}\n", plain_call())),
        "{short}"
    );
    assert!(short.contains(": support::chain::run") && !short.contains("Backtrace::"), "{short}");
    assert!(!short.contains("__rust_begin_short") && full.contains("__rust_begin_short"), "{full}");
    assert!(backtrace.frames().iter().all(|frame| full.contains(&format!("{:#018x} ", frame.ip))));

    let resolved = backtrace.resolve(&mut Symbolizer::new());
    let quoted = resolved.display(Style::short().source_lines(3)).to_string();
    assert!(quoted.contains(" | void plain(struct chain *chain) {\n        >"), "{quoted}");
    assert!(!quoted.contains('\x1b'));
    assert!(
        resolved.display(Style::short().color(true)).to_string().contains("\x1b[1mplain\x1b[0m")
    );
}

#[test]
fn the_same_library_from_another_path_has_that_path() {
    let built = fixture::build_library("links.c", "gcc -O2 -Wl,-Ttext-segment=0x7c0000000");
    for copy in [(); 2].map(|()| Scratch::edited_copy(&built, |_| {})) {
        let stored = captured_under(&Library::open(&copy.0)).stored();
        assert!(stored.contains(&format!("[{}+0x", copy.0.display())), "{stored}");
    }
}

#[test]
fn a_return_address_is_looked_up_inside_its_call_and_an_exact_one_is_not() {
    let library = Library::build("links.c", "gcc -O0 -g");
    let name =
        |backtrace: Backtrace| backtrace.frames()[0].resolve(&mut Symbolizer::new())[0].function();
    let mut context = getcontext();
    context.set_reg(native::IP, library.address("saves_some")).unwrap();
    assert_eq!(name(Backtrace::from_context(&context, 0, 1)).unwrap(), "plain");
    signal::in_handler(|ucontext| {
        let mut context = unwind_cursor::Context::from_signal(ucontext);
        context.set_reg(native::IP, library.address("saves_some")).unwrap();
        assert_eq!(name(Backtrace::from_context(&context, 0, 1)).unwrap(), "saves_some");
    });
}

#[test]
fn a_stored_backtrace_is_resolved_where_only_the_debug_file_is() {
    let directory = Scratch::directory();
    let name = "odd [name]+0x1] \\x41\n\u{e9}.so";
    let built = fixture::build_library("links.c", "gcc -O2 -g");
    directory.run(&format!(
        "mkdir store; $OBJCOPY --only-keep-debug {0} 'store/{name}.debug'; $OBJCOPY -S {0} '{name}'",
        built.display()
    ));
    let backtrace = captured_under(&Library::open(&directory.0.join(name)));
    std::fs::remove_file(directory.0.join(name)).unwrap();

    let in_log = |line: &str| format!("[12:00:01 #7] {line}\r\n\r\nanother thread's line\n");
    let read: Backtrace =
        backtrace.stored().lines().map(in_log).collect::<String>().parse().unwrap();
    assert_eq!(read, backtrace);
    let shown = |search: SearchPaths| {
        let mut symbolizer = Symbolizer::with_search_paths(search);
        (
            read.resolve(&mut symbolizer).display(Style::short()).to_string(),
            symbolizer.take_warnings(),
        )
    };
    let (without, warnings) = shown(SearchPaths::new());
    assert!(without.contains("?? [") && without.contains(r"\x5cx41\x0a"), "{without}");
    assert!(
        warnings
            .iter()
            .any(|warning| warning.kind() == FileErrorKind::NotFound
                && warning.path().ends_with(name))
    );
    assert!(
        shown(SearchPaths::new().debug_directory(directory.0.join("store")))
            .0
            .contains(&plain_call())
    );
}

#[test]
fn version_1_of_the_stored_form_is_read_and_written() {
    let text = "unwind-cursor backtrace, version 1\n\
                #0 0x00007f0000001234 [/lib/a b.so+0x1234] (interrupted) (BuildId: 01ab)\n\
                #1 0x00007f0000002000 query [7] (guessed)\n\
                #2 0x00007ffc00000a10 clock_gettime [[vdso]+0xa10]\n\
                #3 0x0000000000000010\n\
                backtrace cut short: the return address is zero\n";
    let backtrace: Backtrace = text.parse().unwrap();
    let [first, second, ..] = backtrace.frames() else { panic!() };
    assert_eq!(first.module, Some((Binary::new("/lib/a b.so", Some(&[1, 0xab])), 0x1234)));
    assert_eq!(
        (first.ip_is_exact, second.is_guessed, second.name.as_deref()),
        (true, true, Some("query [7]"))
    );
    assert_eq!(backtrace.stored(), text);

    let error = |text: String| text.parse::<Backtrace>().unwrap_err();
    assert_eq!(
        error(text.replace("version 1", "version 2")),
        ParseBacktraceError::UnknownVersion("2".into())
    );
    assert_eq!(error(text.replace("#1 0x", "#1 ")), ParseBacktraceError::MissingFrame(1));
    assert_eq!(error(String::new()), ParseBacktraceError::NoHeader);
}

#[test]
fn generated_code_keeps_its_name_after_it_is_withdrawn() {
    let (code, mut context) = (Mapping::new(4096), getcontext());
    let registration =
        GeneratedCode::new(code.start..code.end).name(code.start..code.end, "query_17").register();
    context.set_reg(native::IP, code.start + 8).unwrap();
    let backtrace = Backtrace::from_context(&context, 0, 1);
    assert_eq!(Symbolizer::new().resolve(code.start + 8)[0].to_string(), "query_17+0x8");
    drop(registration);
    assert!(backtrace.to_string().starts_with("   0: query_17\n"), "{backtrace}");
}

#[test]
fn generated_code_is_named_by_perfs_map_and_the_name_stays_text() {
    let (code, path) = (Mapping::new(4096), format!("/tmp/perf-{}.map", std::process::id()));
    std::fs::write(&path, format!("{:x} 40 py::run:\x1b[1m.py\n", code.start)).unwrap();
    let context = unwind_cursor::Context::at_instruction(code.start + 8, code.start);
    let (backtrace, resolved) =
        (Backtrace::from_context(&context, 0, 1), Symbolizer::new().resolve(code.start + 8));
    std::fs::remove_file(path).unwrap();
    assert_eq!(resolved[0].to_string(), r"py::run:\x1b[1m.py+0x8");
    assert!(format!("{backtrace:#}").contains(r"py::run:\x1b[1m.py"), "{backtrace:#}");
}

#[test]
fn an_error_records_where_it_was_made_and_keeps_its_source() {
    #[derive(Debug)]
    struct Outer(std::num::ParseIntError);
    impl std::fmt::Display for Outer {
        fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("bad port")
        }
    }
    impl Error for Outer {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&self.0)
        }
    }
    #[inline(never)]
    fn read_port() -> Result<u16, Traced<Outer>> {
        black_box(Ok(black_box("x").parse().map_err(Outer)?))
    }
    let error: Box<dyn Error + Send + Sync> = (|| Ok(read_port()?))().map(|_: u16| ()).unwrap_err();
    assert_eq!(error.to_string(), "bad port");
    assert!(error.source().unwrap().is::<std::num::ParseIntError>());
    let shown = format!("{error:?}");
    assert!(
        shown.starts_with("bad port\ncaused by: invalid digit") && shown.contains("::read_port"),
        "{shown}"
    );
}

#[test]
fn the_panic_hook_prints_the_message_and_the_stack_from_the_panic_on() {
    #[inline(never)]
    fn give_up(patience: &Cell<u32>) {
        assert!(black_box(patience.get()) > 0, "out of patience");
    }
    process::isolated(|| {
        let log = Scratch::unused();
        let file = std::fs::File::create(&log.0).unwrap();
        install_panic_hook(Style::short());
        // SAFETY: This process is the test's own.
        let stderr = unsafe { libc::dup(2) };
        // SAFETY: Likewise.
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&file), 2) };
        std::thread::spawn(|| give_up(&Cell::new(0))).join().unwrap_err();
        // SAFETY: Likewise.
        unsafe { libc::dup2(stderr, 2) };
        let report = std::fs::read_to_string(&log.0).unwrap();
        let first = report.split_once("out of patience\n").unwrap().1.lines().next().unwrap();
        assert!(
            report.starts_with("thread '<unnamed>' panicked at") && first.contains("::give_up"),
            "{report}"
        );
    });
}
