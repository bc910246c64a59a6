//! Any bytes as `.eh_frame` and as `.eh_frame_hdr`, for both architectures.

#![no_main]

use unwind_cursor::__internals::{Arch, Bytes, FdeIndex, Row, Table, pack};
use unwind_cursor::{aarch64::Aarch64, x86_64::X86_64};

const SECTION_ADDRESS: u64 = 0x10_0000;

fn read_row<A: Arch>(table: &Table<'_>, address: u64) {
    let mut row = Row::<A>::default();
    if let Ok(procedure) = table.fill_row(address, &mut row) {
        assert!(procedure.contains(&address));
        pack(&row);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let frames = Bytes::new(SECTION_ADDRESS, data);
    let mut words = vec![0; FdeIndex::words_to_build(frames)];
    let count = FdeIndex::build(frames, 0, &mut words);
    let starts = words[..count].iter().map(|&word| u64::from(word as u32));
    assert!(starts.clone().is_sorted());

    let from_header = FdeIndex::from_header(frames).and_then(|(_, search)| search);
    for search in [FdeIndex::built(frames, 0, &words[..count])].into_iter().chain(from_header) {
        for start in starts.clone().take(8).chain([SECTION_ADDRESS]) {
            for address in [0, 5, 40, 3000].map(|offset| start + offset) {
                read_row::<X86_64>(&Table { frames, search, bias: 0 }, address);
                read_row::<Aarch64>(&Table { frames, search, bias: 0 }, address);
            }
        }
    }
});
