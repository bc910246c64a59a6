//! What the kernel says of the running program.

use object::LittleEndian as Le;
use object::elf;

use super::image::Image;
use super::sys::{PAGE, auxiliary_value};
use crate::sync::SeqLock;

/// Facts that never change, but are too slow to work out on every walk.
#[derive(Clone, Copy)]
pub(super) struct Program {
    pub image: Image,
    pub start: u64,
    pub end: u64,
    /// The address of the vDSO's ELF header, or zero.
    pub vdso: u64,
    /// The address of the loader's `r_debug`, or zero.
    pub debug: u64,
}

static PROGRAM: SeqLock<7> = SeqLock::new();

impl Program {
    #[inline]
    pub fn get() -> Self {
        match PROGRAM.read() {
            Some([bias, segments, count, start, end, vdso, debug]) if segments != 0 => {
                // SAFETY: `inspect` stored these, and the executable is never unloaded.
                let image = unsafe { Image::new(bias, segments, count as usize) };
                Self { image, start, end, vdso, debug }
            }
            _ => Self::inspect(),
        }
    }

    #[cold]
    #[inline(never)]
    fn inspect() -> Self {
        let (segments, count) = (auxiliary_value(libc::AT_PHDR), auxiliary_value(libc::AT_PHNUM));
        // SAFETY: These are the executable's headers. Nothing is read through the bias until it is right.
        let mut image = unsafe { Image::new(0, segments, count as usize) };
        image.bias = match image.find(elf::PT_PHDR) {
            Some(table) => segments.wrapping_sub(table.p_vaddr.get(Le)),
            // A static program may lack that entry. Its headers share the first page with the ELF header.
            None => (segments & !(PAGE - 1)).wrapping_sub(image.header_address().unwrap_or(0)),
        };
        let std::ops::Range { start, end } = image.range();
        let (vdso, debug) =
            (auxiliary_value(libc::AT_SYSINFO_EHDR), image.dynamic(elf::DT_DEBUG).unwrap_or(0));
        PROGRAM.write(&[image.bias, segments, count, start, end, vdso, debug]);
        Self { image, start, end, vdso, debug }
    }
}
