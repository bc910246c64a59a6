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
use std::sync::Arc;
use std::{fmt, io};

pub use error::ProcessError;
pub use stopped::Stopped;

use super::layout::PAGE;
use super::{AddressSpace, RemoteModule, module};
use crate::Error;
use crate::symbolize::SearchPaths;

/// 16 MiB.
const MAX_PAGES: usize = 4096;

/// Another process on this machine. Opening it does not disturb it: see [`stop`](Self::stop).
///
/// As an address space it keeps what it has read, so it is right only while the process stands
/// still. Those who stop it by their own means call [`refresh`](Self::refresh) each time.
/// Not signal-safe.
pub struct Process {
    id: u32,
    /// A thread that lives. The first may have ended, and its files in `/proc` are then empty.
    spokesman: u32,
    memory: File,
    pages: RefCell<HashMap<u64, Box<[u8; PAGE as usize]>>>,
    search: Arc<SearchPaths>,
    modules: maps::Modules,
    signature_bits: u64,
}

impl Process {
    /// `id` is that of the process, or of one of its threads.
    pub fn open(id: u32) -> Result<Self, ProcessError> {
        Self::open_with(id, &SearchPaths::new())
    }

    /// Also finds files by `search`.
    pub fn open_with(id: u32, search: &SearchPaths) -> Result<Self, ProcessError> {
        let (spokesman, memory, listing) = open_memory(id)?;
        let namespace =
            |owner: &dyn fmt::Display| std::fs::read_link(format!("/proc/{owner}/ns/mnt")).ok();
        let mut search = search.clone();
        if namespace(&spokesman) != namespace(&"self") && !search.has_sysroot() {
            search =
                search.debug_directory("/usr/lib/debug").sysroot(format!("/proc/{spokesman}/root"));
        }
        let (pages, modules, signature_bits) =
            (RefCell::default(), maps::Modules::default(), u64::MAX << 48);
        let mut process = Self {
            id,
            spokesman,
            memory,
            pages,
            search: Arc::new(search),
            modules,
            signature_bits,
        };
        process.modules = process.modules.renewed(&listing, &process);
        Ok(process)
    }

    /// Where its files are looked for. In another mount namespace, that is under its own root.
    pub fn search_paths(&self) -> &SearchPaths {
        &self.search
    }

    /// The name that a thread has now.
    pub fn thread_name(&self, thread: u32) -> Option<String> {
        let name = std::fs::read(format!("/proc/{}/task/{thread}/comm", self.id)).ok()?;
        Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into())
    }

    /// As of the last stop or refresh, in the order of their addresses.
    pub fn modules(&self) -> &[RemoteModule] {
        &self.modules.all
    }

    /// Forgets the memory that it has read, and lists the modules anew.
    pub fn refresh(&mut self) -> Result<(), ProcessError> {
        self.pages.get_mut().clear();
        // The process may have executed another program.
        let listing;
        (self.spokesman, self.memory, listing) = open_memory(self.id)?;
        self.modules = self.modules.renewed(&listing, self);
        Ok(())
    }
}

fn thread_ids(process: u32) -> Result<Vec<u32>, ProcessError> {
    let entries = std::fs::read_dir(format!("/proc/{process}/task"));
    let entries = entries.map_err(|error| ProcessError::from_io(process, &error))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// A thread that lives, its memory, and the list of its mappings.
fn open_memory(process: u32) -> Result<(u32, File, Vec<u8>), ProcessError> {
    let open = |thread: u32| -> io::Result<(u32, File, Vec<u8>)> {
        // A thread that has ended still has a `mem`, but no program.
        std::fs::read_link(format!("/proc/{thread}/exe"))?;
        let memory = File::open(format!("/proc/{thread}/mem"))?;
        Ok((thread, memory, std::fs::read(format!("/proc/{thread}/maps"))?))
    };
    open(process).or_else(|error| {
        let error = ProcessError::from_io(process, &error);
        // One of the others may be executing a program, and so about to become the first.
        let mut others = thread_ids(process)?.into_iter().chain([process]);
        others.find_map(|thread| open(thread).ok()).ok_or(error)
    })
}

impl AddressSpace for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let unreadable = |_| Error::UnreadableMemory(address);
        let (start, offset) = (address - address % PAGE, (address % PAGE) as usize);
        if offset + buffer.len() > PAGE as usize {
            return self.memory.read_exact_at(buffer, address).map_err(unreadable);
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() == MAX_PAGES {
            pages.clear();
        }
        let page = match pages.entry(start) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => {
                let mut page = Box::new([0; PAGE as usize]);
                self.memory.read_exact_at(&mut *page, start).map_err(unreadable)?;
                place.insert(page)
            }
        };
        buffer.copy_from_slice(&page[offset..offset + buffer.len()]);
        Ok(())
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        module::find(self.modules(), address)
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
