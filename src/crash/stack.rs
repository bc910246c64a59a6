//! One stack of a report, and the modules that all of them have met.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::output::Output;
use crate::space::local::Access;
use crate::text::{Hex, Text};
use crate::{Module, ProcName, UnwindCursor, demangle};

/// The longest cycle of calls that is recognised.
const MAX_PERIOD: usize = 32;
/// Recursion without a cycle is cut to so many frames, and then so many of the outermost.
const INNERMOST: usize = 256;
const OUTERMOST: usize = 64;

pub(super) struct StackPrinter {
    /// Their first addresses, in order. By default, the kernel lets a process map no more.
    modules: ArrayVec<u64, { 1 << 14 }>,
    name: [u8; 16 << 10],
    path: LatestPath,
}

/// The addresses of the latest frames, newest last.
#[derive(Default)]
struct History(ArrayVec<u64, { 2 * MAX_PERIOD }>);

impl History {
    fn push(&mut self, ip: u64) {
        self.0.drain(..usize::from(self.0.is_full()));
        self.0.push(ip);
    }

    fn back(&self, distance: usize) -> Option<u64> {
        self.0.len().checked_sub(distance).map(|index| self.0[index])
    }

    /// The length of the cycle that the latest frames have gone through twice, and for long enough
    /// to be taken for recursion.
    fn period(&self) -> Option<usize> {
        let repeats = |period: usize, distance: usize| {
            self.back(distance + period).is_some_and(|ip| Some(ip) == self.back(distance))
        };
        (1..=MAX_PERIOD)
            .find(|&period| (1..=period.max(6)).all(|distance| repeats(period, distance)))
    }
}

impl StackPrinter {
    pub fn new() -> Self {
        let path = LatestPath { module: None, bytes: ArrayVec::new() };
        Self { modules: ArrayVec::new(), name: [0; 16 << 10], path }
    }

    pub fn print(&mut self, mut cursor: UnwindCursor, out: &mut Output<'_>) {
        // A stack that has overflowed can have millions of frames.
        let allow = out.allow;
        let show_progress = |number: usize| {
            if number % 4096 == 4095 {
                allow(Duration::ZERO);
            }
        };
        let count_from = |cursor: &UnwindCursor| {
            cursor
                .clone()
                .frames()
                .enumerate()
                .inspect(|&(number, _)| show_progress(number))
                .count()
        };
        let mut total = None;
        let (mut history, mut printed, mut next_to_print) = (History::default(), 0, 0);
        // While frames are being left out, the cycle that they all go through, if they do.
        let mut cycle = None;
        let end_gap =
            |first: usize, end: usize, cycle: Option<usize>, out: &mut Output<'_>| match cycle {
                _ if first == end => {}
                Some(period) => {
                    writeln!(out, "    ... frames {first} to {} repeat the last {period}", end - 1)
                }
                None => writeln!(out, "    ... frames {first} to {} are left out", end - 1),
            };
        for number in 0.. {
            let repeats = cycle.is_some_and(|period| history.back(period) == Some(cursor.ip()));
            let is_surplus = printed >= INNERMOST
                && number + OUTERMOST < *total.get_or_insert_with(|| number + count_from(&cursor));
            history.push(cursor.ip());
            show_progress(number);
            if !repeats && is_surplus {
                cycle = None;
            } else if !repeats {
                end_gap(next_to_print, number, cycle, out);
                self.print_frame(number, &cursor, out);
                (cycle, printed, next_to_print) = (history.period(), printed + 1, number + 1);
            }
            let step = cursor.step();
            if step != Ok(true) {
                end_gap(next_to_print, number + 1, cycle, out);
                if let Err(error) = step {
                    writeln!(out, "    ... the walk stops here: {error}");
                }
                return;
            }
        }
    }

    fn print_frame(&mut self, number: usize, cursor: &UnwindCursor, out: &mut Output<'_>) {
        let mut line = cursor.frame().line(number);
        let module = cursor.module();
        if let Ok(module) = &module {
            self.note(module);
        }
        let name = cursor.proc_name(&mut self.name).map(WithOffset);
        if let Ok(name) = &name {
            line = line.name(name);
        }
        if let Ok(module) = module {
            line = line.module(self.path.of(&module), module.relative_address(cursor.ip()));
        }
        writeln!(out, "{line}");
    }

    /// True if it is new.
    fn note(&mut self, module: &Module) -> bool {
        let start = module.range().start;
        self.modules
            .binary_search(&start)
            .is_err_and(|at| self.modules.try_insert(at, start).is_ok())
    }

    /// They go ahead of a stack, so that a report which is cut short has them too.
    pub fn print_new_build_ids(&mut self, cursor: &UnwindCursor, out: &mut Output<'_>) {
        for frame in cursor.clone().frames().map_while(Result::ok).take(4 * INNERMOST) {
            if let Ok(module) = Module::find(frame.lookup_address(), Access::InPlace)
                && self.note(&module)
            {
                self.path.print_build_id(&module, out);
            }
        }
    }

    pub fn print_build_ids(&mut self, out: &mut Output<'_>) {
        writeln!(out);
        for module in
            self.modules.drain(..).filter_map(|start| Module::find(start, Access::InPlace).ok())
        {
            self.path.print_build_id(&module, out);
        }
    }
}

/// Neighbouring frames are mostly in the same module, and a path can take system calls.
struct LatestPath {
    module: Option<Module>,
    bytes: ArrayVec<u8, { libc::PATH_MAX as usize }>,
}

impl LatestPath {
    fn print_build_id(&mut self, module: &Module, out: &mut Output<'_>) {
        let path = Text::path(self.of(module));
        match module.build_id() {
            Some(id) => writeln!(out, "build-id {} [{path}]", Hex(id)),
            None => writeln!(out, "build-id none [{path}]"),
        }
        (out.allow)(Duration::ZERO);
    }

    fn of(&mut self, module: &Module) -> &Path {
        if self.module.as_ref() != Some(module) {
            self.module = Some(module.clone());
            self.bytes = ArrayVec::from([b'?'; libc::PATH_MAX as usize]);
            let len = module
                .path_by(Access::InPlace, &mut self.bytes)
                .map_or(1, |path| path.as_os_str().len());
            self.bytes.truncate(len);
        }
        OsStr::from_bytes(&self.bytes).as_ref()
    }
}

struct WithOffset<'a>(ProcName<'a>);

impl fmt::Display for WithOffset<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = if self.0.is_truncated() { "..." } else { "" };
        write!(f, "{}{more}+{:#x}", demangle(self.0.raw()), self.0.offset())
    }
}
