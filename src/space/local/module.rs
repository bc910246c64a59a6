//! A module of this process, as users see it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::access::Access;
use super::file;
use super::modules::{self, LoadedModule};
use crate::elf::BuildId;
use crate::error::Error;

/// A loaded ELF file: the executable, a library or the vDSO. Its methods are signal-safe, also
/// while another thread unloads it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    range: Range<u64>,
    bias: u64,
    build_id: BuildId,
    /// Tells it from most successors even without a build ID.
    content: u64,
    is_permanent: bool,
}

impl Module {
    /// The module that holds `address` in this process.
    pub fn containing(address: u64) -> Result<Self, Error> {
        Self::find(address, Access::Copied)
    }

    pub(crate) fn find(address: u64, access: Access) -> Result<Self, Error> {
        let module = modules::locate(address, access).ok_or(Error::NoModule(address))?;
        let build_id = module.read_build_id(access);
        if build_id.is_none() || !module.is_still_loaded(access) {
            return Err(Error::NoModule(address));
        }
        Ok(Self {
            range: module.range(),
            bias: module.bias,
            build_id: build_id.unwrap_or_default(),
            content: module.content,
            is_permanent: module.is_permanent(),
        })
    }

    /// From its first byte in memory to its last.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// A run-time `address` as the file has it: what `addr2line` and `objdump` take.
    pub fn relative_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    /// Its GNU build ID, if it has one of at most 64 bytes.
    pub fn build_id(&self) -> Option<&[u8]> {
        if self.build_id.is_empty() { None } else { Some(&self.build_id) }
    }

    /// Its path, copied into `buffer`, for which 4,096 bytes are always enough. The vDSO's is
    /// `[vdso]`. An error if the module has been unloaded.
    pub fn path<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a Path, Error> {
        self.path_by(Access::Copied, buffer)
    }

    pub(crate) fn path_by<'a>(
        &self,
        access: Access,
        buffer: &'a mut [u8],
    ) -> Result<&'a Path, Error> {
        let len = self.while_loaded(access, |module| file::path(module, access, buffer))??;
        Ok(Path::new(OsStr::from_bytes(&buffer[..len])))
    }

    /// What `ask` says, if the module is loaded both before and after.
    fn while_loaded<T>(
        &self,
        access: Access,
        ask: impl FnOnce(&mut LoadedModule) -> T,
    ) -> Result<T, Error> {
        if let Some(mut module) = modules::locate(self.range.start, access)
            && (module.range(), module.content) == (self.range(), self.content)
            && let answer = ask(&mut module)
            && module.is_still_loaded(access)
        {
            return Ok(answer);
        }
        Err(Error::NoModule(self.range.start))
    }
}

#[cfg(feature = "symbolize")]
impl Module {
    pub(crate) fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// A range around `address` that holds no other module. Only the program can have one between
    /// its segments.
    pub(crate) fn piece_at(&self, address: u64) -> Range<u64> {
        let (program, in_file) = (super::program::Program::get(), self.relative_address(address));
        let mut segments = program.image.segments.loads().map(crate::elf::Segments::memory_of);
        match segments.find(|segment| segment.contains(&in_file)) {
            Some(segment) if program.holds(address) => program.image.loaded(segment),
            _ => self.range(),
        }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.while_loaded(Access::Copied, |_| ()).is_ok()
    }

    /// Its file's stamp, where only that tells it from a successor.
    pub(crate) fn stamp(&self, access: Access) -> Option<crate::sys::FileStamp> {
        if self.is_permanent || self.build_id().is_some() {
            return None;
        }
        self.while_loaded(access, |module| file::stamp(module, access)).ok()?
    }

    /// Its file, if the module is still loaded and that is within reach.
    pub(crate) fn open(&self) -> Option<std::fs::File> {
        let open = |module: &mut LoadedModule| file::ModuleFile::open(module, Access::Copied);
        Some(self.while_loaded(Access::Copied, open).ok()?.ok()??.file.into())
    }
}
