//! What identifies an ELF file, wherever it is now.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use super::elf::{self, Elf};
use super::error::FileError;
use crate::space::local::names;
use crate::{Error, Module};

/// An executable or library, known by its path and, if it has one, its build ID. It is cheap to
/// clone. Not signal-safe.
#[derive(Clone, Debug)]
pub struct Binary(Arc<Description>);

#[derive(Debug)]
struct Description {
    path: PathBuf,
    build_id: Option<Vec<u8>>,
    origin: Origin,
}

#[derive(Debug)]
enum Origin {
    /// Some process, perhaps on another machine.
    Elsewhere,
    ThisProcess(Module),
    Opened(Arc<Elf>),
}

impl Binary {
    /// A file that a process had at `path`. A [`Symbolizer`](super::Symbolizer) looks for it there,
    /// under its sysroot, and then by `build_id`. It uses no file that has another.
    pub fn new(path: impl Into<PathBuf>, build_id: Option<&[u8]>) -> Self {
        Self::with_origin(path.into(), build_id, Origin::Elsewhere)
    }

    /// The very file that is at `path` now.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Ok(Self::opened(path.as_ref(), Arc::new(Elf::open(path.as_ref())?)))
    }

    pub(crate) fn opened(path: &Path, file: Arc<Elf>) -> Self {
        Self::with_origin(path.into(), file.build_id(), Origin::Opened(file.clone()))
    }

    /// The file of one of this process's modules. An error if it has been unloaded.
    pub fn of(module: &Module) -> Result<Self, Error> {
        /// Asking for a path takes system calls, and a backtrace should be cheap. A library that
        /// can be unloaded may come back from another path, so it is not kept.
        static PERMANENT: LazyLock<Mutex<HashMap<Module, Binary>>> = LazyLock::new(Mutex::default);
        if let Some(binary) = PERMANENT.try_lock().ok().and_then(|known| known.get(module).cloned())
        {
            return Ok(binary);
        }
        let path = module.path(&mut vec![0; libc::PATH_MAX as usize])?.into();
        let binary =
            Self::with_origin(path, module.build_id(), Origin::ThisProcess(module.clone()));
        if names::is_permanent(module)
            && let Ok(mut known) = PERMANENT.try_lock()
        {
            known.insert(module.clone(), binary.clone());
        }
        Ok(binary)
    }

    fn with_origin(path: PathBuf, build_id: Option<&[u8]>, origin: Origin) -> Self {
        let build_id = build_id.filter(|id| !id.is_empty()).map(Vec::from);
        Self(Arc::new(Description { path, build_id, origin }))
    }

    /// Where it was loaded from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Its GNU build ID.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.0.build_id.as_deref()
    }

    /// The file, if no search is needed. That of a module is within reach even once it is deleted.
    pub(crate) fn at_hand(&self) -> Option<Arc<Elf>> {
        match &self.0.origin {
            Origin::Elsewhere => None,
            Origin::Opened(file) => Some(file.clone()),
            Origin::ThisProcess(module) => {
                let bytes = elf::map_open(&names::open_module(module)?).ok()?;
                Elf::new(self.path(), bytes).ok().map(Arc::new)
            }
        }
    }

    /// Where `address` of the file is in this process, if the file is still loaded.
    pub(super) fn loaded_address(&self, address: u64) -> Option<u64> {
        let Origin::ThisProcess(module) = &self.0.origin else { return None };
        let is_loaded = Module::containing(module.range().start).is_ok_and(|now| now == *module);
        is_loaded.then(|| address.wrapping_sub(module.relative_address(0)))
    }

    fn identity(&self) -> (&std::ffi::OsStr, Option<&[u8]>) {
        (self.path().as_os_str(), self.build_id())
    }
}

impl PartialEq for Binary {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Binary {}

impl Hash for Binary {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
