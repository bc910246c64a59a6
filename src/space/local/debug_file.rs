//! Finds the separate file that has a stripped module's symbols, in the places that gdb looks in.

use std::ffi::CStr;
use std::io::{Cursor, Write};

use object::LittleEndian as Le;
use object::elf::{SHT_NOTE, SHT_SYMTAB};

use super::access::Access;
use super::file::{self, ModuleFile};
use super::modules::LoadedModule;
use crate::elf::{self, Copies, Sections};
use crate::error::Error;
use crate::sys::{self, File, Scratch};

const ROOT: &[u8] = b"/usr/lib/debug";
const PATH_MAX: usize = libc::PATH_MAX as usize;

/// What the debug file must have.
struct Wanted<'a> {
    /// Empty if the module has none.
    build_id: &'a [u8],
    /// From `.gnu_debuglink`: the file's name, and its CRC.
    link: Option<(&'a [u8], u32)>,
}

/// `stripped` is the module's own file. An error is a shortage that may pass.
#[inline(never)]
pub(super) fn open(
    module: &LoadedModule,
    access: Access,
    stripped: &ModuleFile,
) -> Result<Option<ModuleFile>, Error> {
    let mut scratch = Scratch::new()?;
    let (own_path, rest) = scratch.split_at_mut(PATH_MAX);
    let own_len = match file::path(module, access, own_path) {
        Err(error) if sys::is_shortage(error) => return Err(error),
        len => len.unwrap_or(0),
    };
    let directory_len = own_path[..own_len].iter().rposition(|&byte| byte == b'/');
    search(stripped, directory_len.map(|len| &own_path[..len]), rest)
}

#[inline(never)]
fn search(
    stripped: &ModuleFile,
    directory: Option<&[u8]>,
    buffer: &mut [u8],
) -> Result<Option<ModuleFile>, Error> {
    let (path, rest) = buffer.split_at_mut(PATH_MAX);
    let (notes, link) = rest.split_at_mut(PATH_MAX);
    let build_id = build_id(stripped, notes).unwrap_or_default();
    let wanted = Wanted { build_id, link: debug_link(stripped, link) };
    for place in 0..4 {
        let Some(path) = wanted.path(place, directory, path) else { continue };
        match File::open(path).map(|file| ModuleFile { file }) {
            Ok(file) if wanted.matches(&file)? => return Ok(Some(file)),
            Err(error) if sys::is_shortage(error) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

impl Wanted<'_> {
    /// The path in one of the four places. `directory` is the module's.
    #[inline(never)]
    fn path<'a>(
        &self,
        place: u8,
        directory: Option<&[u8]>,
        buffer: &'a mut [u8],
    ) -> Option<&'a CStr> {
        let mut path = Cursor::new(&mut *buffer);
        let mut add = |parts: &[&[u8]]| parts.iter().try_for_each(|part| path.write_all(part).ok());
        if place == 0 {
            add(&[ROOT, b"/.build-id/"]).filter(|()| !self.build_id.is_empty())?;
            for (index, byte) in self.build_id.iter().enumerate() {
                let digits =
                    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
                add(&[&digits, if index == 0 { b"/" } else { b"" }])?;
            }
            add(&[b".debug\0"])?;
        } else {
            let (root, between): (&[u8], &[u8]) = match place {
                1 => (b"", b"/"),
                2 => (b"", b"/.debug/"),
                _ => (ROOT, b"/"),
            };
            add(&[root, directory?, between, self.link?.0, b"\0"])?;
        }
        CStr::from_bytes_until_nul(buffer).ok()
    }

    /// A build ID spares reading the whole file.
    #[inline(never)]
    fn matches(&self, file: &ModuleFile) -> Result<bool, Error> {
        let has_symbols =
            |sections: Sections<'_>| sections.find(|it| it.sh_type.get(Le) == SHT_SYMTAB);
        if file.with_sections(has_symbols).is_none() {
            return Ok(false);
        }
        let mut scratch = Scratch::new()?;
        if !self.build_id.is_empty() {
            return Ok(build_id(file, &mut scratch) == Some(self.build_id));
        }
        let mut checksum = crc32fast::Hasher::new();
        while let len @ 1.. = file.file.read(&mut scratch)? {
            checksum.update(&scratch[..len]);
        }
        Ok(self.link.is_some_and(|(_, wanted)| wanted == checksum.finalize()))
    }
}

/// By the sections, since a debug file's segments may be empty.
#[inline(never)]
fn build_id<'a>(file: &ModuleFile, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let read = |offset: u64, buffer: &mut [u8]| file.file.read_at(offset, buffer);
    let mut found = None;
    file.with_sections(|sections| {
        sections.find(|section| {
            if section.sh_type.get(Le) == SHT_NOTE {
                let (at, len) = (section.sh_offset.get(Le), section.sh_size.get(Le));
                let notes = Copies::new(buffer, &read);
                let id = elf::build_id_in(&notes, at, len, section.sh_addralign.get(Le));
                found = id.map(|(offset, id)| (offset, id.len()));
            }
            found.is_some()
        })
    })?;
    let (offset, len) = found?;
    read(offset, buffer.get_mut(..len)?).ok().map(|()| &buffer[..len])
}

/// The section has a C string, padding and the CRC.
#[inline(never)]
fn debug_link<'a>(file: &ModuleFile, buffer: &'a mut [u8]) -> Option<(&'a [u8], u32)> {
    let section = file.with_sections(|sections| sections.named(b".gnu_debuglink\0"))?;
    let bytes = buffer.get_mut(..section.sh_size.get(Le) as usize)?;
    file.file.read_at(section.sh_offset.get(Le), bytes).ok()?;
    let name = CStr::from_bytes_until_nul(bytes).ok()?.to_bytes();
    Some((name, u32::from_le_bytes(*bytes.last_chunk()?)))
}
