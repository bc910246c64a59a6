//! One stack of a report, and the modules that all of them have met.

use std::time::Duration;

use arrayvec::ArrayVec;

use super::output::Output;
use crate::text::Text;
use crate::{Module, UnwindCursor, demangle};

/// The longest cycle of calls that is recognised.
const MAX_PERIOD: usize = 32;
/// Recursion without a cycle is cut to so many frames, and then so many of the outermost.
const INNERMOST: usize = 256;
const OUTERMOST: usize = 64;

pub(super) struct StackPrinter {
    modules: ArrayVec<Module, 512>,
    buffer: [u8; 16 << 10],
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
        Self { modules: ArrayVec::new(), buffer: [0; 16 << 10] }
    }

    pub fn print(&mut self, mut cursor: UnwindCursor, out: &mut Output<'_>) {
        // A stack that has overflowed can have millions of frames.
        let allow = out.allow;
        let show_progress = |number: usize| (number % 4096 == 4095).then(|| allow(Duration::ZERO));
        let count_from = |cursor: &UnwindCursor| {
            cursor
                .clone()
                .frames()
                .enumerate()
                .inspect(|&(number, _)| _ = show_progress(number))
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
                return step.map_or_else(
                    |error| writeln!(out, "    ... the walk stops here: {error}"),
                    drop,
                );
            }
        }
    }

    fn print_frame(&mut self, number: usize, cursor: &UnwindCursor, out: &mut Output<'_>) {
        write!(out, "#{number} {:#018x}", cursor.ip());
        if let Ok(name) = cursor.proc_name(&mut self.buffer) {
            let more = if name.is_truncated() { "..." } else { "" };
            write!(out, " {}{more}+{:#x}", demangle(name.raw()), name.offset());
        }
        if let Ok(module) = cursor.module() {
            write!(out, " [{}+{:#x}]", self.path(&module), module.relative_address(cursor.ip()));
            if !self.modules.contains(&module) {
                let _ = self.modules.try_push(module);
            }
        }
        let marks = [
            (cursor.ip_is_exact(), "interrupted"),
            (cursor.is_guessed(), "guessed"),
            (cursor.is_signal_frame(), "signal frame"),
        ];
        marks.iter().filter(|(applies, _)| *applies).for_each(|(_, mark)| write!(out, " ({mark})"));
        writeln!(out);
    }

    fn path(&mut self, module: &Module) -> Text<'_> {
        module.path(&mut self.buffer).map_or(Text(b"?"), Text::path)
    }

    pub fn print_build_ids(&mut self, out: &mut Output<'_>) {
        writeln!(out);
        for module in std::mem::take(&mut self.modules) {
            write!(out, "build-id {}", if module.build_id().is_none() { "none" } else { "" });
            module.build_id().unwrap_or_default().iter().for_each(|byte| write!(out, "{byte:02x}"));
            writeln!(out, " [{}]", self.path(&module));
        }
    }
}
