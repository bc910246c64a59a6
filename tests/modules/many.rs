//! However many libraries there are, each keeps its names.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Barrier;
use std::time::Duration;

use support::fixture::Scratch;
use support::plugin::{self, Plugin};
use support::process;
use unwind_cursor::crash;

use crate::{be_sampled, folded, isolated, name_at, start_profiler};

/// The size of each control.
const FEW: usize = 10;
const THOUSANDS: usize = 2100;

/// The name of a copy's static function. Its bytes are also the copy's build ID.
fn name_of(number: usize) -> String {
    format!("copy_number_{number:08}")
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// Loads copies of one library. They stay to the end, since closing thousands is slow.
fn load(numbers: std::ops::Range<usize>, directory: &Scratch) -> &'static [Plugin] {
    let mark = name_of(99_999_999);
    let flags = format!("-g0 -DINNER={mark} -Wl,--build-id=0x{}", hex(&mark));
    let mut bytes = std::fs::read(plugin::build(&flags)).unwrap();
    let places =
        Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(mark.as_bytes())));
    let copies = numbers.map(|number| {
        for &at in &places {
            bytes[at..][..mark.len()].copy_from_slice(name_of(number).as_bytes());
        }
        let path = directory.0.join(format!("{number}.so"));
        std::fs::write(&path, &bytes).unwrap();
        Plugin::open(&path)
    });
    Vec::from_iter(copies).leak()
}

/// `names_in` must give the name of each library that it is handed: a few, and then `count` more.
fn check(count: usize, names_in: impl Fn(&[Plugin]) -> HashSet<String>) {
    let directory = Scratch::directory();
    for numbers in [0..FEW, FEW..FEW + count] {
        let names = names_in(load(numbers.clone(), &directory));
        let lost = numbers.clone().filter(|&number| !names.contains(&name_of(number))).count();
        assert_eq!(lost, 0, "names are lost, of {}", numbers.len());
    }
}

fn proc_names(addresses: &[u64]) -> HashSet<String> {
    let names = Vec::from_iter(addresses.iter().filter_map(|&address| name_at(address)));
    assert!(names.is_sorted(), "a library has another's name");
    names.into_iter().collect()
}

fn addresses(plugins: &[Plugin]) -> Vec<u64> {
    plugins.iter().map(Plugin::private_address).collect()
}

#[test]
fn thousands_of_libraries_have_their_names() {
    isolated(|| check(THOUSANDS, |plugins| proc_names(&addresses(plugins))));
}

#[test]
#[ignore = "needs seccomp: tests/run"]
fn real_kernel_warm_names_open_no_file() {
    isolated(|| {
        check(THOUSANDS, |plugins| {
            let addresses = addresses(plugins);
            proc_names(&addresses);
            // The ban lasts as long as its thread.
            let warm = std::thread::spawn(move || {
                process::forbid(&[libc::SYS_openat, libc::SYS_openat2]);
                #[cfg(target_arch = "x86_64")]
                process::forbid(&[libc::SYS_open]);
                proc_names(&addresses)
            });
            warm.join().unwrap()
        });
    });
}

#[test]
fn one_profile_names_thousands_of_libraries() {
    isolated(|| {
        check(THOUSANDS, |plugins| {
            let profiler = start_profiler();
            plugins.iter().for_each(|plugin| plugin.call(&mut be_sampled));
            folded(profiler).split([';', ' ']).map(String::from).collect()
        });
    });
}

fn under_all(plugins: &[&Plugin], body: &dyn Fn()) {
    match plugins {
        [] => body(),
        [first, rest @ ..] => first.call(&mut || under_all(rest, body)),
    }
}

#[test]
fn one_report_has_the_names_and_build_ids_of_hundreds_of_libraries() {
    isolated(|| {
        // qemu has a thread of its own, which never answers, and so takes all the time there is.
        let patience = Duration::from_secs(if process::emulator().is_some() { 4 } else { 120 });
        let file = Scratch::unused();
        let builder = crash::builder().dump_on(libc::SIGUSR1).thread_timeout(patience);
        builder
            .watchdog(10 * patience)
            .descriptor(File::create(&file.0).unwrap())
            .install()
            .unwrap();
        check(600, |plugins| {
            // A report leaves out the middle of a deep stack.
            let plugins = Vec::from_iter(plugins);
            let barrier = &Barrier::new(1 + plugins.chunks(20).len());
            std::thread::scope(|scope| {
                for share in plugins.chunks(20) {
                    scope.spawn(|| under_all(share, &|| (0..2).for_each(|_| _ = barrier.wait())));
                }
                barrier.wait();
                // SAFETY: The signal has a handler, which returns.
                unsafe { libc::raise(libc::SIGUSR1) };
                barrier.wait();
            });
            let report = std::fs::read_to_string(&file.0).unwrap();
            let listed = report.lines().filter_map(|line| line.strip_prefix("build-id "));
            let listed: HashSet<&str> = listed.filter_map(|rest| rest.split(' ').next()).collect();
            let names = report.split([' ', '+']).filter(|word| word.starts_with("copy_number_"));
            names.filter(|name| listed.contains(&*hex(name))).map(String::from).collect()
        });
    });
}
