//! C++ names against `c++filt`, and names that are not what they seem.

use support::fixture::Scratch;
use support::process;
use unwind_cursor::demangle;

/// Each C++ symbol that `script` lists with `nm`, beside what `c++filt` makes of it.
fn names(script: &str) -> Vec<(String, String)> {
    let script = format!(
        "({script}) 2>/dev/null | grep -o ' _Z[^@]*' | tr -d ' ' | sort -u > raw; c++filt < raw | paste raw -"
    );
    let pairs = Scratch::directory().run(&script);
    pairs
        .lines()
        .map(|line| line.split_once('\t').unwrap())
        .map(|(raw, plain)| (raw.into(), plain.into()))
        .collect()
}

fn libstdcxx() -> Vec<(String, String)> {
    names("$NM -D $($CXX -print-file-name=libstdc++.so); $NM $($CXX -print-file-name=libstdc++.a)")
}

#[track_caller]
fn assert_all_equal(names: &[(String, String)]) {
    for (raw, plain) in names {
        assert_eq!(demangle(raw.as_bytes()).to_string(), *plain, "{raw}");
    }
    println!("figure: {} names equal c++filt's", names.len());
    assert!(names.len() > 5000);
}

#[test]
fn all_of_libstdcxxs_names_equal_cxxfilts() {
    assert_all_equal(&libstdcxx());
}

#[test]
#[ignore = "needs clang-19: tests/run"]
fn llvms_and_clangs_names_equal_cxxfilts() {
    let names = names(
        "nm -D /usr/lib/x86_64-linux-gnu/libLLVM.so.19* /usr/lib/x86_64-linux-gnu/libclang-cpp.so.19*",
    );
    let sample: Vec<_> =
        names.into_iter().step_by(if process::scaled(10) < 10 { 10 } else { 1 }).collect();
    assert_all_equal(&sample);
}

#[test]
fn what_cannot_be_demangled_is_printed_raw_and_as_text() {
    let deep = format!("_Z1f{}i", "P".repeat(5000));
    let wide = format!("_Z1f{}", "Pi".repeat(5000));
    // Each parameter is a pair of the one before.
    let doubled =
        |n: u32| format!("S_IS{0}_S{0}_E", char::from_digit(n, 36).unwrap().to_ascii_uppercase());
    let enormous = format!("_Z1f1pIiiE{}", (0..35).map(doubled).collect::<String>());
    let long = format!("_Z1f2000{}{}", "x".repeat(2000), "S_".repeat(900));
    for name in [
        "",
        "main",
        "_Z",
        "_Z3fo",
        "_Z1fT_",
        "_Z1fS9_",
        "_Z1fv junk",
        "_R",
        &deep,
        &wide,
        &enormous,
        &long,
    ] {
        assert_eq!(demangle(name.as_bytes()).to_string(), name);
    }
    assert_eq!(demangle(b"_Z3a\nbv").to_string(), r"a\x0ab()");
    assert_eq!(demangle(b"\x1b[0m\xff\\x").to_string(), r"\x1b[0m\xff\x5cx");
}

#[test]
fn damaged_names_end_within_the_stated_stack() {
    let check = || {
        let (names, mut demangled) = (libstdcxx(), 0);
        for seed in 0..process::scaled(200_000) as u64 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut name = random.choice(&names).unwrap().0.clone().into_bytes();
            let donor = random.choice(&names).unwrap().0.as_bytes();
            let (at, from) = (random.usize(2..name.len()), random.usize(2..donor.len()));
            let piece = &donor[from..donor.len().min(from + random.usize(1..5))];
            name.splice(
                at..at + random.usize(..2),
                piece.repeat([1, 1, 2, 300][random.usize(..4)]),
            );
            demangled += usize::from(demangle(&name).to_string().as_bytes() != name);
        }
        assert!(demangled > 0);
        let nested =
            ["R", "AhT", "INvC1a1b"].map(|level| format!("_RINvC1a1b{}hE", level.repeat(1000)));
        assert!(nested.iter().all(|name| !demangle(name.as_bytes()).to_string().is_empty()));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}
