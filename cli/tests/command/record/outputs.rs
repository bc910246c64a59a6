//! The files, and what the user is told.

use support::fixture::Scratch;

use super::{record, record_command};
use crate::feed;

#[test]
fn a_bad_path_is_refused_before_the_run() {
    let directory = Scratch::directory();
    directory.run("mkdir folder.svg; ln -s loop.svg loop.svg; ln -s nowhere/x dangling.svg");
    for (path, cause) in [
        ("nowhere/out.svg", "No such file"),
        ("dangling.svg", "No such file"),
        ("folder.svg", "is a directory"),
        ("loop.svg", "symbolic links"),
        ("out.png", "--format"),
    ] {
        let run = feed(&mut record_command(&directory, &format!("-o {path} touch ran")), b"");
        run.assert_failure(&[path, cause]);
    }
    assert_eq!(directory.run("ls -A"), "dangling.svg\nfolder.svg\nloop.svg\n");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_file_is_replaced_through_its_link_and_one_that_fails_is_kept_elsewhere() {
    let directory = Scratch::directory();
    directory.run("mkdir gone spare; echo old > kept; chmod 640 kept; ln -s kept link.svg");
    let mut record = record_command(&directory, "-o gone/out.svg -o link.svg rmdir gone");
    let run = feed(record.env("TMPDIR", directory.0.join("spare")), b"");
    assert!(run.status == Some(1) && run.err.contains("gone/out.svg: cannot write"), "{}", run.err);
    let found = directory.run("stat -c %a kept; readlink link.svg; tail -qc 6 kept spare/*out.svg");
    assert_eq!(found.split_whitespace().collect::<String>(), "640kept</svg></svg>");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_the_options_shape_the_stacks() {
    let (directory, options) =
        (Scratch::directory(), "-o out.svg --title A<&B --by-thread --no-inlined --trim-runtime");
    let (_, folded) = record(&directory, &format!("{options} SHARES family 300"));
    assert!(folded.percent(&["worker (", ");named_third;third;spin"]) > 20.0, "{folded:?}");
    assert!(folded.percent(&[");main;half;spin"]) > 35.0, "{folded:?}");
    assert_eq!(folded.count(&["inlined_loop"]), 0);
    let svg = std::fs::read_to_string(directory.0.join("out.svg")).unwrap();
    assert!(svg.contains(">A&lt;&amp;B<") && svg.contains("named_third ("), "{svg}");
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs ptrace and golang-go: tests/run"]
fn real_kernel_go_tool_pprof_reads_the_names_lines_and_labels() {
    let directory = Scratch::directory();
    record(&directory, "-o out.pb.gz SHARES family 300");
    let text = directory
        .run("go tool pprof -symbolize=none -top -cum -lines -tagfocus thread=worker out.pb.gz");
    let line = support::fixture::line_of("shares.c", "the third");
    assert!(text.contains("Type: cpu") && text.contains(&format!("shares.c:{line}")), "{text}");
    assert!(text.contains("File: shares-") && !text.contains("half"), "{text}");
}

#[test]
#[ignore = "needs ptrace and python3: tests/run"]
#[cfg(target_arch = "x86_64")]
fn real_kernel_a_terminal_shows_progress_and_the_hottest_functions() {
    let directory = Scratch::directory();
    let record = record_command(&directory, "SHARES fifth 3000");
    let mut terminal = std::process::Command::new("python3");
    terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).arg(record.get_program());
    let run =
        feed(terminal.args(record.get_args()).env("TERM", "xterm").current_dir(&directory.0), b"");
    crate::assert_in_order(&run.out, &[" s, ", " samples", "wrote profile.svg", "%  spin\r\n"]);
}
