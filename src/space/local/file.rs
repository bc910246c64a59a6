//! The way from a module to its file. Whatever is opened is checked against the module's memory.

use std::ffi::CStr;

use object::LittleEndian as Le;
use object::elf::PF_W;

use super::access::Access;
use super::kernel_maps::{self, EXECUTABLE, Link, Target};
use super::link_maps::LinkMap;
use super::memory::Memory;
use super::modules::LoadedModule;
use super::program::Program;
use crate::elf::{self, Copies, Header, Identity, Sections, Segments, Source};
use crate::error::Error;
use crate::sys::{self, File, FileStamp, Scratch};

/// An open file that is known to be the loaded one.
pub(super) struct ModuleFile {
    pub file: File,
}

impl ModuleFile {
    /// `Ok(None)` if the file is out of reach. An error is a shortage that may pass.
    #[inline(never)]
    pub fn open(module: &LoadedModule, access: Access) -> Result<Option<Self>, Error> {
        if module.header == Program::get().vdso {
            return Ok(None);
        }
        let (access, mut path) = (module.access(access), Scratch::new()?);
        let opened = access.with_source(|memory| {
            let (header, segments) =
                (elf::header(memory, module.header)?, module.segments(memory)?);
            let build_id = module.build_id(memory);
            Some(Wanted { module, access, header, segments, build_id, inode: None }.open(&mut path))
        });
        Ok(opened.transpose()?.flatten().map(|file| Self { file }))
    }

    /// That of its object, if the `module` has no build ID.
    #[inline(never)]
    pub fn identity(&self, module: &LoadedModule) -> Option<Identity> {
        Some(Identity::by_file(module.content, &self.file.stamp().ok()?))
    }

    #[inline]
    pub fn with_sections<T>(&self, body: impl FnOnce(Sections<'_>) -> Option<T>) -> Option<T> {
        let read = |offset: u64, buffer: &mut [u8]| self.file.read_at(offset, buffer);
        let mut header = [0; size_of::<Header>()];
        let sections = Sections::new(elf::header(&Copies::new(&mut header, &read), 0)?, &read);
        body(sections)
    }
}

/// What the right file must have.
struct Wanted<'a> {
    module: &'a LoadedModule,
    access: Access,
    header: &'a Header,
    segments: Segments<'a>,
    build_id: Option<&'a [u8]>,
    /// Without a build ID, only this tells the file from a rebuilt one.
    inode: Option<u64>,
}

/// Where a path to a module's file can come from.
#[derive(Clone, Copy)]
enum Route {
    /// It works even if the program has been deleted, but may lead to the loader or an emulator.
    Executable(&'static CStr),
    /// What was given to `execve` or the loader. It may be relative to a directory that we have left.
    AsStarted,
    /// The path that the kernel knows, which follows renames.
    Kernel,
    /// It works even if the library has been deleted or is outside our root, but takes privileges.
    Mapping,
}

impl Wanted<'_> {
    fn open(&mut self, buffer: &mut [u8]) -> Result<Option<File>, Error> {
        use Route::*;
        const ROUTES: [Route; 5] =
            [Executable(EXECUTABLE[0]), Executable(EXECUTABLE[1]), AsStarted, Kernel, Mapping];
        if self.build_id.is_none() {
            let mapping = kernel_maps::find(self.segments, self.module.bias, buffer)?;
            self.inode = mapping.map(|mapping| mapping.inode);
        }
        for &route in &ROUTES {
            match self.open_by(route, buffer) {
                Ok(Some(file)) if self.matches(&file)? => return Ok(Some(file)),
                Err(error) if sys::is_shortage(error) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn open_by(&self, route: Route, buffer: &mut [u8]) -> Result<Option<File>, Error> {
        let len = match route {
            Route::Executable(link) if self.module.is_program() => {
                return File::open(link).map(Some);
            }
            Route::Executable(_) => None,
            Route::AsStarted => path_as_started(self.module, self.access, buffer),
            Route::Kernel => kernel_maps::path(self.segments, self.module.bias, buffer),
            Route::Mapping => match kernel_maps::find(self.segments, self.module.bias, buffer)? {
                Some(mapping) => return File::open(Link::to(mapping.range).as_c_str()).map(Some),
                None => None,
            },
        };
        len.map(|_| File::open(c_string(buffer))).transpose()
    }

    #[inline(never)]
    fn matches(&self, file: &File) -> Result<bool, Error> {
        let read = |offset: u64, buffer: &mut [u8]| file.read_at(offset, buffer);
        let mut scratch = Scratch::new()?;
        let stored: &dyn Source = &Copies::new(&mut scratch, &read);
        let holds =
            |offset: u64, bytes: &[u8]| stored.bytes(offset, bytes.len() as u64) == Some(bytes);
        if !holds(0, object::bytes_of(self.header))
            || !holds(self.header.e_phoff.get(Le), object::bytes_of_slice(self.segments.0))
        {
            return Ok(false);
        }
        match (self.build_id, self.inode) {
            (Some(id), _) => Ok(self.segments.stored_build_id(stored) == Some(id)),
            (None, Some(inode)) => Ok(file.stamp().is_ok_and(|stamp| stamp.inode == inode)),
            (None, None) => self.has_same_constants(file),
        }
    }

    /// Without a build ID and without `/proc`, all that can be compared is compared.
    #[inline(never)]
    fn has_same_constants(&self, file: &File) -> Result<bool, Error> {
        let mut scratch = Scratch::new()?;
        let half = scratch.len() / 2;
        let (stored, loaded) = scratch.split_at_mut(half);
        for load in self.segments.loads().filter(|load| !Segments::has(load, PF_W)) {
            let (start, size) =
                (load.p_vaddr.get(Le).wrapping_add(self.module.bias), load.p_filesz.get(Le));
            for done in (0..size).step_by(half) {
                let len = half.min((size - done) as usize);
                if file
                    .read_at(load.p_offset.get(Le).wrapping_add(done), &mut stored[..len])
                    .is_err()
                    || self.access.read(start.wrapping_add(done), &mut loaded[..len]).is_err()
                    || stored[..len] != loaded[..len]
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// Copies the path by which the module was loaded, with a NUL, and returns its length.
fn path_as_started(module: &LoadedModule, access: Access, buffer: &mut [u8]) -> Option<usize> {
    let read = |buffer: &mut [u8]| {
        let name = if module.is_program() {
            sys::auxiliary_value(libc::AT_EXECFN)
        } else {
            LinkMap::at(module.link_map, &Memory::default(), access)?.name
        };
        let len = access.read_string(name, buffer).filter(|&len| len > 0)?;
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Some((len, buffer[..len].iter().fold(name, mix)))
    };
    let (len, digest) = read(buffer)?;
    // A library that has gone and come back meanwhile may have left other text where its name was.
    (access == Access::InPlace || read(buffer)? == (len, digest)).then_some(len)
}

fn c_string(buffer: &[u8]) -> &CStr {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default()
}

/// The identity of a module's object. `None` if it has no build ID, and its file is out of reach.
#[inline]
pub(super) fn identity(module: &mut LoadedModule, access: Access) -> Option<Identity> {
    if module.has_build_id() {
        Some(Identity(module.content))
    } else if module.is_permanent() {
        // Nothing else will ever be at its address.
        Some(Identity::by_file(module.content, &module.header))
    } else {
        stamp(module, access).map(|_| Identity(module.file_identity))
    }
}

/// The stamp of a module's file. That is opened and checked only when the stamp has changed.
#[inline(never)]
pub(super) fn stamp(module: &mut LoadedModule, access: Access) -> Option<FileStamp> {
    match unchecked_stamp(module, access) {
        Ok(stamp) if Identity::by_file(module.content, &stamp).0 == module.file_identity => {
            return Some(stamp);
        }
        Err(Error::NoModule(_)) => return None,
        _ => {}
    }
    let stamp = ModuleFile::open(module, access).ok()??.file.stamp().ok()?;
    module.file_identity = Identity::by_file(module.content, &stamp).0;
    module.remember();
    Some(stamp)
}

/// [`Error::NoModule`] says that the file has been deleted, and is out of reach.
#[inline(never)]
fn unchecked_stamp(module: &LoadedModule, access: Access) -> Result<FileStamp, Error> {
    let (mut path, gone) = (Scratch::new()?, Error::NoModule(module.header));
    let link = access
        .with_source(|memory| Link::to_first(module.segments(memory)?, module.bias))
        .ok_or(gone)?;
    match link.read(&mut path) {
        Some(Target::Present(_)) => {}
        Some(Target::Deleted) => return FileStamp::at(link.as_c_str()).or(Err(gone)),
        None => {
            _ = path_as_started(module, access, &mut path).ok_or(Error::System(libc::ENOENT))?
        }
    }
    FileStamp::at(c_string(&path))
}

/// Copies the best path for a module into `buffer`, and returns its length.
#[inline(never)]
pub(super) fn path(
    module: &LoadedModule,
    access: Access,
    buffer: &mut [u8],
) -> Result<usize, Error> {
    let mut scratch = Scratch::new()?;
    let path = if module.header == Program::get().vdso {
        b"[vdso]"
    } else {
        let len = best_path(module, module.access(access), &mut scratch);
        &scratch[..len.ok_or(Error::System(libc::ENOENT))?]
    };
    buffer.get_mut(..path.len()).ok_or(Error::BufferTooSmall(path.len()))?.copy_from_slice(path);
    Ok(path.len())
}

fn best_path(module: &LoadedModule, access: Access, buffer: &mut [u8]) -> Option<usize> {
    // What `execve` was given may be a script, or the loader.
    let is_program = module.is_program();
    if !is_program
        && let Some(len) = path_as_started(module, access, buffer)
        && buffer[0] == b'/'
    {
        return Some(len);
    }
    let by_kernel =
        |memory: &dyn Source| kernel_maps::path(module.segments(memory)?, module.bias, buffer);
    if let Some(len) = access.with_source(by_kernel) {
        return Some(len);
    }
    let len = path_as_started(module, access, buffer)?;
    (!is_program || leads_to_program(module, c_string(buffer))).then_some(len)
}

/// A file that cannot be opened may well be the program: one that has since changed its root.
#[inline(never)]
fn leads_to_program(program: &LoadedModule, path: &CStr) -> bool {
    let (mut stored, mut loaded) = ([0; size_of::<Header>()], [0; size_of::<Header>()]);
    let Ok(file) = File::open(path) else { return true };
    file.read_at(0, &mut stored).is_ok()
        && Access::InPlace.read(program.header, &mut loaded).is_ok()
        && stored == loaded
}
