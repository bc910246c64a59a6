//! Any bytes as a symbol table and its strings.

#![no_main]

use object::LittleEndian as Le;
use unwind_cursor::__internals::{ElfSymbol, SymbolIndex};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let count = data.len() / size_of::<ElfSymbol>();
    let Ok((symbols, _)) = object::slice_from_bytes::<ElfSymbol>(data, count) else { return };
    let mut words = vec![0; SymbolIndex::words_to_build(symbols, data)];
    SymbolIndex::build(symbols, data, &|index| Some(u64::from(index) << 8), 0, &mut words);
    let index = SymbolIndex::built(&words).expect("it has just been built");
    for symbol in symbols {
        let (start, size) = (symbol.st_value.get(Le), symbol.st_size.get(Le));
        for address in [0, 1, size / 2, size, u64::MAX].map(|offset| start.wrapping_add(offset)) {
            let Some(found) = index.find(address) else { continue };
            assert!(found.start <= address);
            assert!(found.size == 0 || address - found.start < found.size);
        }
    }
});
