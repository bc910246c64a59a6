//! A library is closed, and its file becomes that of another build.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use support::fixture::Scratch;
use support::plugin::{self, Plugin};
use unwind_cursor::symbolize::{Backtrace, Binary, FileError, FileErrorKind, Symbolizer};

use crate::{be_sampled, folded, functions, isolated, start_profiler};

const OLD: &str = "former_inner";
const NEW: &str = "latter_inner";

#[derive(Clone, Copy, Debug)]
enum Change {
    Rename,
    /// The same inode, with these further flags for the new build.
    Overwrite(&'static str),
}

/// The old build has ballast, so that the new can be of the same size, larger or smaller.
const SAME_SIZE: &str = "-DBALLAST=30000";
const CHANGES: [Change; 4] = [
    Change::Rename,
    Change::Overwrite(SAME_SIZE),
    Change::Overwrite("-DBALLAST=90000"),
    Change::Overwrite(""),
];

fn copy_of(build: &Path) -> Scratch {
    let file = Scratch::unused();
    std::fs::copy(build, &file.0).unwrap();
    // Two writes within one tick of the clock would get the same time.
    File::open(&file.0).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    file
}

/// A file with the old build, and a function that makes the `change` to it.
fn install(build_id: &str, change: Option<Change>) -> (Scratch, impl Fn(&Path)) {
    let build = move |name: &str, flags: &str| {
        let place = "-Wl,-Ttext-segment=0x7a0000000";
        plugin::build(&format!("{place} -Wl,--build-id={build_id} -DINNER={name} {flags}"))
    };
    let file = copy_of(&build(OLD, SAME_SIZE));
    let apply = move |path: &Path| match change {
        None => {}
        Some(Change::Overwrite(flags)) => _ = std::fs::copy(build(NEW, flags), path).unwrap(),
        Some(Change::Rename) => {
            let next = Scratch::unused();
            std::fs::copy(build(NEW, SAME_SIZE), &next.0).unwrap();
            std::fs::rename(&next.0, path).unwrap();
        }
    };
    (file, apply)
}

/// `observe` gets a path, and a function to call once it has closed that library. It returns names,
/// which `is_right` judges. With no change, they must have the old one.
fn check(observe: impl Fn(&Path, &dyn Fn()) -> String, is_right: fn(&str) -> bool) {
    isolated(|| {
        let names = |build_id, change| {
            let (file, apply) = install(build_id, change);
            observe(&file.0, &|| apply(&file.0))
        };
        let mut faults = Vec::new();
        for privileges in ["kept", "dropped"] {
            for build_id in ["sha1", "none"] {
                let control = names(build_id, None);
                assert!(control.contains(OLD), "the control fails: {build_id}: {control}");
                for change in CHANGES {
                    let case = format!("privileges {privileges}, build ID {build_id}, {change:?}");
                    // In case it is fatal.
                    println!("{case}");
                    let names = names(build_id, Some(change));
                    if !is_right(&names) {
                        faults.push(format!("{case}: {names}"));
                    }
                }
            }
            plugin::drop_privileges();
        }
        assert!(faults.is_empty(), "{faults:#?}");
    });
}

fn is_old_or_none(names: &str) -> bool {
    !names.contains(NEW)
}

fn capture_under(path: &Path) -> Backtrace {
    let mut captured = None;
    Plugin::open(path).call(&mut || captured = Some(Backtrace::capture_with(0, 8)));
    captured.unwrap()
}

/// The names of the frames that were in `path`.
fn resolve(backtrace: &Backtrace, path: &Path, symbolizer: &mut Symbolizer) -> String {
    let frames = backtrace.frames().iter();
    let inside =
        frames.filter(|frame| frame.module.as_ref().is_some_and(|(file, _)| file.path() == path));
    functions(inside.flat_map(|frame| frame.resolve(symbolizer)))
}

#[test]
fn an_earlier_backtrace_has_the_old_names_or_none() {
    let observe = |path: &Path, change: &dyn Fn()| {
        let backtrace = capture_under(path);
        change();
        resolve(&backtrace, path, &mut Symbolizer::new())
    };
    check(observe, is_old_or_none);
}

#[test]
fn a_symbolizer_that_has_read_the_file_gives_the_old_names_or_none() {
    let observe = |path: &Path, change: &dyn Fn()| {
        let (backtrace, mut symbolizer) = (capture_under(path), Symbolizer::new());
        assert!(resolve(&backtrace, path, &mut symbolizer).contains(OLD));
        change();
        resolve(&backtrace, path, &mut symbolizer)
    };
    check(observe, is_old_or_none);
}

/// Only a file as large as this is mapped, so that its old DWARF goes with it.
#[test]
fn a_symbolizer_does_not_read_mapped_dwarf_that_has_been_overwritten() {
    let [old, new] =
        [OLD, NEW].map(|name| plugin::build(&format!("-DINNER={name} -DBALLAST=300000")));
    for new_bytes in [std::fs::read(new).unwrap(), Vec::new()] {
        let (file, mut symbolizer) = (copy_of(&old), Symbolizer::new());
        let binary = Binary::new(&file.0, None);
        let address = symbolizer.addresses_of(&binary, OLD.as_bytes()).unwrap()[0];
        let mut call = || symbolizer.resolve_in(&binary, address).unwrap().remove(0);
        assert!(call().line.is_some());

        std::fs::write(&file.0, new_bytes).unwrap();
        // The index of symbols has its own copy of the names.
        let call = call();
        assert_eq!((call.function().as_deref(), call.line), (Some(OLD), None));
        let warnings = Vec::from_iter(symbolizer.take_warnings().iter().map(FileError::kind));
        assert_eq!(warnings, [FileErrorKind::OtherBuild]);
    }
}

#[test]
fn a_profile_has_the_old_names_or_none() {
    let observe = |path: &Path, change: &dyn Fn()| {
        let profiler = start_profiler();
        Plugin::open(path).call(&mut be_sampled);
        change();
        folded(profiler)
    };
    check(observe, |names| names.contains("await_sample") && is_old_or_none(names));
}

#[test]
fn one_symbolizer_gives_the_names_of_a_library_that_takes_anothers_place() {
    let observe = |path: &Path, change: &dyn Fn()| {
        let mut symbolizer = Symbolizer::new();
        let mut name = || functions(symbolizer.resolve(Plugin::open(path).private_address()));
        assert_eq!(name(), OLD);
        change();
        name()
    };
    check(observe, |name| name == NEW);
}
