//! Where distributions and build systems put debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::artifact::Artifact;
use super::binary::Binary;
#[cfg(feature = "debuginfod")]
use super::debuginfod::Debuginfod;
use super::directory::Directory;
use super::error::{FileError, FileErrorKind};
use super::file::ElfFile;

/// Where to look for files, besides where they say they are. Not signal-safe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct SearchPaths {
    directories: Vec<Directory>,
    sysroot: Option<PathBuf>,
    source_maps: Vec<(PathBuf, PathBuf)>,
    #[cfg(feature = "debuginfod")]
    debuginfod: Option<Debuginfod>,
    /// Whether a process may be standing still, so that only debuginfod's cache is to be used.
    is_for_walks: bool,
}

impl SearchPaths {
    /// Only the usual places: beside each file, and under `/usr/lib/debug`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also looks in `directory`: for files by their names, in it as in `/usr/lib/debug`, and then
    /// for any file below it that has the right build ID. That last search reads the directory
    /// once, for this value and its clones.
    pub fn debug_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directories.push(Directory::new(directory.into(), true));
        self
    }

    /// Likewise for a system's directory, which is large and has each file in its proper place.
    #[cfg(feature = "remote")]
    pub(crate) fn system_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directories.push(Directory::new(directory.into(), false));
        self
    }

    /// Fetches by build ID the programs, libraries and debug files that are found nowhere else. A
    /// look-up then waits for the network. The walk of a running process never does: it uses only
    /// what the cache has.
    #[cfg(feature = "debuginfod")]
    pub fn debuginfod(mut self, client: Debuginfod) -> Self {
        self.debuginfod = Some(client);
        self
    }

    /// The same places, for use while a process stands still. This reads the directories now.
    #[cfg(feature = "remote")]
    pub(crate) fn for_walks(&self) -> Self {
        self.directories.iter().for_each(|directory| _ = directory.index());
        Self { is_for_walks: self.has_servers(), ..self.clone() }
    }

    /// Undoes [`Self::for_walks`]. `None` if that would find nothing more.
    #[cfg(feature = "remote")]
    pub(crate) fn for_names(&self) -> Option<Self> {
        self.is_for_walks.then(|| Self { is_for_walks: false, ..self.clone() })
    }

    #[cfg(feature = "remote")]
    fn has_servers(&self) -> bool {
        #[cfg(feature = "debuginfod")]
        return self.debuginfod.is_some();
        #[cfg(not(feature = "debuginfod"))]
        false
    }

    /// Takes the absolute paths of programs, libraries and their debug files to be under `root`.
    pub fn sysroot(mut self, root: impl Into<PathBuf>) -> Self {
        self.sysroot = Some(root.into());
        self
    }

    /// Reports source files under `from` as being under `to`. The longest match counts.
    pub fn map_source_prefix(mut self, from: impl Into<PathBuf>, to: impl Into<PathBuf>) -> Self {
        self.source_maps.push((from.into(), to.into()));
        self
    }

    /// Where a process's file at `path` is expected to be.
    pub fn in_sysroot(&self, path: &Path) -> PathBuf {
        self.sysroot
            .as_ref()
            .filter(|_| path.is_absolute())
            .map_or(path.into(), |root| under(root, path))
    }

    #[cfg(feature = "remote")]
    pub(crate) fn has_sysroot(&self) -> bool {
        self.sysroot.is_some()
    }

    pub(crate) fn source(&self, path: &Path) -> PathBuf {
        let matches = self.source_maps.iter().filter_map(|(from, to)| {
            Some((from.as_os_str().len(), to.join(path.strip_prefix(from).ok()?)))
        });
        matches.max_by_key(|&(len, _)| len).map_or(path.into(), |(_, mapped)| mapped)
    }

    fn roots(&self) -> impl Iterator<Item = PathBuf> {
        let given = self.directories.iter().map(|directory| directory.path.clone());
        given.chain([self.in_sysroot("/usr/lib/debug".as_ref())])
    }

    /// In each of the user's directories, the file with the name of `path` and this suffix.
    pub(crate) fn namesakes(&self, path: &Path, suffix: &str) -> Vec<PathBuf> {
        let name = with_suffix(path.file_name().unwrap_or_default().as_ref(), suffix);
        self.directories.iter().map(|directory| directory.path.join(&name)).collect()
    }

    /// The places for a file that was at `path`, and that a build ID can vouch for.
    fn by_build_id(&self, path: &Path, id: &[u8]) -> Vec<PathBuf> {
        let (first, rest) = id.split_at(id.len().min(1));
        let name = format!(".build-id/{}/{}.debug", hex::encode(first), hex::encode(rest));
        let namesakes = [".debug", ""].into_iter().flat_map(|suffix| self.namesakes(path, suffix));
        self.roots().map(|root| root.join(&name)).chain(namesakes).collect()
    }

    /// The files of any name that have this build ID. No directory is read until they are asked for.
    fn indexed(&self, id: &[u8]) -> impl Iterator<Item = PathBuf> {
        self.directories.iter().flat_map(move |directory| directory.files_with(id))
    }

    #[cfg(feature = "debuginfod")]
    fn fetch(&self, module: &Path, id: &[u8], artifact: Artifact) -> Option<ElfFile> {
        self.debuginfod.as_ref()?.find(module, id, artifact, !self.is_for_walks)
    }

    #[cfg(not(feature = "debuginfod"))]
    fn fetch(&self, _: &Path, _: &[u8], _: Artifact) -> Option<ElfFile> {
        None
    }

    /// Tells someone who has named a directory why it was of no use.
    fn note_lack_of_build_id(&self, path: &Path, notes: &mut Vec<FileError>) {
        if self.directories.iter().any(Directory::is_indexed) {
            let cause = "it has no build ID to match with the files in the debug directories";
            notes.push(FileError::new(path, FileErrorKind::NotFound, cause));
        }
    }

    /// The file itself or, failing that, its debug file. Whatever this opens, it checks.
    pub(crate) fn open(
        &self,
        binary: &Binary,
        notes: &mut Vec<FileError>,
    ) -> Result<ElfFile, FileError> {
        let path = self.in_sysroot(binary.path());
        if let Some(file) = binary.open_directly(&path) {
            return Ok(file);
        }
        let failure = match ElfFile::open(&path).and_then(|file| binary.check(&file).and(Ok(file)))
        {
            Ok(file) => return Ok(file),
            Err(failure) => failure,
        };
        let Some(id) = binary.build_id() else {
            self.note_lack_of_build_id(binary.path(), notes);
            return Err(failure);
        };
        // A copy of the file has the code and tables that its debug file lacks.
        let copies = self.namesakes(binary.path(), "").into_iter();
        let candidates = copies.chain(self.by_build_id(binary.path(), id)).chain(self.indexed(id));
        let mut debug = None;
        let found = first_good(candidates, notes, |file| {
            file.check_build_id(id)?;
            debug.get_or_insert_with(|| file.clone());
            Ok(Artifact::Executable.is_in(file))
        });
        let found = found
            .or_else(|| self.fetch(binary.path(), id, Artifact::Executable))
            .or(debug)
            .or_else(|| self.fetch(binary.path(), id, Artifact::DebugInfo));
        if found.is_some() && failure.kind() != FileErrorKind::NotFound {
            notes.push(failure.clone());
        }
        found.ok_or(failure)
    }

    /// The separate file with the debug information of `file`.
    pub(crate) fn debug_file(&self, file: &ElfFile, notes: &mut Vec<FileError>) -> Option<ElfFile> {
        let (id, has_dwarf) = (file.build_id(), file.has_section(".debug_info"));
        // One that has only symbols or tables serves if none has DWARF.
        let mut partial = None;
        let mut is_complete = |debug: &ElfFile, checksum: Option<u32>| {
            id.map_or(Ok(()), |id| debug.check_build_id(id))?;
            let adds = |section: &str| debug.has_section(section) && !file.has_section(section);
            if ![".debug_info", ".debug_frame", ".symtab"].into_iter().any(adds) {
                return Ok(false);
            }
            checksum.map_or(Ok(()), |checksum| check_crc(debug, checksum))?;
            partial.get_or_insert_with(|| debug.clone());
            Ok(has_dwarf || debug.has_section(".debug_info"))
        };
        let by_id = id.map(|id| self.by_build_id(&file.path, id)).unwrap_or_default();
        let found = first_good(by_id, notes, |debug| is_complete(debug, None))
            .or_else(|| {
                let (name, checksum) = file.parsed()?.gnu_debuglink().ok()??;
                let is_itself = |path: &PathBuf| inode(path) == inode(&file.path);
                let candidates =
                    self.by_link(&file.path, path_of(name)).filter(|path| !is_itself(path));
                first_good(candidates, notes, |debug| is_complete(debug, Some(checksum)))
            })
            .or_else(|| first_good(self.indexed(id?), notes, |debug| is_complete(debug, None)))
            .or_else(|| {
                let debug =
                    self.fetch(&file.path, id.filter(|_| !has_dwarf)?, Artifact::DebugInfo)?;
                is_complete(&debug, None).ok()?.then_some(debug)
            })
            .or(partial);
        if found.is_none() && id.is_none() {
            self.note_lack_of_build_id(&file.path, notes);
        }
        found
    }

    fn by_link(&self, file: &Path, name: &Path) -> impl Iterator<Item = PathBuf> {
        let directory = real(file).parent().unwrap_or(file).to_owned();
        let sysroot = self.sysroot.as_deref().unwrap_or("".as_ref());
        let beside = file.with_file_name("");
        let unrooted = directory.strip_prefix(real(sysroot)).or(beside.strip_prefix(sysroot));
        let unrooted = unrooted.unwrap_or(&directory).to_owned();
        [beside.clone(), beside.join(".debug"), directory.join(".debug"), directory]
            .into_iter()
            .chain(self.roots().flat_map(move |root| [under(&root, &unrooted), root]))
            .map(move |directory| directory.join(name))
    }

    /// The file into which dwz has moved what `debug` shares with others.
    pub(crate) fn supplement(
        &self,
        debug: &ElfFile,
        notes: &mut Vec<FileError>,
    ) -> Option<ElfFile> {
        let (name, id) = debug.parsed()?.gnu_debugaltlink().ok()??;
        let name = path_of(name);
        let named = [real(&debug.path), debug.path.clone()]
            .map(|path| path.with_file_name("").join(self.in_sysroot(name)));
        let candidates =
            named.into_iter().chain(self.by_build_id(name, id)).chain(self.indexed(id));
        let found = first_good(candidates, notes, |file| file.check_build_id(id).and(Ok(true)));
        found.or_else(|| self.fetch(name, id, Artifact::DebugInfo)).or_else(|| {
            notes.push(FileError::new(
                name,
                FileErrorKind::NotFound,
                "dwz's shared file is missing",
            ));
            None
        })
    }
}

/// The first candidate that `check` wants. What was wrong with those before it goes to `notes`.
pub(crate) fn first_good(
    candidates: impl IntoIterator<Item = PathBuf>,
    notes: &mut Vec<FileError>,
    mut check: impl FnMut(&ElfFile) -> Result<bool, FileError>,
) -> Option<ElfFile> {
    let mut seen = std::collections::HashSet::new();
    for path in
        candidates.into_iter().filter(|path| inode(path).is_none_or(|file| seen.insert(file)))
    {
        match ElfFile::open(&path).and_then(|file| Ok((check(&file)?, file))) {
            Ok((true, file)) => return Some(file),
            Err(error) if error.kind() != FileErrorKind::NotFound => notes.push(error),
            _ => {}
        }
    }
    None
}

fn check_crc(debug: &ElfFile, wanted: u32) -> Result<(), FileError> {
    let found = crc32fast::hash(debug.bytes());
    if found != wanted {
        return Err(debug.is_another(format!("its CRC is {found:08x}, not {wanted:08x}")));
    }
    Ok(())
}

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].join(OsStr::new("")).into()
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Without symbolic links, unless one of them is `/proc/PID/root`, whose target means nothing here.
fn real(path: &Path) -> PathBuf {
    match path.canonicalize() {
        Ok(real) if inode(&real) == inode(path) => real,
        _ => path.into(),
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|status| (status.dev(), status.ino()))
}
