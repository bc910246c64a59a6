//! Files from debuginfod: from elfutils' server, and from servers of our own that misbehave.

mod servers;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use object::Object;
use servers::{Daemon, Mock};
use support::fixture::{self, Scratch};
use unwind_cursor::symbolize::{Binary, Debuginfod, SearchPaths, Symbolizer};

use crate::scene::{PLAIN, Scene};
use crate::stripped::{Shipped, places};
use crate::{Run, assert_in_order, build_lines, feed, landmark};

/// Leaves `app` stripped, with a copy and its debug file in `store`.
const SHIP: &str = "mkdir store; $OBJCOPY --only-keep-debug app store/debug
    $OBJCOPY --strip-all app; cp app store/program";

/// Has `command` ask `urls`, by no proxy and with no setting of the user's.
fn client<'a>(command: &'a mut Command, directory: &Path, urls: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os() {
        let lowercase = name.to_string_lossy().to_lowercase();
        if lowercase.ends_with("_proxy") || lowercase.starts_with("debuginfod_") {
            command.env_remove(name);
        }
    }
    // An emulator takes seconds to read the system's certificates.
    command.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR");
    command.env("DEBUGINFOD_CACHE_PATH", directory.join("cache"));
    command.env("DEBUGINFOD_URLS", urls).current_dir(directory)
}

fn unwind(directory: &Scratch, urls: &str, arguments: &str, settings: &[(&str, &str)]) -> Run {
    let mut command = crate::command();
    client(&mut command, &directory.0, urls).envs(settings.iter().copied());
    feed(command.args(arguments.split_whitespace()), b"")
}

fn build_id(file: &Path) -> String {
    let bytes = std::fs::read(file).unwrap();
    hex::encode(object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap())
}

/// A stripped build of `lines.cpp`.
struct App {
    directory: Scratch,
    address: String,
    id: String,
}

impl App {
    fn new(before_stripping: &str) -> Self {
        let (directory, address) = build_lines("");
        directory.run(&format!("{before_stripping}\n{SHIP}"));
        Self { id: build_id(&directory.0.join("app")), directory, address }
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.directory.0.join(file)).unwrap()
    }

    fn question(&self) -> String {
        format!("symbolize -fiCps -e app {}", self.address)
    }

    fn ask(&self, urls: &str, settings: &[(&str, &str)]) -> Run {
        unwind(&self.directory, urls, &self.question(), settings)
    }

    fn cache_entry(&self) -> PathBuf {
        self.directory.0.join(format!("cache/{}/debuginfo", self.id))
    }

    fn forget(&self) {
        self.directory.run("rm -rf cache");
    }

    /// Checks that a run gave no names and one warning, and left nothing in the cache.
    #[track_caller]
    fn assert_survived(&self, run: Run, why: &str) {
        assert_eq!((run.status, run.err.lines().count()), (Some(0), 1), "{why}: {}", run.err);
        assert!(run.err.contains(why) && run.out.starts_with("??"), "{why}: {}", run.err);
        assert!(!run.err.trim_end().contains(char::is_control), "{:?}", run.err);
        assert_eq!(self.directory.run("find . -path './cache/*/*'"), "", "{why}");
    }
}

/// Whether elfutils' client gets the debug file with this build ID.
fn elfutils_finds(app: &App, urls: &str) -> bool {
    let mut command = Command::new("debuginfod-find");
    client(&mut command, &app.directory.0, urls).args(["debuginfo", &app.id]);
    feed(&mut command, b"").status == Some(0)
}

/// A directory where the subject's optimized library is stripped, with its files in `store`.
fn ship_plugin(steps: &str) -> (Scratch, Command) {
    let setup = "mkdir store; $OBJCOPY --only-keep-debug app/plugin.so store/debug
        $OBJCOPY --strip-all app/plugin.so; cp app/plugin.so store/library
        $OBJCOPY --strip-debug app/subject";
    Scene { flags: "-O2", setup, ..PLAIN }.stage(steps)
}

#[track_caller]
fn assert_plugin_lines(text: &str) {
    let places = ["inner", "middle", "enter"].map(|name| {
        [format!("plugin_{name} at "), format!("plugin.c:{}", fixture::line_of("plugin.c", name))]
    });
    assert_in_order(text, &Vec::from_iter(places.as_flattened().iter().map(String::as_str)));
}

#[test]
#[ignore = "needs debuginfod: tests/run"]
fn a_crash_report_is_resolved_from_a_server_alone() {
    let (directory, mut subject) = ship_plugin("crash");
    let report = feed(&mut subject, b"").err;
    assert!(report.contains("end of report") && !report.contains("plugin_inner"), "{report}");
    std::fs::write(directory.0.join("report"), report).unwrap();
    directory.run("rm app/plugin.so");
    let server = Daemon::debuginfod(&directory);
    assert_plugin_lines(&unwind(&directory, &server.url, "symbolize report", &[]).clean());
}

#[test]
#[ignore = "needs debuginfod and golang-go: tests/run"]
fn a_profile_is_resolved_from_a_server_alone() {
    let shipped = Shipped::new("");
    let (directory, mut profile) = (&shipped.directory, Vec::new());
    shipped.profile().write_pprof(&mut profile).unwrap();
    std::fs::write(directory.0.join("field.pb.gz"), profile).unwrap();
    directory.run("rm -r lib.so whole; mv symbols store");
    let server = Daemon::debuginfod(directory);
    let run = unwind(directory, &server.url, "symbolize field.pb.gz", &[]);
    std::fs::write(directory.0.join("home.pb.gz"), &run.bytes).unwrap();
    run.clean();
    let raw = directory.run("HOME=$PWD go tool pprof -raw -symbolize=none home.pb.gz");
    assert_in_order(&raw, &places().each_ref().map(String::as_str));
}

// qemu has no ptrace, and its own cores have no build IDs.
#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs ptrace, gdb and debuginfod: tests/run"]
fn a_core_is_resolved_from_a_server_alone() {
    let (directory, mut subject) = ship_plugin("quiet");
    let target = crate::target::Target::start(&mut subject);
    directory.run(&format!("gdb -batch -nx -readnever -p {} -ex 'gcore core'", target.id()));
    drop(target);
    directory.run("rm app/plugin.so");
    let server = Daemon::debuginfod(&directory);
    let stacks = unwind(&directory, &server.url, "core core", &[]).clean();
    assert_plugin_lines(&stacks);
    // The library's unwind tables are in neither the core nor the debug file.
    assert!(stacks.contains("subject::run") && !stacks.contains("guessed"), "{stacks}");
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs ptrace: tests/run"]
fn nothing_is_fetched_while_a_process_is_stopped() {
    // The walk itself wants the debug file, for its `.debug_frame`.
    let program = crate::target::waiters("-fno-exceptions -fno-asynchronous-unwind-tables");
    let directory = Scratch::directory();
    directory.run(&format!("cp '{}' app; {SHIP}", program.display()));
    support::plugin::write_bare_libc(&directory.0.join("libc"));
    let mut app = Command::new(directory.0.join("app"));
    app.args(["wait", "1"]).env("LD_LIBRARY_PATH", directory.0.join("libc"));
    let target = crate::target::Target::start(&mut app);

    let (id, process) = (build_id(&program), target.id());
    let debug = std::fs::read(directory.0.join("store/debug")).unwrap();
    let server = Mock::new(move |request, stream| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
        match (status.contains("TracerPid:\t0\n"), request.contains(&id)) {
            (false, _) => servers::send(stream, "423 Locked", b""),
            (true, false) => servers::send(stream, "404 Not Found", b""),
            (true, true) => servers::send(stream, "200 OK", &debug),
        }
    });
    let stack = |flags| unwind(&directory, &server.url, &format!("stack {process} {flags}"), &[]);
    for (flags, wanted) in [("--no-lines", "descend(long, long, long)+0x"), ("", "waiters.cpp:")] {
        directory.run("rm -rf cache");
        assert_in_order(&stack(flags).clean(), &[wanted]);
    }
    let from_cache = stack("").clean();
    assert!(from_cache.contains("start_waiter") && !from_cache.contains("guessed"), "{from_cache}");
}

#[test]
#[ignore = "needs debuginfod and dwz: tests/run"]
fn the_file_that_dwz_shares_is_fetched_too() {
    let app = App::new("cp app twin; dwz -m common -M /nowhere/common app twin");
    app.directory.run("mv common store");
    let server = Daemon::debuginfod(&app.directory);
    assert_eq!(app.ask(&server.url, &[]).clean(), landmark());
}

#[test]
#[ignore = "needs debuginfod: tests/run"]
fn files_and_misses_are_shared_with_elfutils() {
    let app = App::new("");
    let (full, empty) = (Mock::sending(app.read("store/debug")), Mock::saying("404 Not Found"));
    assert_eq!(app.ask(&full.url, &[]).clean(), landmark());
    assert!(elfutils_finds(&app, &empty.url));
    app.forget();
    assert!(elfutils_finds(&app, &full.url));
    assert_eq!(app.ask(&empty.url, &[]).clean(), landmark());
    assert_eq!((full.requests().len(), empty.requests().len()), (2, 0));

    app.forget();
    assert_ne!(app.ask(&empty.url, &[]).clean(), landmark());
    assert!(!elfutils_finds(&app, &full.url));
    app.forget();
    assert!(!elfutils_finds(&app, &empty.url));
    assert_ne!(app.ask(&full.url, &[]).clean(), landmark());
    assert_eq!((full.requests().len(), empty.requests().len()), (0, 2));
    app.directory.run("echo 0 > cache/cache_miss_s");
    assert_eq!(app.ask(&full.url, &[]).clean(), landmark());
}

#[test]
fn the_cache_is_found_repaired_and_cleaned() {
    let app = App::new("");
    let server = Mock::sending(app.read("store/debug"));
    let home = app.directory.0.to_str().unwrap();
    for (script, caches, place) in [
        ("", "", ".cache/debuginfod_client"),
        ("", "xdg", "xdg/debuginfod_client"),
        ("mkdir .debuginfod_client_cache", "xdg", ".debuginfod_client_cache"),
    ] {
        app.directory.run(script);
        let settings = [("DEBUGINFOD_CACHE_PATH", ""), ("HOME", home), ("XDG_CACHE_HOME", caches)];
        app.ask(&server.url, &settings).clean();
        app.directory.run(&format!("cmp store/debug {place}/{}/debuginfo", app.id));
    }

    app.directory.run(&format!(
        "mkdir cache; cd cache; mkdir {0} 01 02 mine; echo rubbish > {0}/debuginfo
        touch 02/debuginfo; touch -d '8 days ago' 01/debuginfo 02/mine mine/debuginfo
        echo 86400 > cache_clean_interval_s; touch -d '2 days ago' cache_clean_interval_s",
        app.id
    ));
    assert_eq!(app.ask(&server.url, &[]).clean(), landmark());
    app.directory.run("cd cache; ls 02/debuginfo 02/mine mine/debuginfo; test ! -e 01");

    app.forget();
    let run = app.ask(&server.url, &[("DEBUGINFOD_CACHE_PATH", "app/cache")]);
    app.assert_survived(run, "cannot write to the cache, app/cache: Not a directory");
}

#[test]
fn a_wrong_answer_is_never_kept_and_the_next_server_is_asked() {
    let app = App::new("$CXX -O1 -g -DOTHER_BUILD lines.cpp -o other");
    let debug = app.read("store/debug");
    let (honest, half) = (Mock::sending(debug.clone()), debug[..debug.len() / 2].to_vec());
    let raw = |bytes: &'static [u8]| Mock::new(|_, stream| stream.write_all(bytes));
    for (server, why, tries) in [
        (Mock::sending(app.read("other")), "from another build: its build ID is", 1),
        (Mock::sending(app.read("app")), "it has no debug information", 1),
        (Mock::sending(half), "truncated or damaged", 1),
        (Mock::sending(b"<html>Sign in</html>".into()), "not an ELF file", 1),
        (Mock::sending(Vec::new()), "it is empty", 1),
        (Mock::saying("403 Go away"), "HTTP status 403 (Forbidden)", 1),
        (Mock::saying("503 Later"), "HTTP status 503", 3),
        (Mock::saying("302 Again\r\nLocation: /"), "too many redirects", 11),
        (Mock::saying("302 Odd\r\nLocation: //[\u{9b}2J"), "2J", 1),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n\x7fELF"), "disconnected", 3),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"), "larger than", 1),
        (raw(b"\x1b[2J\r\n\r\n"), "protocol", 1),
    ] {
        app.assert_survived(app.ask(&server.url, &[]), why);
        assert_eq!(server.requests().len(), tries, "{why}");
        assert_eq!(app.ask(&format!("{} {}", server.url, honest.url), &[]).out, landmark());
        app.forget();
    }
}

#[test]
fn a_slow_or_endless_answer_is_given_up() {
    let app = App::new("");
    let (debug, zeros) = (app.read("store/debug"), vec![0; 1 << 16]);
    let flood = |start: &[u8]| Mock::endless(start.into(), zeros.clone(), Duration::ZERO);
    let drip = || Mock::endless(Vec::new(), vec![0], Duration::from_millis(20));
    let stall = Mock::endless(debug.clone(), Vec::new(), Duration::from_secs(3600));
    let cases = [
        (Mock::silent(), ("DEBUGINFOD_TIMEOUT", "1"), "timed out"),
        (stall, ("DEBUGINFOD_TIMEOUT", "1"), "timed out"),
        (drip(), ("DEBUGINFOD_TIMEOUT", "1"), "timed out"),
        (drip(), ("DEBUGINFOD_MAXTIME", "1"), "DEBUGINFOD_MAXTIME"),
        (flood(&debug), ("DEBUGINFOD_MAXSIZE", "100000"), "larger than 100000 bytes"),
        (flood(&debug), ("DEBUGINFOD_MAXSIZE", "0"), "past the end of its ELF file"),
        (flood(b""), ("DEBUGINFOD_MAXSIZE", "0"), "not an ELF file"),
    ];
    for (server, setting, why) in cases {
        app.assert_survived(app.ask(&server.url, &[setting]), why);
    }
}

#[test]
fn a_server_that_is_down_is_left_alone_and_its_files_are_not_taken_for_missing() {
    let app = App::new("");
    // Nothing can listen on port 0.
    let run = app.ask("http://me:secret@127.0.0.1:0/", &[]);
    app.assert_survived(run, "debuginfod: http://127.0.0.1:0: Connection refused");

    let (rude, empty) = (Mock::new(|_, _| Ok(())), Mock::saying("404 Not Found"));
    app.directory.run(
        "for n in 1 2 3; do echo \"#$n 0x0000000000001000 [/absent+0x10] (BuildId: 0${n}ab)\"; done > log",
    );
    let urls = format!("{} {}", rude.url, empty.url);
    let run = unwind(&app.directory, &urls, "symbolize log", &[("DEBUGINFOD_RETRY_LIMIT", "1")]);
    assert_eq!(run.err.matches("debuginfod: ").count(), 1, "{}", run.err);
    assert_eq!((rude.requests().len(), empty.requests().len()), (2, 6));
    assert_eq!(app.directory.run("find . -path './cache/*/*'"), "");
}

#[test]
fn the_settings_are_followed_or_named_as_wrong() {
    let app = App::new("printf 'X-Token: abc\\n \\n' > headers; echo abc > bad");
    let server = Mock::sending(app.read("store/debug"));
    for (name, value, why) in [
        ("DEBUGINFOD_URLS", "ftp://127.0.0.1", "DEBUGINFOD_URLS: ftp://127.0.0.1: not an http"),
        ("DEBUGINFOD_TIMEOUT", "1m", "DEBUGINFOD_TIMEOUT: `1m` is not a whole number"),
        ("DEBUGINFOD_HEADERS_FILE", "bad", "bad: line 1 is not a header"),
    ] {
        app.assert_survived(app.ask(&server.url, &[(name, value)]), why);
    }
    let moved = Mock::saying(format!("302 Found\r\nLocation: {}/elsewhere", server.url));
    let urls = format!("ima:ignore {}/prefix/", moved.url.strip_prefix("http://").unwrap());
    // A proxy for the other scheme is not for this request.
    let settings = [("DEBUGINFOD_HEADERS_FILE", "headers"), ("https_proxy", "http://127.0.0.1:0")];
    assert_eq!(app.ask(&urls, &settings).clean(), landmark());
    let line = format!("GET /prefix/buildid/{}/debuginfo HTTP", app.id);
    assert_in_order(&moved.requests()[0], &[&line, "x-token: abc"]);

    app.forget();
    app.directory.run(&format!("install -D store/debug www/buildid/{}/debuginfo", app.id));
    let url = format!("file://{}/www", app.directory.0.display());
    assert_eq!(app.ask(&url, &[]).clean(), landmark());
}

#[test]
fn a_server_is_asked_only_if_it_is_named_and_needed() {
    let app = App::new("$OBJCOPY --strip-debug app names");
    let server = Mock::sending(app.read("store/debug"));
    assert_ne!(app.ask(" ", &[]).clean(), landmark());
    let ask = |option: &str| {
        unwind(&app.directory, &server.url, &format!("{} {option}", app.question()), &[]).clean()
    };
    assert_eq!(ask("--debug-dir store"), landmark());
    assert!(server.requests().is_empty() && !app.directory.0.join("cache").exists());
    // A file with only symbols does not end the search.
    app.directory.run("mkdir poor; mv names poor/app.debug");
    assert_eq!(ask("--debug-dir poor"), landmark());
}

#[test]
fn the_library_fetches_only_when_it_is_given_a_client() {
    let app = App::new("");
    let server = Mock::sending(app.read("store/debug"));
    if !support::process::is_child() {
        let mut environment = vec![("DEBUGINFOD_URLS", &*server.url)];
        let proxies = "all_proxy ALL_PROXY http_proxy HTTP_PROXY https_proxy HTTPS_PROXY";
        environment.extend(proxies.split(' ').map(|name| (name, "")));
        let cache = app.directory.0.join("cache");
        environment.push(("DEBUGINFOD_CACHE_PATH", cache.to_str().unwrap()));
        support::process::rerun(&std::env::current_exe().unwrap(), &environment);
        return assert!(server.requests().is_empty());
    }
    let lines = |search: SearchPaths| {
        let binary = Binary::open(app.directory.0.join("app")).unwrap();
        let address = u64::from_str_radix(&app.address, 16).unwrap();
        Symbolizer::with_search_paths(search).resolve_in(&binary, address).unwrap().len()
    };
    assert_eq!(lines(SearchPaths::new()), 0);
    let client = Debuginfod::new([&server.url], app.directory.0.join("cache")).unwrap();
    assert_eq!(lines(SearchPaths::new().debuginfod(client)), 2);
    assert!(app.cache_entry().exists());
}

#[test]
#[ignore = "needs openssl: tests/run"]
fn https_works_only_with_a_certificate_that_is_trusted() {
    let app = App::new("");
    app.directory.run(&format!(
        "install -D store/debug buildid/{}/debuginfo
        for name in ours other; do
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
                -keyout $name.key -out $name.pem
        done",
        app.id
    ));
    let server = Daemon::https(&app.directory);

    let trusting = |file| app.ask(&server.url, &[("SSL_CERT_FILE", file)]);
    app.assert_survived(trusting("other.pem"), "certificate");
    assert_eq!(trusting("ours.pem").clean(), landmark());
}

#[test]
fn progress_is_shown_on_a_terminal_and_then_erased() {
    let app = App::new("");
    let server = Mock::sending(app.read("store/debug"));
    let unwind = crate::command();
    let words = [unwind.get_program()].into_iter().chain(unwind.get_args());
    let line = Vec::from_iter(words).join(OsStr::new("' '"));
    let mut script = Command::new("script");
    script.args(["-qec", &format!("'{}' {}", line.display(), app.question()), "/dev/null"]);
    client(&mut script, &app.directory.0, &server.url).envs([("TERM", "xterm"), ("SHELL", "sh")]);
    let parts = ["debuginfod: app: waiting\r", "app: 0.0 of 0.0 MiB", "\r\x1b[Kvoid shop::audit"];
    assert_in_order(&feed(&mut script, b"").out, &parts);

    app.forget();
    let log = app.ask(&server.url, &[("DEBUGINFOD_PROGRESS", "1")]).err;
    assert!(log.contains(" MiB\n") && !log.contains('\x1b'), "{log:?}");
}
