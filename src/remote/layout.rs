//! From a list of mapped files to modules, by the ELF headers that they begin with.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use super::module::Description;
use super::{AddressSpace, RemoteModule};
use crate::cfi::{Bytes, SearchTable};
use crate::symbolize::frames::Frames;
use crate::symbolize::search::path_of;
use crate::symbolize::{Binary, SearchPaths};

pub(super) const PAGE: u64 = 4096;

/// Part of a file in memory.
pub(super) struct Mapping<'a> {
    pub range: Range<u64>,
    pub offset: u64,
    /// As the kernel gives it.
    pub path: &'a Path,
}

/// A file's program headers.
pub(super) struct Headers(Vec<ProgramHeader64<Le>>);

impl Headers {
    /// Those of a file that begins with these bytes.
    pub fn parse(start: &[u8]) -> Option<Self> {
        Some(Self(FileHeader64::<Le>::parse(start).ok()?.program_headers(Le, start).ok()?.to_vec()))
    }

    pub fn find(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.0.iter().filter(move |segment| segment.p_type(Le) == kind)
    }

    /// In the file's addresses, from its ELF header to its last byte.
    pub fn extent(&self) -> Option<Range<u64>> {
        let first = self.find(elf::PT_LOAD).next()?;
        let ends =
            self.find(elf::PT_LOAD).map(|load| load.p_vaddr(Le).saturating_add(load.p_memsz(Le)));
        Some(first.p_vaddr(Le).wrapping_sub(first.p_offset(Le))..ends.max()?)
    }

    fn build_id(&self, bias: u64, space: &impl AddressSpace) -> Option<Vec<u8>> {
        self.find(elf::PT_NOTE).find_map(|segment| {
            let notes = copy(
                space,
                segment.p_vaddr(Le).wrapping_add(bias),
                segment.p_filesz(Le).min(PAGE),
            )?;
            let notes =
                NoteIterator::<FileHeader64<Le>>::new(Le, segment.p_align(Le), &notes).ok()?;
            let mut notes =
                notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
            Some(notes.find(|note| note.n_type(Le) == elf::NT_GNU_BUILD_ID)?.desc().into())
        })
    }

    /// The unwind table from memory, for want of the file.
    pub fn copy_frames(
        &self,
        bias: u64,
        code_base: u64,
        space: &impl AddressSpace,
    ) -> Option<Frames> {
        /// Several times the largest `.eh_frame` of a browser.
        const MAX_LEN: u64 = 256 << 20;
        let header = self.find(elf::PT_GNU_EH_FRAME).next()?.p_vaddr(Le);
        let start = copy(space, header.wrapping_add(bias), 12)?;
        let (address, _) = SearchTable::from_header(Bytes::new(header, &start))?;
        let len = self.find(elf::PT_LOAD).find_map(|load| {
            load.p_filesz(Le)
                .checked_sub(address.checked_sub(load.p_vaddr(Le))?)
                .filter(|&len| len > 0)
        })?;
        let address = address.wrapping_add(bias);
        Some(Frames::copied(address, copy(space, address, len.min(MAX_LEN))?, code_base))
    }
}

fn copy(space: &impl AddressSpace, address: u64, len: u64) -> Option<Vec<u8>> {
    // A length that is not there costs no memory.
    space.read(address.checked_add(len)?.checked_sub(1)?, &mut [0]).ok()?;
    let mut bytes = vec![0; len as usize];
    space.read(address, &mut bytes).ok().and(Some(bytes))
}

pub(super) fn vdso(start: u64, space: &impl AddressSpace) -> Option<RemoteModule> {
    // Its section headers come last.
    let header = copy(space, start, size_of::<FileHeader64<Le>>() as u64)?;
    let header = FileHeader64::<Le>::parse(&*header).ok()?;
    let len = header
        .e_shoff(Le)
        .checked_add(u64::from(header.e_shnum.get(Le)) * 64)
        .filter(|&len| len < 1 << 20)?;
    RemoteModule::from_image("[vdso]", start, copy(space, start, len)?).ok()
}

/// Takes the mappings of the next module from the front of `mappings`, and describes it. `None` if
/// they turn out to be no module's.
pub(super) fn take_module(
    mappings: &mut &[Mapping<'_>],
    space: &impl AddressSpace,
    search: &Arc<SearchPaths>,
) -> Option<Description> {
    let first = mappings.split_off_first().filter(|first| first.offset == 0)?;
    let undeleted = first.path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    let (start, path) = (first.range.start, undeleted.map_or(first.path, path_of));
    // A core may lack the first page, and then only the file can say how it is laid out.
    let in_memory = copy(space, start, PAGE).map(|page| Headers::parse(&page));
    let on_disk = || Headers::parse(&crate::symbolize::elf::map(&search.in_sysroot(path)).ok()?);
    let extent = match &in_memory {
        Some(headers) => headers.as_ref()?.extent()?,
        None => on_disk().and_then(|headers| headers.extent()).unwrap_or(0..u64::MAX),
    };

    // A file that is mapped as data, or loaded twice, must not swallow its neighbours.
    let limit = start.saturating_add(extent.end.saturating_sub(extent.start));
    let belongs = |next: &&Mapping<'_>| next.path == first.path && next.range.start < limit;
    let others = mappings.split_off(..mappings.iter().take_while(belongs).count())?;
    let (end, bias) = (others.last().unwrap_or(first).range.end, start.wrapping_sub(extent.start));

    let headers = in_memory.flatten();
    let id = headers.as_ref().and_then(|headers| headers.build_id(bias, space));
    let description =
        Description::new(start..end, bias, Binary::new(path, id.as_deref()), search.clone());
    Some(Description {
        is_unchecked: id.is_none(),
        is_deleted: undeleted.is_some(),
        headers,
        ..description
    })
}
