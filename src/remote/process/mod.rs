//! A live process.

mod error;
mod maps;
mod stopped;
#[allow(unsafe_code)]
mod tracer;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

pub use error::ProcessError;
pub use stopped::Stopped;

use super::generated::{Generated, GeneratedIn};
use super::{AddressSpace, RemoteModule};
use crate::Error;
use crate::objects::SearchPaths;
use crate::objects::generated::PerfMap;
use crate::objects::search::path_of;
use crate::sys::{self, PAGE};

/// 16 MiB.
const MAX_PAGES: usize = 4096;

/// Another process on this machine. Opening it does not disturb it: see [`stop`](Self::stop).
///
/// As an address space it keeps what it has read, so it is right only while the process stands
/// still. Those who stop it by their own means call [`refresh`](Self::refresh) each time.
/// It holds no descriptor. Not signal-safe.
pub struct Process {
    id: u32,
    /// A thread that lives. The first may have ended, and its files in `/proc` are then empty.
    live_thread: u32,
    /// What the kernel takes for its program.
    program: PathBuf,
    pages: RefCell<HashMap<u64, Box<[u8; PAGE as usize]>>>,
    /// As the user gave them.
    given_search: SearchPaths,
    /// With the places inside its root added.
    whole_search: SearchPaths,
    /// That, without what is too slow for a process that is stopped.
    search: Arc<SearchPaths>,
    modules: maps::Modules,
    generated: Generated,
    signature_bits: u64,
}

impl Process {
    /// `id` is that of the process, or of one of its threads.
    pub fn open(id: u32) -> Result<Self, ProcessError> {
        Self::open_with(id, &SearchPaths::new())
    }

    /// Also finds files by `search`.
    pub fn open_with(id: u32, search: &SearchPaths) -> Result<Self, ProcessError> {
        let (program, pages, modules) = Default::default();
        let mut process = Self {
            id: tracer::main_thread(id),
            live_thread: id,
            program,
            pages,
            given_search: search.clone(),
            whole_search: SearchPaths::new(),
            search: Arc::default(),
            modules,
            generated: Generated::default(),
            signature_bits: super::native_signature_bits(),
        };
        process.refresh()?;
        Ok(process)
    }

    /// The ID of the process, even if it was opened by that of a thread.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Where its files are looked for. In another mount namespace, that is under its own root.
    pub fn search_paths(&self) -> &SearchPaths {
        &self.whole_search
    }

    /// The name that a thread has now.
    pub fn thread_name(&self, thread: u32) -> Option<String> {
        let name = std::fs::read(format!("/proc/{}/task/{thread}/comm", self.id)).ok()?;
        Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into())
    }

    /// As of the last stop or refresh, in the order of their addresses.
    pub fn modules(&self) -> &[RemoteModule] {
        self.modules.map.all()
    }

    /// Forgets the memory that it has read, and lists the modules anew. If the process has ended
    /// that fails, but the last lines of its perf map can still give names.
    pub fn refresh(&mut self) -> Result<(), ProcessError> {
        self.pages.get_mut().clear();
        self.generated.expire();
        // The process may have executed another program, or changed its root.
        let listing;
        (self.live_thread, self.program, listing) = read_maps(self.id)?;
        let search = search_inside(self.live_thread, self.given_search.clone());
        if search != self.whole_search {
            (self.search, self.modules) = (Arc::new(search.for_walks()), maps::Modules::default());
            self.whole_search = search;
        }
        self.modules = self.modules.renewed(&listing, self);
        // They are the modules' headers, which no walk needs.
        self.pages.get_mut().clear();
        Ok(())
    }

    fn generated(&self) -> GeneratedIn<'_> {
        GeneratedIn { generated: &self.generated, space: self, files: self.modules() }
    }

    fn copy(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        if sys::copy_from_process(self.live_thread, address, buffer).is_ok() {
            return Ok(());
        }
        // This also reads code that is only executable, and works where the call is forbidden.
        File::open(format!("/proc/{}/mem", self.live_thread))?.read_exact_at(buffer, address)
    }
}

/// Adds the places of a process that has another root, or other mounts.
fn search_inside(thread: u32, mut search: SearchPaths) -> SearchPaths {
    let link = |owner: &dyn fmt::Display, name: &str| {
        std::fs::read_link(format!("/proc/{owner}/{name}")).ok()
    };
    let root = PathBuf::from(format!("/proc/{thread}/root"));
    // Paths in its maps start from the root of its mount namespace, whatever its own root is.
    let depth = link(&thread, "root").map_or(0, |root| root.components().count().saturating_sub(1));
    if depth > 0 {
        search = search.system_directory(root.join("usr/lib/debug"));
    }
    if link(&thread, "ns/mnt") != link(&"thread-self", "ns/mnt") && !search.has_sysroot() {
        let top = root.join(PathBuf::from_iter(std::iter::repeat_n(Path::new(".."), depth)));
        search = search.system_directory("/usr/lib/debug").sysroot(top);
    }
    search
}

fn thread_ids(process: u32) -> Result<Vec<u32>, ProcessError> {
    let (directory, mut ids) = (format!("/proc/{process}/task\0"), Vec::new());
    let directory = std::ffi::CStr::from_bytes_until_nul(directory.as_bytes()).unwrap_or_default();
    match sys::threads::list(directory, |id| ids.push(id)) {
        Err(Error::System(errno)) => {
            Err(ProcessError::from_io(process, &io::Error::from_raw_os_error(errno)))
        }
        _ => Ok(ids),
    }
}

/// A thread that lives, the program, and the list of the mappings.
fn read_maps(process: u32) -> Result<(u32, PathBuf, Vec<u8>), ProcessError> {
    let read = |thread: u32| -> io::Result<(u32, PathBuf, Vec<u8>)> {
        // A thread that has ended still has maps, but no program.
        let program = std::fs::read_link(format!("/proc/{thread}/exe"))?;
        let program = program.as_os_str().as_encoded_bytes();
        let program = path_of(crate::mappings::without_deleted(program).unwrap_or(program)).into();
        // Reading its memory takes more permission than reading its maps.
        File::open(format!("/proc/{thread}/mem"))?;
        Ok((thread, program, std::fs::read(format!("/proc/{thread}/maps"))?))
    };
    read(process).or_else(|error| {
        let error = ProcessError::from_io(process, &error);
        // One of the others may be executing a program, and so about to become the first.
        let mut others = thread_ids(process)?.into_iter().chain([process]);
        others.find_map(|thread| read(thread).ok()).ok_or(error)
    })
}

impl AddressSpace for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let unreadable = |_| Error::UnreadableMemory(address);
        let (start, offset) = (address - address % PAGE, (address % PAGE) as usize);
        if offset + buffer.len() > PAGE as usize {
            return self.copy(address, buffer).map_err(unreadable);
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() == MAX_PAGES {
            pages.clear();
        }
        let page = match pages.entry(start) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => {
                let mut page = Box::new([0; PAGE as usize]);
                self.copy(start, &mut *page).map_err(unreadable)?;
                place.insert(page)
            }
        };
        buffer.copy_from_slice(&page[offset..offset + buffer.len()]);
        Ok(())
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        self.modules.map.at(address).cloned().or_else(|| self.generated().module_at(address))
    }

    fn generated_name(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        self.generated().name_at(address, || PerfMap::of_live(&self.live_thread.to_string()))
    }

    fn is_executable(&self, address: u64) -> bool {
        super::any_holds(&self.modules.executable, address)
    }

    fn signature_bits(&self) -> u64 {
        self.signature_bits
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Process").field(&self.id).finish()
    }
}
