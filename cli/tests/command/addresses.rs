//! `unwind symbolize -e`, against GNU addr2line and llvm-symbolizer.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use object::{Object, ObjectSection};
use serde_json::{Value, json};
use support::fixture::{self, Scratch};
use support::process;

use crate::{build_lines, command, feed, landmark, unwind};

#[test]
fn each_combination_of_flags_prints_what_addr2line_does() {
    let (directory, address) = build_lines("-gdwarf-4");
    for combination in (0..64).filter(|number| process::emulator().is_none() || number % 9 == 0) {
        let flags = ["-a", "-f", "-C", "-i", "-p", "-s"].into_iter().enumerate();
        let flags: Vec<&str> =
            flags.filter(|(bit, _)| combination >> bit & 1 != 0).map(|flag| flag.1).collect();
        let arguments = format!("-e app {} {address} 0xfffffff0", flags.join(" "));
        let mut theirs = fixture::tool("addr2line");
        let theirs =
            process::succeed(theirs.args(arguments.split_whitespace()).current_dir(&directory.0));
        assert_eq!(
            unwind(&directory.0, &format!("symbolize {arguments}"), "").clean(),
            theirs,
            "{flags:?}"
        );
    }
}

#[test]
fn addresses_may_be_typed_in_any_usual_way() {
    let (directory, address) = build_lines("");
    let short = address.trim_start_matches('0');
    let input = format!("\u{feff}{address}\r\n  0x{short} \n0X{}\t{short},", short.to_uppercase());
    assert_eq!(unwind(&directory.0, "symbolize -fiCpse app", input).clean(), landmark().repeat(4));

    let run =
        unwind(&directory.0, "symbolize -fiCpse app", format!("mian\n{short}\nffffffffffffffff"));
    run.assert_failure(&["mian", "not a hexadecimal address"]);
    assert_eq!(run.out, format!("?? ??:0\n{}?? ??:0\n", landmark()));
}

/// Checks that we answer `input` as addr2line does, and returns the answers.
#[track_caller]
fn assert_as_addr2line(directory: &Scratch, arguments: &str, input: &str) -> String {
    let mut theirs = fixture::tool("addr2line");
    theirs.args(arguments.split_whitespace()).current_dir(&directory.0);
    let ours = unwind(&directory.0, &format!("symbolize {arguments}"), input).clean();
    assert_eq!(ours, feed(&mut theirs, input.as_bytes()).clean(), "{arguments}");
    ours
}

/// Every address or offset of the functions of `file` whose lines in nm's listing match `pattern`.
fn every_address(directory: &Scratch, file: &str, pattern: &str) -> String {
    let symbols = directory.run(&format!("$NM -S {file} | grep -E ' [Tt] ({pattern})$'"));
    let extent = |line: &str| {
        let [start, size] = [0, 17].map(|at| u64::from_str_radix(&line[at..][..16], 16).unwrap());
        start..start + size
    };
    symbols.lines().flat_map(extent).map(|address| format!("{address:x}\n")).collect()
}

#[test]
fn what_scripts_pass_to_addr2line_gets_its_answers() {
    let (directory, address) = build_lines("-gdwarf-4");
    let symbols = "main\nmain+4\nmain+0x10\nmain + 010\nmain+0x4/0x40\n_ZN4shop5Order5checkEv+8\n";
    assert_as_addr2line(&directory, "-afse app", &format!("{address}\n\n \r\n{symbols}"));
    for flags in [
        "-Cr",
        "-RC",
        "--demangle",
        "--demangle=auto",
        "--demangle=gnu-v3",
        "--demangle=rust",
        "--demangle=none",
    ] {
        assert_as_addr2line(&directory, &format!("-fse app {flags} {address}"), "");
    }
    let demangled = unwind(&directory.0, "symbolize -afse app shop::Order::check()+8", "").clean();
    assert_eq!(
        demangled,
        assert_as_addr2line(&directory, "-afse app _ZN4shop5Order5checkEv+8", "")
    );

    let bytes = std::fs::read(directory.0.join("app")).unwrap();
    let text = object::File::parse(&*bytes).unwrap().section_by_name(".text").unwrap().address();
    let offset = u64::from_str_radix(&address, 16).unwrap() - text;
    let answers =
        assert_as_addr2line(&directory, &format!("-afse app -j .text {offset:x} 100000"), "");
    assert!(answers.contains(&crate::place("landmark")), "{answers}");
    unwind(&directory.0, "symbolize -e app -j .absent 0", "")
        .assert_failure(&["app", "no section .absent"]);
}

#[test]
fn discriminators_are_addr2lines_wherever_the_unit_is() {
    let directory = Scratch::directory();
    directory.run(
        "build() { $CXX -xc -O1 -g -shared -fPIC $FIXTURES/module.c $@; }
         build -o whole; build -gsplit-dwarf -o split5; build -gsplit-dwarf -gdwarf-4 -o split4",
    );
    let addresses = every_address(&directory, "whole", "total|start");
    let answers = assert_as_addr2line(&directory, "-fipse whole", &addresses);
    assert!(answers.contains("(discriminator ") && answers.contains("inlined by"), "{answers}");
    for file in ["split4", "split5"] {
        assert_eq!(
            unwind(&directory.0, &format!("symbolize -fipse {file}"), &addresses).clean(),
            answers
        );
    }
}

#[test]
fn objects_and_kernel_modules_are_read_before_linking() {
    let directory = Scratch::directory();
    for flags in ["-gdwarf-5", "-gdwarf-4 -gz"] {
        // As the kernel's build does, this joins units and gives the result a build ID.
        directory.run(&format!(
            "$CXX -xc -O1 {flags} -c $FIXTURES/module.c; echo 'int other() {{ return 1; }}' > other.c
             $CXX -xc -O1 {flags} -c other.c; $CXX -r -Wl,--build-id other.o module.o -o module.ko"
        ));
        for file in ["module.o", "module.ko"] {
            for (section, functions) in [("", "other|total|twice"), ("-j .init.text", "start")] {
                let offsets = every_address(&directory, file, functions);
                let answers =
                    assert_as_addr2line(&directory, &format!("-afipse {file} {section}"), &offsets);
                assert!(!answers.contains("?? "), "{answers}");
            }
            assert_as_addr2line(&directory, &format!("-afse {file} twice+1 ffff"), "");
            // addr2line forgets the symbol's section, unless it is told.
            assert_eq!(
                unwind(&directory.0, &format!("symbolize -afse {file} start+4"), "").clean(),
                assert_as_addr2line(&directory, &format!("-afse {file} -j .init.text 4"), "")
            );
        }
    }
}

/// The symbols and the source say what is right. addr2line does not.
fn assert_discarded_functions_are_silent(compiler: &str, linkers: &[&str]) {
    let directory = Scratch::directory();
    let compiler = format!("{:?}", fixture::tool(compiler));
    directory.run("echo 'int undescribed() { return 0; }' | $CXX -xc -c - -o undescribed.o");
    let [kept, main] = ["kept", "main"].map(|name| fixture::line_of("discarded.cpp", name));
    let expected = format!("kept at discarded.cpp:{kept}\n").repeat(2)
        + &format!("main at discarded.cpp:{main}\nundescribed at ??:?\n_start at ??:?\n");
    for flags in
        ["-gdwarf-4", "-gdwarf-5", "-gdwarf-4 -ffunction-sections", "-gdwarf-5 -ffunction-sections"]
    {
        directory.run(&format!("{compiler} -O1 -fPIE {flags} -c $FIXTURES/discarded.cpp"));
        for linker in linkers {
            let symbols = directory.run(&format!(
                "{compiler} -pie -fuse-ld={linker} -Wl,--gc-sections *.o -o app; $NM app"
            ));
            assert!(!symbols.contains("dropped"));
            let run = unwind(
                &directory.0,
                "symbolize -fipse app kept kept+0x3000 main undescribed _start",
                "",
            );
            assert_eq!(run.clean(), expected, "{flags} {linker}");
        }
    }
}

#[test]
fn discarded_functions_do_not_answer_for_live_code() {
    assert_discarded_functions_are_silent("g++", &["bfd", "gold"]);
}

#[test]
#[ignore = "needs clang-19, lld and mold: tests/run"]
fn nor_do_those_of_clang_whichever_the_linker() {
    assert_discarded_functions_are_silent("clang++-19", &["bfd", "gold", "lld", "mold"]);
}

#[test]
fn json_has_every_call_with_its_column() {
    let (directory, address) = build_lines("");
    let arguments =
        format!("symbolize --json -e app --source-map {}=/s\"rc {address}", directory.0.display());
    let answer: Value =
        serde_json::from_str(&unwind(&directory.0, &arguments, "").clean()).unwrap();
    let outer = json!({
        "function": "shop::Order::check()",
        "symbol": "_ZN4shop5Order5checkEv",
        "file": "/s\"rc/lines.cpp",
        "line": fixture::line_of("lines.cpp", "call of audit"),
        "column": 10,
        "inlined": false,
    });
    assert_eq!((&answer["version"], &answer["calls"][0]["inlined"]), (&json!(1), &json!(true)));
    assert_eq!(answer["calls"][1], outer);
}

#[test]
fn a_program_gets_each_answer_before_it_asks_again_and_may_hang_up() {
    let (directory, address) = build_lines("");
    let mut child = command();
    child.args(["symbolize", "-se", "app"]).current_dir(&directory.0);
    let mut child =
        child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut questions, answers) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut answers = BufReader::new(answers).lines();
    for (question, answer) in [(",", "??:0".into()), (&address, crate::place("landmark"))] {
        writeln!(questions, "{question}").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), answer);
    }
    drop(answers);
    while writeln!(questions, "{address}").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn a_file_that_cannot_be_used_gets_one_line_with_the_cause() {
    let (directory, _) = build_lines("");
    directory
        .run("head -c 3000 app > cut; head -c 5 app > stub; : > empty; mkfifo pipe; mkdir folder");
    let causes = [
        ("missing", "no such file"),
        ("cut", "truncated"),
        ("stub", "truncated"),
        ("empty", "empty"),
        ("lines.cpp", "not an ELF file"),
        ("pipe", "not a regular file"),
        ("folder", "not a regular file"),
    ];
    for (file, cause) in causes {
        unwind(&directory.0, &format!("symbolize -e {file} 0x1000"), "")
            .assert_failure(&[file, cause]);
    }
    unwind(&directory.0, "symbolize missing.log", "")
        .assert_failure(&["missing.log", "No such file"]);
    unwind(&directory.0, "symbolize --sysroot nowhere", "")
        .assert_failure(&["nowhere", "not a directory"]);
}

#[test]
#[ignore = "needs both architectures' compilers: tests/run"]
fn files_of_either_architecture_are_read() {
    let directory = Scratch::directory();
    for triple in ["x86_64-linux-gnu", "aarch64-linux-gnu"] {
        let script = format!(
            "{triple}-g++ -O1 -g $FIXTURES/lines.cpp -o app; {triple}-nm app | grep ' landmark'"
        );
        let address = &directory.run(&script)[..16];
        assert_eq!(unwind(&directory.0, "symbolize -fiCpse app", address).clean(), landmark());
    }
}

/// The first queries read single units, and later ones all.
#[test]
#[ignore = "needs libc6-dbg and llvm-19: tests/run"]
fn answers_for_libc_equal_llvm_symbolizers() {
    let libc = "/usr/lib/x86_64-linux-gnu/libc.so.6";
    let bytes = std::fs::read(libc).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let (text, mut random) = (file.section_by_name(".text").unwrap(), fastrand::Rng::with_seed(1));
    let draw = |_| format!("{:#x}\n", text.address() + random.u64(..text.size()));
    let queries: String = (0..1000).map(draw).collect();

    let chains =
        |output: String, [calls, file, line]: [&str; 3]| -> Vec<Vec<(std::path::PathBuf, u64)>> {
            let place = |call: &Value| {
                let line = call[line].as_u64().filter(|&line| line > 0)?;
                Some((
                    Path::new(call[file].as_str()?)
                        .components()
                        .filter(|part| part.as_os_str() != ".")
                        .collect(),
                    line,
                ))
            };
            let answers = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            answers
                .map(|answer| answer[calls].as_array().unwrap().iter().filter_map(place).collect())
                .collect()
        };
    let ours = unwind("/".as_ref(), &format!("symbolize --json -e {libc}"), &queries).clean();
    let mut llvm = Command::new("llvm-symbolizer-19");
    let theirs =
        feed(llvm.args(["--output-style=JSON", "--obj", libc]), queries.as_bytes()).clean();
    let ours = chains(ours, ["calls", "file", "line"]);
    assert_eq!(ours, chains(theirs, ["Symbol", "FileName", "Line"]));
    assert!(
        ours.iter().filter(|chain| chain.len() > 1).count() > 100,
        "libc has no debug information"
    );
}
