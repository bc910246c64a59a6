//! C++ names against `c++filt` and `llvm-cxxfilt`, and names that are not what they seem.

use support::fixture::{self, Scratch};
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
    let sample = names.into_iter().step_by(if process::scaled(10) < 10 { 10 } else { 1 });
    let (unread, read): (Vec<_>, Vec<_>) = sample.partition(|(raw, plain)| raw == plain);
    assert_all_equal(&read);
    assert_all_agree_with_llvm(&unread);
}

/// For the names that `c++filt` cannot read. LLVM words things its own way, so this compares the
/// sequences of words, without punctuation.
#[track_caller]
fn assert_all_agree_with_llvm(names: &[(String, String)]) {
    let words = |text: &str| -> Vec<String> {
        let text = text
            .replace("{parm#1}", "fp")
            .replace("{parm#2}", "fp0")
            .replace("decltype(nullptr)", "std::nullptr_t");
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.filter(|word| !word.is_empty()).map(String::from).collect()
    };
    let mut llvm = std::process::Command::new("llvm-cxxfilt-19");
    let theirs = process::succeed(llvm.args(names.iter().map(|(raw, _)| raw)));
    let mut compared = 0;
    for ((raw, _), theirs) in names.iter().zip(theirs.lines()) {
        let ours = demangle(raw.as_bytes()).to_string();
        assert_ne!(ours, *raw);
        // LLVM fails on some, and puts a placeholder or a pattern where we put the arguments.
        let is_other =
            ["'lambda", "friend ", "...", "decltype"].iter().any(|part| theirs.contains(part));
        let has_placeholder =
            words(theirs.split(" requires ").next().unwrap()).contains(&"T".into());
        // In the signature of a function that is an argument, it takes the wrong template's.
        let names_a_function = raw.contains("XadL_Z");
        if theirs != raw && !is_other && !has_placeholder && !names_a_function {
            assert_eq!(words(&ours), words(theirs), "{raw}");
            compared += 1;
        }
    }
    println!("figure: {compared} of {} names agree with llvm-cxxfilt's", names.len());
    assert!(compared > names.len() / 5);
}

/// The names that `compiler` gives to C++20's templates.
fn templates(compiler: &str) -> Vec<(String, String)> {
    let object = fixture::build("templates.cpp", &format!("{compiler} -std=c++20 -c"), &[]);
    names(&format!("$NM {object:?}"))
}

#[test]
#[ignore = "needs clang-19: tests/run"]
fn cxx20s_names_equal_cxxfilts_or_else_agree_with_llvms() {
    let names = [templates("g++"), templates("clang++-19")].concat();
    let (unread, read): (Vec<_>, Vec<_>) = names.into_iter().partition(|(raw, plain)| raw == plain);
    assert!(read.len() > 50 && unread.len() > 20);
    for (raw, plain) in read {
        assert_eq!(demangle(raw.as_bytes()).to_string(), plain, "{raw}");
    }
    assert_all_agree_with_llvm(&unread);
}

/// Where neither tool can judge, the source does. These are from gcc 14 and clang 19.
#[test]
fn constraints_friends_modules_and_explicit_this_are_as_in_the_source() {
    for (raw, plain) in [
        ("_ZN5ShelfIiEC2IiQ4FitsITL0__T_EEES3_", "Shelf<int>::Shelf<int>(int)"),
        ("_Z7by_packITpTkN4shop6PricedEJ4ItemS1_EEvDpT_", "void by_pack<Item, Item>(Item, Item)"),
        (
            "_ZN5ShelfIiEF5visitES0_Q5SmallIT_E",
            "Shelf<int>::visit[friend](Shelf<int>) requires Small<T>",
        ),
        (
            "_ZZ7lambdasvENKUlTk5SmallT_E_clIiEEDaS_",
            "auto lambdas()::{lambda<Small $T0>($T0)#1}::operator()<int>(int) const",
        ),
        ("_ZNW4shopW4core4Cart1nEPS1_", "Cart@shop.core::n(Cart@shop.core*)"),
        ("_ZNH1X1gERKS_", "X::g(this X const&)"),
    ] {
        assert_eq!(demangle(raw.as_bytes()).to_string(), plain);
    }
}

#[test]
fn a_proc_name_shows_cxx_demangled_unless_it_is_cut() {
    let library = fixture::Library::build("templates.cpp", "g++ -std=c++20");
    let (address, mut buffer) = (library.address("_Z5quietv"), [0; 64]);
    let name = unwind_cursor::proc_name(address, &mut buffer).unwrap();
    assert_eq!(format!("{name:>8}|{name:?}"), " quiet()|quiet()+0x0");
    // This much is the name of a variable.
    assert_eq!(unwind_cursor::proc_name(address, &mut [0; 8]).unwrap().to_string(), "_Z5quiet...");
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
        let (mut names, mut demangled) = (libstdcxx(), 0);
        let newer = templates("g++");
        names.extend(newer.iter().cycle().take(names.len() / 4).cloned());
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
