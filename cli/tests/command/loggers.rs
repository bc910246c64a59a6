//! `unwind symbolize` on logs as loggers leave them.

use serde_json::{Value, json};
use support::fixture::Scratch;

use crate::logs::{HEAD, frame_at_landmark};
use crate::{build_lines, place, unwind};

/// A report whose frames are inlined, in a file whose name JSON must escape, and the same resolved.
/// Only its last lines tell that the file is the right one.
fn report() -> (Scratch, String, String) {
    let (directory, frame) = frame_at_landmark("-Wl,--build-id=0x1234abcd");
    let report = format!(
        "{HEAD}Thread 7 \"caf\u{e9} \u{1f980}\"\n{}build-id 1234abcd [{}/app]\n*** end of report ***\n",
        frame(0).repeat(2),
        directory.0.display()
    );
    let resolved = symbolize(&report);
    assert_eq!(resolved.matches(&place("landmark")).count(), 2, "{resolved}");
    assert!(resolved.contains(" at /a\"b/"), "{resolved}");
    assert_eq!(resolved.matches("\n        inlined by ").count(), 2);
    (directory, report, resolved)
}

fn symbolize(log: &str) -> String {
    let built = support::fixture::directory().display().to_string();
    let mut command = crate::command();
    command.args(["symbolize", "--source-map", &format!("{built}=/a\"b")]);
    crate::feed(&mut command, log.as_bytes()).clean()
}

/// A line of Docker's, with the members in its order and a number that no float holds.
fn docker(row: &str) -> String {
    format!("{{\"log\":{}, \"stream\":\"stderr\",\"id\":1.00000000000000000001}}\n", json!(row))
}

#[test]
fn a_report_is_resolved_however_its_rows_are_joined() {
    let (_directory, report, resolved) = report();
    let loggers: [fn(&str) -> String; 10] = [
        |text| text.replace('\n', "\r"),
        |text| format!("Apr  5 host app[17]: {}\n", text.trim_end().replace('\n', "#012")),
        |text| format!("app: {}\r\n", text.replace('\n', "#015#012")),
        docker,
        |text| format!("{}\n", json!({ "MESSAGE": text.as_bytes(), "_PID": "7" })),
        |text| docker(&docker(text)),
        |text| format!("2031-04-05T06:07:08Z stderr F {}", docker(text)),
        |text| format!("level=fatal msg={} pid=7\n", json!(text)),
        |text| format!("{:#}\n", json!([{ "a": text }, { "b": text, "c": "[0x10]" }])),
        |text| format!("[{0},{0}]", json!(text)),
    ];
    let [log, expected] =
        [report, resolved].map(|text| loggers.map(|logger| logger(&text)).join("\n"));
    assert_eq!(symbolize(&log), expected);
}

#[test]
fn a_report_with_a_line_of_json_for_each_row_stays_so() {
    let (_directory, report, resolved) = report();
    let journald = |row: &str| format!("{}\n", json!({ "MESSAGE": row.trim_end(), "_PID": "7" }));
    for (logger, key, ending) in [(docker as fn(&str) -> _, "log", ""), (journald, "MESSAGE", "\n")]
    {
        let out = symbolize(&report.split_inclusive('\n').map(logger).collect::<String>());
        assert_eq!(out.lines().count(), report.lines().count());
        let row = |line| serde_json::from_str::<Value>(line).unwrap()[key].take();
        let rows = out.lines().map(|line| format!("{}{ending}", row(line).as_str().unwrap()));
        assert_eq!(rows.collect::<String>(), resolved);
    }
}

#[test]
fn a_json_string_keeps_the_spelling_of_its_escapes() {
    let (_directory, report, resolved) = report();
    // As PHP, .NET and Python write them. Only the log's own text is respelled here.
    let respell = |text: &str| {
        (docker(text).replace("/app+", "\\/app\\u002B").replace('\u{e9}', "\\u00e9\\udc80"))
            .replace('\u{1f980}', "\\ud83e\\udd80")
    };
    assert_eq!(symbolize(&respell(&report)), respell(&resolved));
}

#[test]
fn a_report_is_resolved_at_the_end_of_a_long_line() {
    let (_directory, report, resolved) = report();
    let padded = |text: &str| format!("{}\t{}", "-".repeat(3 << 19), docker(text));
    assert!(symbolize(&padded(&report)) == padded(&resolved));
}

#[test]
fn spaces_at_the_end_of_a_row_stay_there() {
    let (_directory, report, resolved) = report();
    let out = symbolize(&report.replace('\n', " \t\n"));
    assert_eq!(out.matches(" \t\n").count(), report.lines().count());
    assert_eq!(out.replace(" \t\n", "\n"), resolved);
}

#[test]
fn a_compressed_log_is_refused_with_the_way_to_read_it() {
    let directory = Scratch::directory();
    directory.run("echo 'a line' >log; gzip -k log; xz -k log");
    unwind(&directory.0, "symbolize log.gz", "").assert_failure(&["log.gz", "gzip", "zcat"]);
    unwind(&directory.0, "symbolize log.gz log", "").assert_failure(&["log.gz", "gzip", "zcat"]);
    let run = unwind(&directory.0, "symbolize", std::fs::read(directory.0.join("log.xz")).unwrap());
    run.assert_failure(&["standard input", "compressed with xz", "xzcat"]);
    assert_eq!(run.out, "");
}

#[test]
fn json_has_no_raw_control_characters() {
    let (directory, address) = build_lines("");
    let to = "/\u{9b}2J\u{7f}";
    let map = format!("--source-map {}={to}", directory.0.display());
    let json =
        unwind(&directory.0, &format!("symbolize --json {map} -e app {address}"), "").clean();
    assert!(json.contains(r"/\u009b2J\u007f/"), "{json}");
    let answer: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(answer["calls"][0]["file"], format!("{to}/lines.cpp"));
}
