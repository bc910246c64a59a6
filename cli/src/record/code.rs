//! The code of one process, kept up with as it changes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Instant;

use unwind_cursor::Error;
use unwind_cursor::remote::{AddressSpace, Process, RemoteModule};
use unwind_cursor::symbolize::{Binary, SearchPaths};

use super::memory::Excerpt;
use super::pace::Pace;
use super::pages::Pages;
use super::proc::{self, Mapping};

/// Reading a process's maps holds up its own `mmap` calls, so it takes one part in this many.
const PARTS: u32 = 20;

/// As an address space it has no stack: see [`walk`](super::walk).
pub struct Code {
    process: u32,
    /// One through which its memory can be read. The first may have ended.
    pub thread: u32,
    search: SearchPaths,
    /// By their first addresses. They do not overlap.
    regions: BTreeMap<u64, Region>,
    /// Changes whenever a file is taken away.
    generation: u64,
    listing: Pace,
    /// For the regions without a module: it knows generated code, and files that are out of reach.
    live: Option<Process>,
    /// The modules of `live` whose files could not be opened.
    out_of_reach: Vec<RemoteModule>,
    rereading: Pace,
    pages: Pages,
    has_met_generated_code: Cell<bool>,
    has_met_unknown_code: Cell<bool>,
}

/// What is left of a mapping, where later ones have not covered it.
#[derive(Clone)]
struct Region {
    end: u64,
    mapping: Rc<Mapping>,
    module: Option<RemoteModule>,
}

impl Code {
    pub fn new(process: u32, search: &SearchPaths) -> Self {
        let (regions, generation, listing, live, out_of_reach, rereading, pages) =
            Default::default();
        let [has_met_generated_code, has_met_unknown_code] = Default::default();
        Self {
            process,
            thread: process,
            search: search.clone(),
            regions,
            generation,
            listing,
            live,
            out_of_reach,
            rereading,
            pages,
            has_met_generated_code,
            has_met_unknown_code,
        }
    }

    /// That of a child, as `fork` leaves it.
    pub fn inherited_by(&self, child: u32) -> Self {
        Self { regions: self.regions.clone(), ..Self::new(child, &self.search) }
    }

    pub fn process(&self) -> u32 {
        self.process
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn holds(&self, address: u64) -> bool {
        self.region_at(address).is_some()
    }

    /// Opens the file at once, before somebody deletes or replaces it.
    pub fn map(&mut self, mapping: Mapping) {
        let (start, end) = (mapping.range.start, mapping.range.end);
        self.pages.forget(start..end);
        for edge in [start, end] {
            if let Some((_, region)) = self.regions.range_mut(..edge).next_back()
                && region.end > edge
            {
                let rest = region.clone();
                region.end = edge;
                self.regions.insert(edge, rest);
            }
        }
        while let Some((&covered, _)) = self.regions.range(start..end).next() {
            self.regions.remove(&covered);
        }
        self.regions.insert(start, self.open(mapping));
    }

    /// Takes the mappings as the kernel lists them now.
    pub fn list(&mut self) {
        let start = Instant::now();
        let Some(mappings) = proc::executable_mappings(self.thread) else { return };
        self.listing.note(start, PARTS);
        let mut old = std::mem::take(&mut self.regions);
        for mapping in mappings {
            let start = mapping.range.start;
            let is_kept = old.get(&start).is_some_and(|region| *region.mapping == mapping);
            let kept = is_kept.then(|| old.remove(&start)).flatten();
            self.regions.insert(start, kept.unwrap_or_else(|| self.open(mapping)));
        }
        self.generation += u64::from(old.values().any(|region| region.module.is_some()));
    }

    pub fn list_if_due(&mut self) {
        if self.listing.is_due() {
            self.list();
        }
    }

    /// Whether a walk has met an address outside every mapping, since the last call.
    pub fn has_met_unknown_code(&self) -> bool {
        self.has_met_unknown_code.take()
    }

    /// If generated code has been met and it is time to, rereads it and calls `then`.
    pub fn when_generated_code_is_due(&mut self, then: impl FnOnce(&Self)) -> bool {
        if !self.has_met_generated_code.take() || !self.rereading.is_due() {
            return false;
        }
        let start = Instant::now();
        if !self.reread_generated_code() {
            self.live = Process::open_with(self.process, &self.search).ok();
        }
        let unopened =
            self.regions.iter().filter(|(_, it)| it.module.is_none() && it.mapping.inode != 0);
        let in_live = |(&start, _): (&u64, _)| self.live.as_ref()?.module_at(start);
        self.out_of_reach = unopened.filter_map(in_live).collect();
        then(self);
        self.rereading.note(start, PARTS);
        true
    }

    /// False if there has been none.
    pub fn reread_generated_code(&mut self) -> bool {
        self.live.as_mut().map(Process::refresh).is_some()
    }

    fn open(&self, mapping: Mapping) -> Region {
        let module = match mapping.inode {
            0 if mapping.path == Path::new(VDSO) => vdso_at(mapping.range.start),
            0 => None,
            _ => self.open_file(&mapping),
        };
        Region { end: mapping.range.end, mapping: mapping.into(), module }
    }

    fn open_file(&self, Mapping { range, offset, inode, path }: &Mapping) -> Option<RemoteModule> {
        let inside = self.search.clone().sysroot(format!("/proc/{}/root", self.thread));
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let (ours, its) = (identity(path), identity(&inside.in_sysroot(path)));
        let is_mapped = |file: Option<(u64, u64)>| file.is_some_and(|(_, own)| own == *inode);
        // The way through `/proc` ends with the process, and debug files are looked for later.
        let search = match (is_mapped(ours), is_mapped(its)) {
            (_, true) if ours != its => &inside,
            (true, _) => &self.search,
            _ => return None,
        };
        RemoteModule::from_mapping(&Binary::new(path, None), range.clone(), *offset, search).ok()
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.end).then_some(region)
    }
}

const VDSO: &str = "[vdso]";

/// Every process of one architecture has the same.
fn vdso_at(start: u64) -> Option<RemoteModule> {
    static IMAGE: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
        let mappings = proc::executable_mappings(std::process::id())?;
        let range = mappings.into_iter().find(|mapping| mapping.path == Path::new(VDSO))?.range;
        Some(
            Excerpt::read(std::process::id(), range.start, (range.end - range.start) as usize)
                .bytes,
        )
    });
    RemoteModule::from_image(VDSO, start, IMAGE.clone()?).ok()
}

impl AddressSpace for Code {
    /// Only what no file holds, and that as it is now.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let is_wanted = match self.region_at(address) {
            Some(region) => region.module.is_none(),
            // The tables of a file that is out of reach.
            None => self.out_of_reach.iter().any(|module| module.contains(address)),
        };
        let is_read = is_wanted && self.pages.read(self.thread, address, buffer).is_some();
        if is_read { Ok(()) } else { Err(Error::UnreadableMemory(address)) }
    }

    fn module_at(&self, address: u64) -> Option<RemoteModule> {
        let Some(region) = self.region_at(address) else {
            self.has_met_unknown_code.set(true);
            return None;
        };
        region.module.clone().or_else(|| {
            self.has_met_generated_code.set(true);
            // What it knows may be from another time than the region.
            let is_same_file = |module: &RemoteModule| {
                let [own, mapped] = [module.path(), &region.mapping.path].map(Path::as_os_str);
                mapped.as_encoded_bytes().starts_with(own.as_encoded_bytes())
            };
            self.live
                .as_ref()?
                .module_at(address)
                .filter(|it| it.is_generated() || is_same_file(it))
        })
    }

    fn is_executable(&self, address: u64) -> bool {
        self.holds(address)
    }

    fn generated_name(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        self.live.as_ref()?.generated_name(address)
    }
}
