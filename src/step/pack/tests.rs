//! Every row of the system's libraries against gimli's, and every packed rule against its row.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use object::{Object, ObjectSection};

use crate::aarch64::Aarch64;
use crate::arch::{Arch, CfaRule, RegisterRule, Row, Rule};
use crate::cfi::{Bytes, FdeIndex, Table};
use crate::registers::Register;
use crate::x86_64::X86_64;

/// What a row says of a register, if it mentions it.
fn rule_of<A: Arch>(row: &Row<A>, register: Register) -> Option<RegisterRule> {
    row.described.contains(register).then(|| row.registers[register.index()])
}

#[derive(Default)]
struct Counts {
    rows: usize,
    links: usize,
    whole: usize,
}

fn library_directory(arch: &str) -> PathBuf {
    let candidates = [format!("/usr/lib/{arch}-linux-gnu"), format!("/usr/{arch}-linux-gnu/lib")];
    let found =
        candidates.iter().map(PathBuf::from).find(|directory| directory.join("libc.so.6").exists());
    found.unwrap_or_else(|| panic!("no C library for {arch}: tests/run installs it"))
}

fn check_system_libraries<A: Arch>(arch: &str, loader: &str) {
    for name in ["libc.so.6", "libm.so.6", "libstdc++.so.6", loader] {
        let Counts { rows, links, whole } = check_file::<A>(&library_directory(arch).join(name));
        println!(
            "figure: {arch} {name}: {rows} rows, {links} pack for a trace, {whole} for a cursor"
        );
        assert!(rows > 500 && whole * 100 >= rows * 95);
    }
}

fn check_file<A: Arch>(path: &Path) -> Counts {
    let data = std::fs::read(path).unwrap();
    let file = object::File::parse(&*data).unwrap();
    let [frames, header] =
        [".eh_frame", ".eh_frame_hdr"].map(|name| file.section_by_name(name).unwrap());
    let bytes = |section: &object::Section| (section.address(), section.data().unwrap().to_vec());
    let ((frames_address, frames), (header_address, header)) = (bytes(&frames), bytes(&header));

    let ours = Bytes::new(frames_address, &frames);
    let (found_at, linkers) = FdeIndex::from_header(Bytes::new(header_address, &header)).unwrap();
    assert_eq!(found_at, frames_address);
    let mut words = vec![0; FdeIndex::words_to_build(ours)];
    let count = FdeIndex::build(ours, 0, &mut words);
    let tables = [linkers.unwrap(), FdeIndex::built(ours, 0, &words[..count])]
        .map(|search| Table { frames: ours, search, bias: 0 });

    let mut section = EhFrame::new(&frames, LittleEndian);
    section.set_vendor(gimli::Vendor::AArch64);
    let bases = BaseAddresses::default().set_eh_frame(frames_address);
    let (mut context, mut counts) = (UnwindContext::new(), Counts::default());
    let mut entries = section.entries(&bases);
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(fde) = entry else { continue };
        let fde = fde.parse(EhFrame::cie_from_offset).unwrap();
        let mut rows = fde.rows(&section, &bases, &mut context).unwrap();
        while let Some(expected) = rows.next_row().unwrap() {
            let (first, end) =
                (expected.start_address(), expected.end_address().min(fde.end_address()));
            if first >= end {
                continue;
            }
            for (table, address) in tables.iter().zip([first, end - 1]) {
                let mut row = Row::<A>::default();
                assert_eq!(
                    table.fill_row(address, &mut row),
                    Ok(fde.initial_address()..fde.end_address())
                );
                assert_eq!(
                    row.return_address.dwarf_number(),
                    fde.cie().return_address_register().0
                );
                assert_eq!(row.is_signal_frame, fde.is_signal_trampoline());
                compare(&row, expected, &format!("{}+{address:#x}", path.display()));
                if address == first && std::ptr::eq(table, &tables[0]) {
                    count_packing(&row, &mut counts);
                }
            }
        }
    }
    counts
}

fn compare<A: Arch>(row: &Row<A>, expected: &UnwindTableRow<usize>, place: &str) {
    let range = |expression: gimli::UnwindExpression<usize>| {
        expression.offset..expression.offset + expression.length
    };
    let cfa_agrees = match (row.cfa, expected.cfa()) {
        (
            CfaRule::Offset { base, offset },
            &gimli::CfaRule::RegisterAndOffset { register, offset: theirs },
        ) => (base.dwarf_number(), offset) == (register.0, theirs),
        (CfaRule::Expression(span), &gimli::CfaRule::Expression(theirs)) => {
            span.range() == range(theirs)
        }
        _ => false,
    };
    assert!(cfa_agrees, "{place}: {:?} against {:?}", row.cfa, expected.cfa());
    for &register in A::REGISTERS {
        use gimli::RegisterRule as Theirs;
        let (ours, theirs) =
            (rule_of(row, register), expected.register(gimli::Register(register.dwarf_number())));
        let agrees = match (ours, theirs.clone()) {
            (None, None) => {
                row.registers[A::REGISTERS.iter().position(|&other| other == register).unwrap()]
                    == RegisterRule::SameValue
            }
            (Some(RegisterRule::Undefined), Some(Theirs::Undefined))
            | (Some(RegisterRule::SameValue), Some(Theirs::SameValue)) => true,
            (Some(RegisterRule::Offset(ours)), Some(Theirs::Offset(theirs)))
            | (Some(RegisterRule::ValOffset(ours)), Some(Theirs::ValOffset(theirs))) => {
                i64::from(ours) == theirs
            }
            (Some(RegisterRule::Register(ours)), Some(Theirs::Register(theirs))) => {
                ours.dwarf_number() == theirs.0
            }
            (Some(RegisterRule::Expression(ours)), Some(Theirs::Expression(theirs)))
            | (Some(RegisterRule::ValExpression(ours)), Some(Theirs::ValExpression(theirs))) => {
                ours.range() == range(theirs)
            }
            _ => false,
        };
        assert!(agrees, "{place}: {register} is {ours:?} against {theirs:?}");
    }
}

/// A packed rule must say all that its row does, and nothing else.
fn count_packing<A: Arch>(row: &Row<A>, counts: &mut Counts) {
    let (link, saves) = super::pack(row, true);
    counts.rows += 1;
    if link == Rule::UNPACKED {
        return;
    }
    counts.links += 1;
    let unpacked = A::link(link);
    let (base, offset) = match unpacked.from_fp {
        true => (A::FP, unpacked.above_fp as i64),
        false => (A::SP, unpacked.above_sp as i64),
    };
    assert_eq!(row.cfa, CfaRule::Offset { base, offset });
    let mut depths = vec![(row.return_address, unpacked.ip), (A::FP, unpacked.fp)];
    let is_whole = saves != Rule::UNPACKED;
    if is_whole {
        counts.whole += 1;
        let mask = A::saves(link, saves, |register, depth| depths.push((register, depth)));
        let saved = depths[2..].iter().filter(|(_, save)| save.is_saved);
        assert_eq!(
            HashSet::<Register>::from_iter(mask.iter::<A>()),
            saved.map(|&(register, _)| register).collect()
        );
    }
    for &register in A::REGISTERS {
        let save = depths.iter().find(|&&(saved, _)| saved == register).map(|&(_, save)| save);
        let expected = rule_of(row, register).unwrap_or(RegisterRule::SameValue);
        match save {
            None if !is_whole => {}
            Some(save) if save.is_saved => {
                assert_eq!(expected, RegisterRule::Offset(-(save.depth as i32)), "{register}")
            }
            _ => assert_eq!(expected, RegisterRule::SameValue, "{register}"),
        }
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs x86-64's libraries: tests/run")]
fn x86_64_rows_equal_gimlis() {
    check_system_libraries::<X86_64>("x86_64", "ld-linux-x86-64.so.2");
}

#[test]
#[cfg_attr(not(target_arch = "aarch64"), ignore = "needs aarch64's libraries: tests/run")]
fn aarch64_rows_equal_gimlis() {
    check_system_libraries::<Aarch64>("aarch64", "ld-linux-aarch64.so.1");
}

#[test]
fn the_rows_that_rustc_writes_equal_gimlis() {
    #[cfg(target_arch = "aarch64")]
    use Aarch64 as Native;
    #[cfg(target_arch = "x86_64")]
    use X86_64 as Native;
    let Counts { rows, links, whole } = check_file::<Native>(&std::env::current_exe().unwrap());
    println!(
        "figure: this test's executable: {rows} rows, {links} pack for a trace, {whole} for a cursor"
    );
    assert!(whole * 100 >= rows * 95);
}
