//! Core files, of either architecture.

mod modules;
mod notes;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf;
use object::read::elf::{FileHeader, ProgramHeader};

use super::generated::{Generated, GeneratedIn};
use super::module_map::ModuleMap;
use super::{AddressSpace, RemoteModule, Thread};
use crate::Error;
use crate::elf::Segments;
use crate::objects::generated::PerfMap;
use crate::objects::{ElfFile, FileError, FileErrorKind, SearchPaths, check_magic, map};
use notes::Notes;

/// A core file from the kernel, gdb or qemu. It is mapped, not read. Not signal-safe.
pub struct Core {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// In order, each with the part of the file that holds it.
    segments: Vec<(u64, std::ops::Range<usize>)>,
    /// The executable mappings, in order.
    executable: Vec<std::ops::Range<u64>>,
    threads: Vec<Thread>,
    modules: ModuleMap,
    generated: Generated,
    /// The root under which the process had its map of generated code, its ID, and its user's.
    perf_map: Option<(PathBuf, u32, u32)>,
    signature_bits: u64,
    is_truncated: bool,
    cause: Option<String>,
}

impl Core {
    /// Takes the program and its libraries to be where they were.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::open_with(path, None, &SearchPaths::new())
    }

    /// Takes the program to be `executable`, if that is given, and finds other files by `search`.
    pub fn open_with(
        path: impl AsRef<Path>,
        executable: Option<&Path>,
        search: &SearchPaths,
    ) -> Result<Self, FileError> {
        Self::parse(path.as_ref(), Box::new(map(path.as_ref())?), executable, search)
    }

    pub(crate) fn parse(
        path: &Path,
        bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
        executable: Option<&Path>,
        search: &SearchPaths,
    ) -> Result<Self, FileError> {
        let data = (*bytes).as_ref();
        let unsupported = |cause: &str| FileError::new(path, FileErrorKind::Unsupported, cause);
        let damaged = |cause: &str| FileError::new(path, FileErrorKind::Damaged, cause);
        check_magic(path, data).map_err(|error| match data.starts_with(&elf::ELFMAG) {
            true if error.kind() == FileErrorKind::Unsupported => unsupported(OTHER_ARCHITECTURE),
            true => error,
            false => unsupported("not a core file: if it is compressed, unpack it first"),
        })?;
        let header =
            crate::elf::header(&data, 0).ok_or_else(|| damaged("truncated in its header"))?;
        if header.e_type(Le) != elf::ET_CORE {
            return Err(unsupported("not a core file, but a program or library"));
        }
        if !matches!(header.e_machine(Le), elf::EM_X86_64 | elf::EM_AARCH64) {
            return Err(unsupported(OTHER_ARCHITECTURE));
        }
        // A core with more than 65,534 segments has their count in a section.
        let headers = header
            .program_headers(Le, data)
            .map_err(|_| damaged("truncated in its list of segments"))?;

        let (mut segments, mut notes, mut is_truncated) = (Vec::new(), Notes::default(), false);
        let mut code = Vec::new();
        for segment in headers {
            let (start, len) = segment.file_range(Le);
            let [start, end] =
                [start, start.saturating_add(len)].map(|at| (at as usize).min(data.len()));
            is_truncated |= ((end - start) as u64) < len;
            if segment.p_type(Le) == elf::PT_LOAD && Segments::has(segment, elf::PF_X) {
                notes.executable.insert(segment.p_vaddr(Le));
                code.push(Segments::memory_of(segment));
            }
            match segment.p_type(Le) {
                elf::PT_LOAD if start < end => segments.push((segment.p_vaddr(Le), start..end)),
                elf::PT_NOTE => notes.read(header.e_machine(Le), &data[start..end]),
                _ => {}
            }
        }
        if notes.threads.is_empty() {
            return Err(damaged("truncated or damaged: it has no thread's registers"));
        }
        segments.sort_unstable_by_key(|&(address, _)| address);
        code.sort_unstable_by_key(|range| range.start);
        let signature_bits = notes.signature_bits.unwrap_or(super::DEFAULT_SIGNATURE_BITS);
        // By the headers, since memory that is missing from the file may have been readable.
        let is_readable = |address: u64| {
            headers.iter().any(|segment| {
                segment.p_type(Le) == elf::PT_LOAD
                    && Segments::has(segment, elf::PF_R)
                    && address.wrapping_sub(segment.p_vaddr(Le)) < segment.p_memsz(Le)
            })
        };
        let cause = notes.cause(is_readable).map(|cause| cause.to_string());
        let threads = std::mem::take(&mut notes.threads);
        let mut core = Self {
            bytes,
            segments,
            executable: code,
            threads,
            modules: ModuleMap::default(),
            generated: Generated::default(),
            perf_map: notes
                .process
                .map(|process| (search.in_sysroot("/".as_ref()), process, notes.user)),
            signature_bits,
            is_truncated,
            cause,
        };
        core.modules =
            ModuleMap::new(modules::list(&core, &notes, executable, &Arc::new(search.clone()))?);
        Ok(core)
    }

    /// The one that crashed comes first.
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    /// The first thread's signal, with the fault's address and cause or the sender, in the words of
    /// a crash report: `SIGSEGV at 0x0000000000000010: address not mapped (use of a null pointer)`.
    ///
    /// `None` if the core has no `NT_SIGINFO` note for that signal, as qemu's have not.
    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// In the order of their addresses.
    pub fn modules(&self) -> &[RemoteModule] {
        self.modules.all()
    }

    /// Reads the module at `address` from `path`, where its file has been moved. An error if there
    /// is no such module, or it has another build ID.
    pub fn replace_file(&mut self, address: u64, path: impl AsRef<Path>) -> Result<(), FileError> {
        let file = ElfFile::open(path.as_ref())?;
        let module = self.modules.at_mut(address);
        let module = module.ok_or_else(|| file.is_another(format!("none is at {address:#x}")))?;
        *module = module.with_file(&file)?;
        Ok(())
    }

    fn generated(&self) -> GeneratedIn<'_> {
        GeneratedIn { generated: &self.generated, space: self, files: self.modules() }
    }

    /// Whether the file ends too soon. What it still holds can be read.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

const OTHER_ARCHITECTURE: &str =
    "unsupported architecture: only cores of x86-64 and aarch64 can be read";

impl AddressSpace for Core {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let started = self.segments.partition_point(|&(start, _)| start <= at);
            let held = self.segments[..started].last().and_then(|(start, part)| {
                (*self.bytes).as_ref()[part.clone()]
                    .get((at - start) as usize..)
                    .filter(|rest| !rest.is_empty())
            });
            // Code and constants are left out, since the files have them.
            let word;
            let held = match held {
                Some(held) => held,
                None => {
                    let in_file = self.modules.at(at).and_then(|module| module.read_file(at & !7));
                    word = in_file.ok_or(Error::UnreadableMemory(at))?.to_le_bytes();
                    &word[at as usize % 8..]
                }
            };
            let len = held.len().min(buffer.len() - done);
            buffer[done..done + len].copy_from_slice(&held[..len]);
            done += len;
        }
        Ok(())
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        self.modules.at(address).cloned().or_else(|| self.generated().module_at(address))
    }

    fn generated_name(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        let perf_map = || {
            self.perf_map
                .clone()
                .map(|(root, id, user)| PerfMap::under(root, &id.to_string(), user))
        };
        self.generated().name_at(address, perf_map)
    }

    fn is_executable(&self, address: u64) -> bool {
        super::any_holds(&self.executable, address)
    }

    fn signature_bits(&self) -> u64 {
        self.signature_bits
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core").field("threads", &self.threads).finish_non_exhaustive()
    }
}
