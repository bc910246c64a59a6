//! The host closes descriptors, ours among them, and gets their numbers for files of its own.

use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::time::Duration;

use unwind_cursor::crash;

use crate::acts::{self, Crash, DESCRIPTORS, Source};
use crate::child::{self, ERRORS, End, REPORT};

/// Installs the handler with a file for its reports, and returns that file's number.
fn install_with_file(with_us: bool) -> RawFd {
    let file = File::create(REPORT).unwrap();
    let number = file.as_raw_fd();
    if with_us {
        crash::builder().descriptor(file).install().unwrap();
    } else {
        _ = file.into_raw_fd();
    }
    number
}

/// Opens a new data file at the lowest free number, and writes to it.
fn open_data(index: RawFd, flags: i32) -> RawFd {
    let descriptor = acts::open(&format!("data-{index}"), flags);
    assert_eq!(acts::write(descriptor, "a record\n"), 9);
    descriptor
}

#[test]
fn the_report_goes_to_its_file_while_that_is_open() {
    let host = |(), with_us| {
        acts::close(install_with_file(with_us) + 1..DESCRIPTORS);
        Crash::NullPointer.happen();
    };
    for (_, outcome) in child::compare(&[()], host) {
        outcome.assert_reports(REPORT, 1);
        outcome.assert_reports(ERRORS, 0);
    }
}

#[test]
fn the_report_goes_to_standard_error_once_its_file_is_closed() {
    #[derive(Clone, Copy, Debug)]
    enum Number {
        StaysFree,
        GoesToAnotherFile,
        /// Many file systems give the new file the old one's inode too.
        GoesToAFileMadeAfterDeletion,
    }
    let host = |case, with_us| {
        let number = install_with_file(with_us);
        acts::close(3..DESCRIPTORS);
        if let Number::GoesToAFileMadeAfterDeletion = case {
            std::fs::remove_file(REPORT).unwrap();
        }
        if !matches!(case, Number::StaysFree) {
            acts::renumber(open_data(0, libc::O_WRONLY | libc::O_CLOEXEC), number);
        }
        Crash::NullPointer.happen();
    };
    let cases =
        [Number::StaysFree, Number::GoesToAnotherFile, Number::GoesToAFileMadeAfterDeletion];
    for (_, outcome) in child::compare(&cases, host) {
        outcome.assert_report_has(&["SIGSEGV", "Crash::happen"]);
        outcome.assert_reports(REPORT, 0);
    }
}

#[test]
fn the_report_goes_nowhere_once_data_files_have_every_number() {
    let host = |flags, with_us| {
        install_with_file(with_us);
        acts::close(0..DESCRIPTORS);
        (0..DESCRIPTORS).for_each(|index| assert_eq!(open_data(index, flags), index));
        Crash::NullPointer.happen();
    };
    let cases = [libc::O_RDWR, libc::O_WRONLY, libc::O_WRONLY | libc::O_APPEND];
    for (_, outcome) in child::compare(&cases, host) {
        outcome.assert_end(End::Signal(libc::SIGSEGV));
        outcome.assert_reports(REPORT, 0);
        outcome.assert_reports(ERRORS, 0);
    }
}

#[test]
fn a_data_file_that_open_has_put_at_2_gets_no_report() {
    let host = |(first_closed, flags), with_us| {
        install_with_file(with_us);
        acts::close(first_closed..DESCRIPTORS);
        assert_eq!(open_data(2, flags), 2);
        Crash::NullPointer.happen();
    };
    for (_, outcome) in
        child::compare(&[(2, libc::O_RDWR), (2, libc::O_WRONLY | libc::O_CLOEXEC)], host)
    {
        outcome.assert_end(End::Signal(libc::SIGSEGV));
        assert!(outcome.file("data-2").starts_with("a record\n"));
    }
}

#[test]
fn dup2_onto_2_redirects_the_report() {
    const LOG: &str = "ours-log";
    let host = |(closes_all, flags): (bool, i32)| {
        crash::install().unwrap();
        if closes_all {
            acts::close(3..DESCRIPTORS);
        }
        let log = acts::open(LOG, flags);
        // SAFETY: No memory is involved.
        assert_eq!(unsafe { libc::dup2(log, 2) }, 2);
        // One that can be read too looks like a data file, unless its first number stays open.
        if flags != libc::O_RDWR {
            acts::close(log..log + 1);
        }
        acts::write(2, "a line of the host's\n");
        Crash::NullPointer.happen();
    };
    let appending = libc::O_WRONLY | libc::O_APPEND;
    let cases = [
        (false, libc::O_RDWR),
        (false, libc::O_WRONLY),
        (false, libc::O_RDWR | libc::O_APPEND),
        (true, libc::O_WRONLY),
        (true, appending),
    ];
    for (_, outcome) in child::run(&cases, host) {
        outcome.assert_reports(LOG, 1);
        outcome.assert_reports(ERRORS, 0);
        assert!(outcome.file(LOG).starts_with("a line of the host's\n"));
    }
}

/// With no number free, a report gives up the reserve, which must then still be the reserve.
#[test]
fn a_report_with_a_full_table_closes_nothing_of_the_hosts() {
    let host = |closes_reserve: bool| {
        crash::builder().dump_on(libc::SIGUSR1).install().unwrap();
        if closes_reserve {
            acts::close(3..DESCRIPTORS);
        }
        let limit = DESCRIPTORS as libc::rlim_t;
        // SAFETY: The kernel only reads the limits.
        unsafe {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit, rlim_max: limit })
        };
        let files: Vec<_> =
            (0..).map_while(|index| File::create(format!("data-{index}")).ok()).collect();
        assert!(files.len() > 256);
        support::signal::raise(libc::SIGUSR1);
        files.iter().for_each(|file| _ = acts::write(file.as_raw_fd(), "a record\n"));
        let count = files.len();
        drop(files);
        for index in 0..count {
            assert_eq!(std::fs::read_to_string(format!("data-{index}")).unwrap(), "a record\n");
        }
    };
    for (_, outcome) in child::run(&[false, true], host) {
        outcome.assert_end(End::Exit(0));
        outcome.assert_report_has(&["SIGUSR1"]);
    }
}

#[test]
fn the_profiler_neither_takes_nor_touches_the_hosts_numbers() {
    let host = |source: Source, with_us: bool| {
        let profiler = with_us.then(|| source.start());
        let mut descriptors = Vec::new();
        for _ in 0..10 {
            // A thread that comes and goes has the profiler open and close things.
            std::thread::scope(|scope| {
                scope.spawn(|| acts::work(Duration::from_millis(3)));
                acts::close(3..DESCRIPTORS);
                descriptors = (3..40).map(|index| open_data(index, libc::O_RDWR)).collect();
            });
            acts::note("numbers", format!("{descriptors:?}"));
        }
        acts::work(Duration::from_millis(50));
        if let Some(profiler) = profiler {
            assert!(profiler.stop().statistics().unwrap().samples > 0);
        }
        for descriptor in descriptors {
            acts::write(descriptor, "another\n");
            acts::note("states", format!("{:?}", acts::state_of(descriptor)));
        }
    };
    for (_, outcome) in child::compare(&Source::ALL, host) {
        outcome.assert_end(End::Exit(0));
        assert_eq!(outcome.file("data-3"), "a record\nanother\n");
    }
}

#[test]
fn the_profiler_keeps_no_pipe_of_the_hosts_open() {
    let host = |source: Source| {
        let (mut reader, writer) = std::io::pipe().unwrap();
        // SAFETY: No memory is involved.
        unsafe { libc::fcntl(reader.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
        let _profiler = source.start();
        drop(writer);
        assert_eq!(std::io::Read::read(&mut reader, &mut [0]).unwrap(), 0);
    };
    for (_, outcome) in child::run(&Source::ALL, host) {
        outcome.assert_end(End::Exit(0));
    }
}
