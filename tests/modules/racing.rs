//! Look-ups of an address whose library another thread keeps closing, and replacing by its twin.
//!
//! qemu itself crashes if memory is unmapped while one of its system calls reads it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use support::plugin::{self, Plugin};
use support::process;
use unwind_cursor::symbolize::Symbolizer;
use unwind_cursor::{Context, Module, UnwindCursor};

use crate::{functions, name_at};

const NAMES: [&str; 2] = ["first_inner", "other_inner"];

/// Both ask for one address, at which nothing else will be mapped.
fn twins() -> [PathBuf; 2] {
    NAMES.map(|name| plugin::build(&format!("-Wl,-Ttext-segment=0x7b0000000 -DINNER={name}")))
}

fn paths() -> [String; 2] {
    twins().map(|path| path.display().to_string())
}

/// Every answer of `ask` must be `right` for one of the twins. It may have none, unless one stayed
/// loaded throughout: then it must be that one's.
fn race(right: [impl AsRef<str>; 2], mut ask: impl FnMut(u64) -> Option<String>) {
    let (twins, right) = (twins(), right.each_ref().map(AsRef::as_ref));
    for (twin, right) in twins.iter().zip(right) {
        let plugin = Plugin::open(twin);
        assert_eq!(ask(plugin.private_address()).as_deref(), Some(right), "the control fails");
    }
    // `phase` is odd while twin number `phase / 2 % 2` is loaded.
    let (address, phase, asked) = (AtomicU64::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let reload = || {
        for round in 0..if process::is_on_emulated_machine() { 300 } else { 2000 } {
            let plugin = Plugin::open(&twins[round % 2]);
            address.store(plugin.private_address(), SeqCst);
            phase.fetch_add(1, SeqCst);
            // Now and then, stay for a look-up that lies wholly within this phase.
            let enough = asked.load(SeqCst) + 2;
            while round % 101 == 0 && asked.load(SeqCst) < enough {
                std::thread::yield_now();
            }
            phase.fetch_add(1, SeqCst);
        }
    };
    // A panic would leave the other thread waiting for look-ups.
    let mut wrong = None;
    std::thread::scope(|scope| {
        let reloader = scope.spawn(reload);
        while !reloader.is_finished() {
            let before = phase.load(SeqCst);
            let answer = catch_unwind(AssertUnwindSafe(|| ask(address.load(SeqCst))));
            let answer = answer.unwrap_or(Some("a panic".into()));
            let is_right = if before % 2 == 1 && phase.load(SeqCst) == before {
                answer.as_deref() == Some(right[before / 2 % 2])
            } else {
                answer.as_deref().is_none_or(|answer| right.contains(&answer))
            };
            if !is_right {
                wrong.get_or_insert(answer);
            }
            asked.fetch_add(1, SeqCst);
        }
    });
    assert_eq!(wrong, None, "the right answers are {right:?}");
}

fn cursor_at(address: u64) -> UnwindCursor {
    UnwindCursor::new(&Context::at_instruction(address, 0))
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_proc_name_gives_the_right_name_or_an_error() {
    process::with_either_loader(|| race(NAMES, name_at));
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_module_gives_the_right_path_or_an_error() {
    process::with_either_loader(|| {
        race(paths(), |address| {
            Some(Module::containing(address).ok()?.path(&mut [0; 4096]).ok()?.display().to_string())
        });
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_cursor_gives_the_right_name_or_an_error() {
    process::with_either_loader(|| {
        race(NAMES, |address| Some(cursor_at(address).proc_name(&mut [0; 64]).ok()?.to_string()));
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_cursor_gives_the_right_procedure_or_an_error() {
    process::with_either_loader(|| {
        let describe = |address: u64| {
            let range = cursor_at(address).proc_info().ok()?.range;
            Some(format!(
                "{}..{}",
                range.start.wrapping_sub(address),
                range.end.wrapping_sub(address)
            ))
        };
        let right = twins().map(|twin| describe(Plugin::open(&twin).private_address()).unwrap());
        assert!(right[0].starts_with("0.."), "{right:?}");
        race(right, describe);
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel")]
fn real_kernel_a_symbolizer_gives_the_right_name_or_none() {
    process::with_either_loader(|| {
        let mut symbolizer = Symbolizer::new();
        race(NAMES, |address| {
            Some(functions(symbolizer.resolve(address))).filter(|name| !name.is_empty())
        });
    });
}
