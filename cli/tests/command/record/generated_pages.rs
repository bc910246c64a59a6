//! The pages of generated code that are kept.

#[path = "../../../src/record/memory.rs"]
#[expect(dead_code)]
mod memory;
#[path = "../../../src/record/pages.rs"]
mod pages;

use support::fixture::Mapping;

#[test]
#[ignore = "needs process_vm_readv: tests/run"]
fn real_kernel_a_page_outlives_its_mapping_until_another_takes_its_place() {
    let (mapping, pages) = (Mapping::new(1 << 16), pages::Pages::default());
    let address = mapping.start + 4092;
    let read = |pages: &pages::Pages| {
        // No page is taken to be fresh for so long.
        std::thread::sleep(std::time::Duration::from_millis(2));
        let mut word = [0; 8];
        pages.read(std::process::id(), address, &mut word).map(|()| word)
    };
    for word in [*b"original", *b"replaced"] {
        mapping.write(address, &word);
        assert_eq!(read(&pages), Some(word));
    }
    mapping.protect(libc::PROT_NONE);
    pages.forget(mapping.start + 8192..mapping.start + 12288);
    assert_eq!(read(&pages), Some(*b"replaced"));
    pages.forget(mapping.start + 4096..mapping.start + 8192);
    assert_eq!(read(&pages), None);
}
