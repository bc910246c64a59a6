//! What the kernel says of the running program.

use object::LittleEndian as Le;
use object::elf;

use super::image::Image;
use crate::elf::{Segments, dynamic_value};
use crate::error::Error;
use crate::sync::SeqLock;
use crate::sys::{PAGE, auxiliary_value};

/// Facts that never change, but are too slow to work out on every walk.
#[derive(Clone, Copy)]
pub(super) struct Program {
    pub image: Image,
    start: u64,
    end: u64,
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

    /// The kernel leaves the gaps between the program's segments free, so a library may lie there.
    #[inline]
    pub fn holds(&self, address: u64) -> bool {
        let in_file = address.wrapping_sub(self.image.bias);
        (self.start..self.end).contains(&address)
            && self.image.segments.loads().any(|load| Segments::memory_of(load).contains(&in_file))
    }

    /// The address of its ELF header.
    pub fn header(&self) -> u64 {
        let in_file = self.image.segments.header_address();
        in_file.map_or(self.start, |address| address.wrapping_add(self.image.bias))
    }

    #[cold]
    #[inline(never)]
    fn inspect() -> Self {
        let (segments, count) = (auxiliary_value(libc::AT_PHDR), auxiliary_value(libc::AT_PHNUM));
        // SAFETY: These are the executable's headers. Nothing is read through the bias until it is right.
        let mut image = unsafe { Image::new(0, segments, count as usize) };
        image.bias = match image.segments.find(elf::PT_PHDR) {
            Some(table) => segments.wrapping_sub(table.p_vaddr.get(Le)),
            // A static program may lack that entry. Its headers share the first page with the ELF header.
            None => {
                (segments & !(PAGE - 1)).wrapping_sub(image.segments.header_address().unwrap_or(0))
            }
        };
        let read = |address: u64, buffer: &mut [u8]| {
            let bytes = image.bytes_from(address).and_then(|rest| rest.data().get(..buffer.len()));
            buffer.copy_from_slice(bytes.ok_or(Error::UnreadableMemory(address))?);
            Ok(())
        };
        let debug = dynamic_value(image.segments, image.bias, &read, elf::DT_DEBUG).unwrap_or(0);
        let std::ops::Range { start, end } = image.loaded(image.segments.extent());
        let vdso = auxiliary_value(libc::AT_SYSINFO_EHDR);
        PROGRAM.write(&[image.bias, segments, count, start, end, vdso, debug]);
        Self { image, start, end, vdso, debug }
    }
}
