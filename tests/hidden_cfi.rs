//! Judges the frames that are read from instructions against the CFI that the reader never sees.
//!
//! The arguments are pairs: the least percentage of call sites that must be right, and an ELF file
//! of either architecture. objdump says where the instructions are. With `LIST=1`, each place that
//! is not right is printed. `SAMPLE` says about how many of a file's calls, and of its instructions, are judged.

use std::process::Command;
use std::time::{Duration, Instant};

use object::{Object, ObjectSection, ObjectSegment};
use unwind_cursor::__internals::{
    Bytes, CfaRule, Code, FdeIndex, RegisterRule, Row, Shape, Table, shape,
};
use unwind_cursor::{Architecture, aarch64::Aarch64, x86_64::X86_64};

fn sample_size() -> usize {
    std::env::var("SAMPLE").map_or(6_000, |size| size.parse().expect("SAMPLE is a number"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Right,
    /// The caller's address and stack pointer are right, but a saved register is not.
    WrongRegister,
    /// The two measure the CFA from different registers, and agree on the rest.
    OtherBase,
    NoAnswer,
    Wrong,
}

#[derive(Default)]
struct Tally {
    counts: [usize; 5],
    times: Vec<Duration>,
}

impl Tally {
    fn percent(&self, verdict: Verdict) -> f64 {
        100.0 * self.counts[verdict as usize] as f64 / self.times.len() as f64
    }

    fn print(&mut self, name: &str, what: &str) {
        use Verdict::*;
        let [right, register, other, none, wrong] =
            [Right, WrongRegister, OtherBase, NoAnswer, Wrong].map(|it| self.percent(it));
        self.times.sort();
        let (count, times) = (self.times.len(), &self.times);
        println!(
            "figure: {name}, {count} {what}: {right:.2}% right, {register:.2}% with a wrong register, \
             {other:.2}% not comparable, {none:.2}% without an answer, {wrong:.3}% wrong; \
             median {:.1?}, 99th percentile {:.1?}",
            times[count / 2],
            times[count * 99 / 100]
        );
    }
}

struct Line {
    address: u64,
    end: u64,
    is_call: bool,
}

/// The instructions of `.text`, but for padding.
fn disassemble(tool: &str, path: &str) -> Vec<Line> {
    let arguments = ["--disassemble", "--wide", "--section=.text", path];
    let listing = support::process::succeed(Command::new(tool).args(arguments));
    let parse = |line: &str| {
        let [address, bytes, text] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
            return None;
        };
        let address = u64::from_str_radix(address.trim().strip_suffix(':')?, 16).ok()?;
        let end = address + bytes.bytes().filter(u8::is_ascii_hexdigit).count() as u64 / 2;
        let has = |names: &[&str]| text.split_whitespace().any(|word| names.contains(&word));
        let is_padding = has(&["nop", "nopw", "nopl", "%ax,%ax", "int3", "udf", ".inst", "(bad)"]);
        (!is_padding).then_some(Line { address, end, is_call: has(&["call", "bl", "blr"]) })
    };
    listing.lines().filter_map(parse).collect()
}

/// `None` where the CFI is not that of a plain frame.
fn judge<A: Architecture>(
    shape: Option<Shape<A>>,
    row: &Row<A>,
    is_exact: bool,
) -> Option<Verdict> {
    let CfaRule::Offset { base, offset } = row.cfa else { return None };
    let return_address = row.rule(row.return_address);
    if ![A::SP, A::FP].contains(&base) || return_address == RegisterRule::Undefined {
        return None;
    }
    let Some(shape) = shape else { return Some(Verdict::NoAnswer) };
    // At an interrupted instruction, a register can be both in its slot and still itself.
    let agrees = |ours: RegisterRule, truth: RegisterRule| {
        ours == truth || (is_exact && [ours, truth].contains(&RegisterRule::SameValue))
    };
    // A frame pointer points at its own slot.
    let record = match row.rule(A::FP) {
        _ if base == A::FP => Some(offset),
        RegisterRule::Offset(slot) => Some(-i64::from(slot)),
        _ => None,
    };
    let by_sp = shape.above_sp.filter(|_| base == A::SP).map(|size| offset == size.into());
    let by_fp = shape.above_fp.map(|size| record.is_none_or(|record| record == size.into()));
    let is_wrong = |register| {
        let ours = shape.rule(register);
        ours != RegisterRule::Undefined && !agrees(ours, row.rule(register))
    };
    Some(match (by_sp, by_fp) {
        _ if !agrees(shape.rule(A::IP), return_address) => Verdict::Wrong,
        (Some(false), None) | (_, Some(false)) => Verdict::Wrong,
        // The function has a frame, though the shape says that it has none.
        (None, None) if shape.rule(A::FP) == RegisterRule::SameValue => Verdict::Wrong,
        _ if A::callee_saved().any(is_wrong) => Verdict::WrongRegister,
        (None, None) => Verdict::OtherBase,
        _ => Verdict::Right,
    })
}

fn check<A: Architecture>(file: &object::File<'_>, path: &str, objdump: &str) -> Tally {
    let section = |name: &str| file.section_by_name(name).expect(name);
    let bytes = |name: &str| Bytes::new(section(name).address(), section(name).data().unwrap());
    let search = FdeIndex::from_header(bytes(".eh_frame_hdr")).unwrap().1.unwrap();
    let table = Table { frames: bytes(".eh_frame"), search, bias: 0 };

    let text = section(".text").address();
    let segment = file.segments().find(|it| text.wrapping_sub(it.address()) < it.size()).unwrap();
    let (start, data) = (segment.address(), segment.data().unwrap());
    let read = |address: u64| {
        Some(u64::from_le_bytes(*data.get((address - start) as usize..)?.first_chunk()?))
    };
    let code = Code { range: start..start + data.len() as u64, read: &read };

    let lines = disassemble(objdump, path);
    let (mut calls, mut instructions) = (Tally::default(), Tally::default());
    let (mut random, most) = (fastrand::Rng::with_seed(1), sample_size());
    let call_count = lines.iter().filter(|line| line.is_call).count();
    let is_listed = std::env::var_os("LIST").is_some();
    for line in &lines {
        let mut row = Row::<A>::default();
        if table.fill_row(line.address, &mut row).is_err() {
            continue;
        }
        let end = A::decode(line.address, read).map(|instruction| instruction.end);
        assert_eq!(end, Some(line.end), "the length at {path}+{:#x}", line.address);
        let add = |tally: &mut Tally, address: u64, is_exact: bool| {
            let began = Instant::now();
            let shape = shape::<A>(&code, address, is_exact);
            let time = began.elapsed();
            let Some(verdict) = judge(shape, &row, is_exact) else { return };
            tally.counts[verdict as usize] += 1;
            tally.times.push(time);
            if is_listed && ![Verdict::Right, Verdict::OtherBase].contains(&verdict) {
                let ours = shape.map(|shape| (shape.above_sp, shape.above_fp));
                let kind = if is_exact { "at" } else { "after" };
                println!("{verdict:?} {kind} {path} {address:#x}: {ours:?} for {:?}", row.cfa);
            }
        };
        if line.is_call && random.usize(..call_count) < most {
            add(&mut calls, line.end, false);
        }
        if random.usize(..lines.len()) < most {
            add(&mut instructions, line.address, true);
        }
    }
    let name = format!("{:?} {}", file.architecture(), path.rsplit('/').next().unwrap());
    calls.print(&name, "call sites");
    instructions.print(&name, "instructions");
    calls
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    assert!(arguments.len() >= 2, "tests/hidden-cfi gives the arguments");
    let meets_targets = |[least, path]: &[String; 2]| {
        let data = std::fs::read(path).expect(path);
        let file = object::File::parse(&*data).unwrap();
        let calls = match file.architecture() {
            object::Architecture::X86_64 => {
                check::<X86_64>(&file, path, "x86_64-linux-gnu-objdump")
            }
            _ => check::<Aarch64>(&file, path, "aarch64-linux-gnu-objdump"),
        };
        calls.percent(Verdict::Right) >= least.parse().unwrap()
            && calls.percent(Verdict::Wrong) <= 0.1
    };
    let failed: Vec<_> = arguments.as_chunks().0.iter().filter(|it| !meets_targets(it)).collect();
    assert!(failed.is_empty(), "these miss their targets: {failed:?}");
}
