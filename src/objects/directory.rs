//! The files under a directory by their build IDs, whatever their names.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, ReadCache, elf};

use super::sharing::get_or_build;
use crate::elf::Header;

type Index = HashMap<Vec<u8>, Vec<PathBuf>>;

/// A directory of the user's. Its clones share one index, which is built when first needed.
#[derive(Clone)]
pub(super) struct Directory {
    pub path: PathBuf,
    /// `None` if files are only to be looked for by name.
    index: Option<Arc<OnceLock<Index>>>,
}

impl Directory {
    pub fn new(path: PathBuf, is_indexed: bool) -> Self {
        Self { path, index: is_indexed.then(Arc::default) }
    }

    pub fn is_indexed(&self) -> bool {
        self.index.is_some()
    }

    pub fn index(&self) -> Option<&Index> {
        Some(get_or_build(self.index.as_ref()?, || read_index(&self.path)))
    }

    pub fn files_with(&self, build_id: &[u8]) -> Vec<PathBuf> {
        self.index().and_then(|index| index.get(build_id)).cloned().unwrap_or_default()
    }
}

/// Links to files are followed. Those to directories could lead all over the machine.
fn read_index(directory: &Path) -> Index {
    // Opening a pipe would block, and so might reading one of the kernel's files, which have no size.
    let can_be_elf = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.len() >= size_of::<Header>() as u64)
    };
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    let paths = entries.map(walkdir::DirEntry::into_path).filter(|path| can_be_elf(path));
    let mut files: Vec<_> = paths.filter_map(|path| Some((identify(&path)?, path))).collect();
    // A copy that is half written deserves a warning only if there is no better one.
    files.sort_by_key(|(found, _)| found.is_truncated);
    let mut index = Index::new();
    for (found, path) in files {
        index.entry(found.build_id).or_default().push(path);
    }
    index
}

struct Identified {
    build_id: Vec<u8>,
    is_truncated: bool,
}

/// Reads only headers and notes. Mapping would raise SIGBUS if a build truncated the file meanwhile.
fn identify(path: &Path) -> Option<Identified> {
    let file = &ReadCache::new(File::open(path).ok()?);
    let header = Header::parse(file).ok().filter(|header| header.is_little_endian())?;
    let id_in = |notes: NoteIterator<'_, Header>| {
        let mut notes = notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
        notes.find(|note| note.n_type(Le) == elf::NT_GNU_BUILD_ID).map(|note| note.desc().to_vec())
    };
    // dwz's shared files have no segments, and some programs have no sections.
    let sections = header.section_headers(Le, file);
    let in_section = sections
        .iter()
        .copied()
        .flatten()
        .find_map(|section| id_in(section.notes(Le, file).ok()??));
    let build_id = in_section.or_else(|| {
        let segments = header.program_headers(Le, file).ok()?;
        segments.iter().find_map(|segment| id_in(segment.notes(Le, file).ok()??))
    })?;
    Some(Identified { build_id, is_truncated: sections.is_err() })
}

impl PartialEq for Directory {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.is_indexed()) == (&other.path, other.is_indexed())
    }
}

impl Eq for Directory {}

impl Hash for Directory {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
