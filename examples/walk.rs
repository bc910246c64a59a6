//! Prints its own stack, with names and callee-saved registers.

use std::hint::black_box;

use unwind_cursor::{Error, UnwindCursor, getcontext, native};

#[inline(never)]
fn print_stack() -> Result<(), Error> {
    let mut cursor = UnwindCursor::new(&getcontext());
    let mut buffer = [0; 4096];
    for number in 0.. {
        print!("#{number:<2} {:#014x}  ", cursor.ip());
        match cursor.proc_name(&mut buffer) {
            Ok(name) => println!("{name}+{:#x}", name.offset()),
            Err(_) => {
                let module = cursor.module()?;
                let path = module.path(&mut buffer)?.display();
                println!("{path}+{:#x}", module.relative_address(cursor.ip()));
            }
        }
        print!("    sp={:#x}", cursor.sp());
        for &register in native::CALLEE_SAVED {
            if let Ok(value) = cursor.get_reg(register) {
                print!(" {register}={value:#x}");
            }
        }
        println!();
        if !cursor.step()? {
            break;
        }
    }
    Ok(())
}

#[inline(never)]
fn descend(levels: u32) -> Result<(), Error> {
    // `black_box` keeps the calls from becoming jumps.
    black_box(if levels == 0 { print_stack() } else { descend(levels - 1) })
}

fn main() -> Result<(), Error> {
    descend(black_box(2))
}
