//! Names, procedures and modules, against binutils and the loader.

use std::path::Path;

use support::fixture::{self, Library, Mapping, Scratch, tool};
use support::process::{self, succeed};
use support::{chain, walk};
use unwind_cursor::{Error, Module, UnwindCursor, getcontext, proc_name};

fn name_at(address: u64) -> Result<(String, u64), Error> {
    proc_name(address, &mut [0; 4096]).map(|name| (name.to_string(), name.offset()))
}

fn named(name: &str, offset: u64) -> Result<(String, u64), Error> {
    Ok((name.to_owned(), offset))
}

fn private_address(library: &Library) -> u64 {
    // SAFETY: The fixture has this pointer.
    unsafe { *(library.address("private_address") as *const u64) }
}

#[inline(never)]
fn generic_frame<T>(inspect: impl FnOnce(UnwindCursor) -> T) -> T {
    std::hint::black_box(inspect(UnwindCursor::new(&getcontext())))
}

#[test]
fn a_rust_name_is_raw_in_the_buffer_and_demangled_when_shown() {
    generic_frame(|cursor| {
        let mut buffer = [0; 512];
        let name = cursor.proc_name(&mut buffer).unwrap();
        assert!(name.raw().starts_with(b"_") && !name.is_truncated());
        assert!(name.to_string().starts_with("names::generic_frame"), "{name}");
        assert_eq!(
            format!("{name:>200}|{name:-<200}"),
            format!("{0:>200}|{0:-<200}", name.to_string())
        );
        assert_eq!(cursor.ip() - name.offset(), cursor.proc_info().unwrap().range.start);

        let mut small = [0; 8];
        let cut = cursor.proc_name(&mut small).unwrap();
        assert_eq!(
            (cut.raw(), cut.is_truncated(), cut.offset()),
            (&name.raw()[..8], true, name.offset())
        );
        assert!(cut.to_string().ends_with("..."));
    });
}

#[test]
fn every_function_that_nm_lists_is_found_at_both_ends() {
    let executable = std::env::current_exe().unwrap();
    let listing = succeed(tool("nm").args(["--defined-only", "--print-size"]).arg(executable));
    let own = name_at as *const () as u64;
    let bias = own - Module::containing(own).unwrap().relative_address(own);
    let mut names = std::collections::BTreeMap::<(u64, u64), Vec<&str>>::new();
    for line in listing.lines() {
        if let [start, size, "t" | "T" | "W", name] = line.split(' ').collect::<Vec<_>>()[..] {
            let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            names.entry((start, size)).or_default().push(name);
        }
    }
    assert!(names.len() > 500);
    for (&(start, size), names) in &names {
        for offset in [0, size - 1] {
            let mut buffer = [0; 4096];
            let found = proc_name(bias + start + offset, &mut buffer).unwrap();
            assert!(
                names.contains(&str::from_utf8(found.raw()).unwrap()),
                "{found:?} for {names:?}"
            );
            assert_eq!(found.offset(), offset);
        }
    }
}

#[test]
fn symbols_are_named_only_within_their_reach() {
    let library = Library::build("names.c", "gcc -O0");
    let at = |symbol: &str, offset: u64| name_at(library.address(symbol) + offset);
    assert_eq!(name_at(private_address(&library) + 4), named("private_function", 4));
    assert_eq!(at("__aliased", 0), named("aliased", 0));
    assert_eq!(
        [at("outer", 15), at("outer", 16), at("outer", 32)],
        [named("outer", 15), named("inner", 0), named("outer", 32)]
    );
    assert_eq!(
        [at("sizeless", 15), at("sizeless", 16)],
        [named("sizeless", 15), Err(Error::NoName(library.address("sizeless") + 16))]
    );
    assert_eq!(at("odd_name", 0), named(r"a\x1b[1m\xffb", 0));
    assert_eq!(at("private_address", 0), Err(Error::NoName(library.address("private_address"))));
    assert_eq!(name_at(0), Err(Error::NoName(0)));
}

#[test]
fn assembly_without_a_size_is_named_where_no_other_procedure_can_own_the_address() {
    for (flags, is_whole) in [("", true), ("-s", false), ("-Wl,--discard-all", false)] {
        let library = Library::build("names.c", &format!("gcc -O0 {flags}"));
        let at = |symbol: &str, offset: u64| name_at(library.address(symbol) + offset).ok();
        assert_eq!(at("bare", 12), named("bare", 12).ok().filter(|_| is_whole), "{flags}");
        assert_eq!(at("untyped", 12), named("untyped", 12).ok().filter(|_| is_whole), "{flags}");
        assert_eq!(at("untyped", 20), None, "{flags}");
    }
}

#[test]
#[ignore = "needs xz-utils: tests/run"]
fn a_stripped_library_has_the_names_of_its_own_debug_file_and_no_other() {
    let link = "$OBJCOPY --only-keep-debug whole lib.debug; $OBJCOPY -S --add-gnu-debuglink=lib.debug whole lib.so";
    let mini = "$OBJCOPY --only-keep-debug whole mini; $OBJCOPY -S -K private_function mini";
    let embed = "$OBJCOPY -S --add-section .gnu_debugdata=mini.xz whole lib.so";
    let scenes = [
        (link.into(), true),
        (format!("{link}; mkdir .debug; mv lib.debug .debug"), true),
        (format!("{link}; $OBJCOPY --only-keep-debug other lib.debug"), false),
        (format!("{mini}; xz mini; {embed}"), true),
        (format!("{mini}; xz -9 --check=crc32 mini; {embed}"), true),
        (format!("{mini}; xz mini; truncate -s -60 mini.xz; {embed}"), false),
    ];
    for (number, (script, is_named)) in scenes.iter().enumerate() {
        // Modules with the same build ID would share their names.
        for id in [format!("0x5eed{number:04}"), "none".into()] {
            let directory = Scratch::directory();
            let build = "$CXX -xc -shared -fPIC $FIXTURES/names.c";
            let other = if id == "none" { "none" } else { "0x07e4" };
            directory.run(&format!(
                "{build} -Wl,--build-id={id} -o whole; \
                 {build} -Wl,--build-id={other} -DPRIVATE=stranger -o other; {script}"
            ));
            let library = Library::open(&directory.0.join("lib.so"));
            let expected = named("private_function", 0).ok().filter(|_| *is_named);
            assert_eq!(name_at(private_address(&library)).ok(), expected, "{id} {script}");
            assert_eq!(name_at(library.address("exported_before")), named("exported_before", 0));
        }
    }
}

#[test]
fn a_stripped_private_function_does_not_take_its_neighbours_name() {
    for hash_style in ["gnu", "sysv"] {
        let library =
            Library::build("names.c", &format!("gcc -O0 -s -Wl,--hash-style={hash_style}"));
        assert_eq!(name_at(library.address("exported_before") + 4), named("exported_before", 4));
        assert_eq!(
            name_at(private_address(&library)),
            Err(Error::NoName(private_address(&library)))
        );
    }
}

#[test]
fn a_replaced_library_never_lends_its_names() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let build = |name: &str| {
            fixture::build_library("names.c", &format!("gcc -O0 {build_id} -DPRIVATE={name}"))
        };
        let path = Scratch::edited_copy(&build("first_build"), |_| {});
        let library = Library::open(&path.0);
        std::fs::rename(&Scratch::edited_copy(&build("the_second_build"), |_| {}).0, &path.0)
            .unwrap();
        assert_eq!(name_at(library.address("exported_before")), named("exported_before", 0));
        // The deleted file can be opened only with privileges.
        let private = name_at(private_address(&library));
        assert!(
            [named("first_build", 0), Err(Error::NoName(private_address(&library)))]
                .contains(&private),
            "{private:?}"
        );
    }
}

#[test]
fn names_survive_the_executable_being_replaced() {
    if !process::is_child() {
        let copy = Scratch::edited_copy(&std::env::current_exe().unwrap(), |_| {});
        return process::rerun(&copy.0, &[]);
    }
    let executable = std::env::current_exe().unwrap();
    let other = Scratch::edited_copy(&fixture::build_library("names.c", "gcc -O0"), |_| {});
    std::fs::rename(&other.0, &executable).unwrap();
    assert_eq!(name_at(private_address as *const () as u64), named("names::private_address", 0));
}

#[test]
fn a_library_opened_by_a_relative_path_is_found_from_another_directory() {
    process::isolated(|| {
        let path = fixture::build_library("names.c", "gcc -O0");
        std::env::set_current_dir(path.parent().unwrap()).unwrap();
        let library = Library::open(&Path::new(".").join(path.file_name().unwrap()));
        std::env::set_current_dir("/").unwrap();
        assert_eq!(name_at(private_address(&library)), named("private_function", 0));
        assert_eq!(
            Module::containing(private_address(&library)).unwrap().path(&mut [0; 4096]),
            Ok(&*path)
        );
    });
}

/// The loaders that older linkers made have a gap of 2 MiB, which is where small libraries then go.
#[test]
fn libraries_between_the_loaders_segments_are_told_from_it() {
    process::with_either_loader(|| {
        // SAFETY: The name is a C string.
        let in_loader = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__tls_get_addr".as_ptr()) };
        let end = Module::containing(in_loader as u64).unwrap().range().end;
        // The kernel takes the highest room first.
        let pages = (0..1024).map(|_| Mapping::new(4096));
        let _above: Vec<Mapping> = pages.take_while(|page| page.start >= end).collect();
        let _libraries = ["early", "late"].map(|name| {
            let library = Library::build("names.c", &format!("gcc -O0 -DPRIVATE={name}"));
            assert_eq!(name_at(private_address(&library)), named(name, 0));
            library
        });
        assert_eq!(name_at(in_loader as u64), named("__tls_get_addr", 0));
    });
}

#[test]
fn preloaded_names_need_no_descriptor_and_a_shortage_is_not_remembered() {
    process::isolated(|| {
        let limit_descriptors = |count: u64| {
            let limit = libc::rlimit { rlim_cur: count, rlim_max: 256 };
            // SAFETY: This process is the test's own.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        };
        let early = Library::build("names.c", "gcc -O0 -DPRIVATE=early");
        unwind_cursor::preload_names();
        let late = Library::build("names.c", "gcc -O0 -DPRIVATE=late");
        limit_descriptors(0);
        let names =
            [private_address(&early), private_address(&late), late.address("exported_before")]
                .map(name_at);
        limit_descriptors(256);
        assert_eq!(
            names,
            [
                named("early", 0),
                Err(Error::NoName(private_address(&late))),
                named("exported_before", 0)
            ]
        );
        assert_eq!(name_at(private_address(&late)), named("late", 0));
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_the_vdso_has_names() {
    // SAFETY: This only looks the vDSO up.
    let (vdso, name) = unsafe {
        let name = if cfg!(target_arch = "x86_64") {
            c"__vdso_clock_gettime"
        } else {
            c"__kernel_clock_gettime"
        };
        (libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD), name)
    };
    // SAFETY: Likewise.
    let address = unsafe { libc::dlsym(vdso, name.as_ptr()) } as u64;
    assert!(name_at(address).unwrap().0.ends_with("clock_gettime"));
    assert_eq!(Module::containing(address).unwrap().path(&mut [0; 64]), Ok(Path::new("[vdso]")));
}

#[test]
fn a_module_has_its_path_build_id_and_relative_addresses() {
    let path = fixture::build_library("links.c", "gcc -O2 -g -Wl,--build-id");
    let library = Library::open(&path);
    let mut module = None;
    chain::run(&[chain::link(&library, "saves_some")], |_| {
        let mut cursor = UnwindCursor::new(&getcontext());
        assert_eq!(
            cursor.module().unwrap().path(&mut [0; 4096]),
            Ok(&*std::env::current_exe().unwrap())
        );
        walk::step_to(&mut cursor, "saves_some");
        let module = module.insert(cursor.module().unwrap());
        assert!(module.range().contains(&cursor.ip()));
        assert_eq!(module.path(&mut [0; 4096]), Ok(&*path));
        assert_eq!(module.path(&mut [0; 4]), Err(Error::BufferTooSmall(path.as_os_str().len())));

        let build_id: String =
            module.build_id().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        assert!(
            succeed(tool("readelf").arg("-n").arg(&path))
                .contains(&format!("Build ID: {build_id}\n"))
        );
        let relative = format!("{:#x}", module.relative_address(cursor.ip() - 1));
        assert!(
            succeed(tool("addr2line").args(["-f", &relative, "-e"]).arg(&path))
                .starts_with("saves_some\n")
        );
    });
    drop(library);
    let module = module.unwrap();
    assert_eq!(module.path(&mut [0; 4096]), Err(Error::NoModule(module.range().start)));
}

#[test]
fn a_procedures_range_lsda_and_personality_equal_libgccs() {
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(usize, &mut [u64; 3]) -> i32,
            found: &mut [u64; 3],
        ) -> i32;
        safe fn _Unwind_GetIP(frame: usize) -> u64;
        safe fn _Unwind_GetRegionStart(frame: usize) -> u64;
        safe fn _Unwind_GetLanguageSpecificData(frame: usize) -> u64;
    }
    extern "C" fn visit(frame: usize, found: &mut [u64; 3]) -> i32 {
        if _Unwind_GetIP(frame) == found[0] {
            (found[1], found[2]) =
                (_Unwind_GetRegionStart(frame), _Unwind_GetLanguageSpecificData(frame));
        }
        0
    }
    for (compiler, has_handlers) in [("g++ -O2", true), ("gcc -O2", false)] {
        let library = Library::build("links.c", compiler);
        chain::run(&[chain::link(&library, "plain")], |_| {
            let mut cursor = UnwindCursor::new(&getcontext());
            walk::step_to(&mut cursor, "plain");
            let (info, mut found) = (cursor.proc_info().unwrap(), [cursor.ip(), 0, 0]);
            // SAFETY: The callback has the signature that it expects.
            unsafe { _Unwind_Backtrace(visit, &mut found) };
            assert_eq!((info.range.start, info.lsda), (found[1], has_handlers.then_some(found[2])));
            assert!(info.range.contains(&cursor.ip()));
            assert_eq!(
                info.personality,
                has_handlers.then(|| library.address("__gxx_personality_v0"))
            );
        });
    }
}
