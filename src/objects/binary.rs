//! What identifies an ELF file, wherever it is now.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use super::error::{FileError, FileErrorKind};
use super::file::ElfFile;
use crate::error::Error;
use crate::space::local::{Access, Module};
use crate::sys::FileStamp;

/// An executable or library, known by its path and, if it has one, its build ID. It is cheap to
/// clone. Not signal-safe.
#[derive(Clone, Debug)]
pub struct Binary(Arc<Description>);

#[derive(Debug)]
struct Description {
    path: PathBuf,
    build_id: Option<Vec<u8>>,
    proof: Proof,
    origin: Origin,
}

/// What shows a file to be the right one, where there is no build ID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "remote"), allow(dead_code))]
pub(crate) enum Proof {
    /// Whatever is at its path is taken.
    PathAlone,
    Stamp(FileStamp),
    /// All that another process's maps say.
    Inode(u64),
    /// Its program headers, which are all that a core has.
    Segments(Vec<u8>),
    /// No file can be: it has been deleted, or was out of reach.
    Impossible,
}

#[derive(Debug)]
enum Origin {
    /// Some process, perhaps on another machine. There may be better routes to it than its path.
    Elsewhere {
        routes: Vec<PathBuf>,
    },
    ThisProcess(Module),
    Opened(ElfFile),
}

/// Unlike a [`Binary`], it tells apart two files without build IDs that had the same path.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct BinaryKey(Binary, Proof);

impl Binary {
    /// A file that a process had at `path`. A [`Symbolizer`](crate::symbolize::Symbolizer) looks
    /// for it there, under its sysroot, and then by `build_id`. It uses no file that has another.
    pub fn new(path: impl Into<PathBuf>, build_id: Option<&[u8]>) -> Self {
        Self::elsewhere(path.into(), build_id, Proof::PathAlone, Vec::new())
    }

    pub(crate) fn elsewhere(
        path: PathBuf,
        build_id: Option<&[u8]>,
        proof: Proof,
        routes: Vec<PathBuf>,
    ) -> Self {
        Self::described(path, build_id, proof, Origin::Elsewhere { routes })
    }

    /// The very file that is at `path` now.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Ok(Self::opened(path.as_ref(), &ElfFile::open(path.as_ref())?))
    }

    pub(crate) fn opened(path: &Path, file: &ElfFile) -> Self {
        let proof = file.stamp().map_or(Proof::Impossible, Proof::Stamp);
        Self::described(path.into(), file.build_id(), proof, Origin::Opened(file.clone()))
    }

    /// The file of one of this process's modules. An error if it has been unloaded.
    pub fn of(module: &Module) -> Result<Self, Error> {
        Self::of_module(module, Access::Copied)
    }

    pub(crate) fn of_module(module: &Module, access: Access) -> Result<Self, Error> {
        /// Asking for a path takes system calls, and a backtrace should be cheap. A library that
        /// can be unloaded may come back from another path, so it is not kept.
        static PERMANENT: LazyLock<Mutex<HashMap<Module, Binary>>> = LazyLock::new(Mutex::default);
        if let Ok(known) = PERMANENT.try_lock()
            && let Some(binary) = known.get(module)
        {
            return Ok(binary.clone());
        }
        let path = module.path_by(access, &mut vec![0; libc::PATH_MAX as usize])?.into();
        let binary = Self::as_loaded(module, path, module.stamp(access));
        if module.is_permanent()
            && let Ok(mut known) = PERMANENT.try_lock()
        {
            known.insert(module.clone(), binary.clone());
        }
        Ok(binary)
    }

    /// From what a module said of itself while it was loaded.
    pub(crate) fn as_loaded(module: &Module, path: PathBuf, stamp: Option<FileStamp>) -> Self {
        let proof = stamp.map_or(Proof::Impossible, Proof::Stamp);
        Self::described(path, module.build_id(), proof, Origin::ThisProcess(module.clone()))
    }

    fn described(path: PathBuf, build_id: Option<&[u8]>, proof: Proof, origin: Origin) -> Self {
        let build_id = build_id.filter(|id| !id.is_empty()).map(Vec::from);
        let proof = if build_id.is_some() { Proof::PathAlone } else { proof };
        Self(Arc::new(Description { path, build_id, proof, origin }))
    }

    /// Where it was loaded from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Its GNU build ID.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.0.build_id.as_deref()
    }

    pub(crate) fn key(&self) -> BinaryKey {
        BinaryKey(self.clone(), self.0.proof.clone())
    }

    /// Fails unless `file` is the one that is meant.
    pub(crate) fn check(&self, file: &ElfFile) -> Result<(), FileError> {
        if let Some(id) = self.build_id() {
            return file.check_build_id(id);
        }
        let is_right = match &self.0.proof {
            Proof::PathAlone => true,
            Proof::Stamp(stamp) => file.stamp() == Some(*stamp),
            Proof::Inode(inode) => file.stamp().is_some_and(|stamp| stamp.inode == *inode),
            Proof::Segments(segments) => object::bytes_of_slice(file.segments().0) == segments,
            Proof::Impossible => {
                return Err(FileError::new(&file.path, FileErrorKind::NotFound, "deleted"));
            }
        };
        if is_right {
            Ok(())
        } else {
            Err(file.is_another("it has no build ID, and is not the file that was loaded"))
        }
    }

    /// The file, if that takes no search. It is then known as `path`.
    pub(super) fn open_directly(&self, path: &Path) -> Option<ElfFile> {
        let is_right = |file: &ElfFile| self.check(file).is_ok();
        match &self.0.origin {
            Origin::Opened(file) => file.check_intact().is_ok().then(|| file.clone()),
            Origin::Elsewhere { routes } => {
                routes.iter().filter_map(|route| ElfFile::open_as(path, route).ok()).find(is_right)
            }
            Origin::ThisProcess(module) => {
                let file = ElfFile::from_file(self.path(), self.path(), &module.open()?).ok()?;
                // Any other module may have a successor that looks the same.
                (module.is_permanent() || is_right(&file)).then_some(file)
            }
        }
    }

    /// The module of this process that has the file, if it is still loaded.
    pub(crate) fn loaded_module(&self) -> Option<&Module> {
        let Origin::ThisProcess(module) = &self.0.origin else { return None };
        let now = Self::as_loaded(module, PathBuf::new(), module.stamp(Access::Copied));
        (module.is_loaded() && now.0.proof == self.0.proof).then_some(module)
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
