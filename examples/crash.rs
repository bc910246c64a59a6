//! Crashes on purpose, while another thread waits.

use std::hint::black_box;

struct Order {
    quantity: u32,
}

#[inline(never)]
fn total(order: *const Order) -> u32 {
    // SAFETY: It is not: this is the bug.
    unsafe { (&raw const (*order).quantity).read_volatile() }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    unwind_cursor::crash::install()?;

    let worker = std::thread::Builder::new().name("worker".into());
    worker.spawn(std::thread::park)?;
    std::thread::sleep(std::time::Duration::from_millis(50));
    println!("{}", total(black_box(std::ptr::without_provenance(16))));
    Ok(())
}
