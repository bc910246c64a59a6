//! Compiles `functions.c`, and links it into the programs and into libraries for them to load.

use std::path::{Path, PathBuf};

fn compile(arguments: &[&str], input: &Path, output: &Path) {
    let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
    compiler.arg("-fno-function-sections").args(arguments).arg(input).arg("-o").arg(output);
    assert!(compiler.status().expect("a C compiler is installed").success(), "{compiler:?}");
}

fn main() {
    println!("cargo::rerun-if-changed=functions.c");
    // Checks and lints link nothing, and only a release build is worth timing.
    if std::env::var("PROFILE").as_deref() != Ok("release") {
        return;
    }
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let (source, object) = (Path::new("functions.c"), out.join("functions.o"));
    let (with_pointers, large) = (out.join("frame-pointers.o"), out.join("large-frames.o"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            compile(&["-c", "-fno-omit-frame-pointer", "-DFRAME_POINTERS"], source, &with_pointers)
        });
        scope.spawn(|| compile(&["-c", "-fomit-frame-pointer", "-DLOCALS=976"], source, &large));
        compile(&["-c", "-fomit-frame-pointer"], source, &object);
    });
    for number in 0..4 {
        let library = out.join(format!("library-{number}.so"));
        compile(&["-shared", "-Wl,--build-id"], &object, &library);
    }
    for (program, copies) in [("compare", 10), ("count", 1), ("first-trace", 85)] {
        for object in std::iter::repeat_n(&object, copies).chain([&with_pointers, &large]) {
            println!("cargo::rustc-link-arg-bin={program}={}", object.display());
        }
    }
}
