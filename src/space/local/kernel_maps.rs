//! What `/proc` says of a mapping, and so of a module's file.
//!
//! Once the main thread has ended, the files under `/proc/self` are empty, and only those of
//! another thread work. qemu translates only the former.

use std::ffi::CStr;
use std::fmt::Write;
use std::ops::Range;

use arrayvec::ArrayString;
use object::LittleEndian as Le;
use object::elf::PF_W;

use crate::elf::Segments;
use crate::error::Error;
use crate::mappings::{Mapping, without_deleted};
use crate::sys::{self, File, PAGE, Scratch};

pub(super) const EXECUTABLE: [&CStr; 2] = [c"/proc/self/exe", c"/proc/thread-self/exe"];
const MAPS: [&CStr; 2] = [c"/proc/self/maps", c"/proc/thread-self/maps"];

/// The mapping that tells most about a module's file.
pub(super) struct FileMapping {
    pub range: Range<u64>,
    pub inode: u64,
    pub path_len: usize,
}

/// Copies the path into `path`, with a NUL. `Ok(None)` if there is no `/proc`, or no file is mapped.
///
/// It looks at the module's data: the code may have been moved to other memory, such as huge pages.
#[inline(never)]
pub(super) fn find(
    segments: Segments<'_>,
    bias: u64,
    path: &mut [u8],
) -> Result<Option<FileMapping>, Error> {
    let data = segments.loads().filter(|load| Segments::has(load, PF_W));
    for load in data.chain(segments.loads()).filter(|load| load.p_filesz.get(Le) != 0) {
        let address = load.p_vaddr.get(Le).wrapping_add(bias);
        for maps in MAPS {
            match find_in(maps, address, path) {
                Ok(Some(mapping)) if mapping.inode != 0 => return Ok(Some(mapping)),
                Ok(Some(_)) => break,
                Err(error) if sys::is_shortage(error) => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
    }
    Ok(None)
}

fn find_in(maps: &CStr, address: u64, path: &mut [u8]) -> Result<Option<FileMapping>, Error> {
    let found = with_mapping(maps, address, |mapping| {
        let path_len = mapping.path.len();
        *path.get_mut(path_len)? = 0;
        path[..path_len].copy_from_slice(mapping.path);
        Some(FileMapping { range: mapping.range, inode: mapping.inode, path_len })
    });
    found.map(Option::flatten)
}

/// The mapping that holds `address`, if it is executable.
#[inline(never)]
pub(super) fn executable_around(address: u64) -> Option<Range<u64>> {
    let if_executable = |mapping: Mapping<'_>| mapping.is_executable.then_some(mapping.range);
    MAPS.iter().find_map(|maps| with_mapping(maps, address, if_executable).ok()?)?
}

#[inline(always)]
fn with_mapping<T>(
    maps: &CStr,
    address: u64,
    use_mapping: impl FnOnce(Mapping<'_>) -> T,
) -> Result<Option<T>, Error> {
    let (file, mut buffer, mut len) = (File::open(maps)?, Scratch::new()?, 0);
    loop {
        match file.read(&mut buffer[len..])? {
            0 => return Ok(None),
            more => len += more,
        }
        let whole =
            buffer[..len].iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        for line in buffer[..whole].split(|&byte| byte == b'\n') {
            if let Some(mapping) = Mapping::parse(line)
                && mapping.range.contains(&address)
            {
                return Ok(Some(use_mapping(mapping)));
            }
        }
        buffer.copy_within(whole..len, 0);
        len -= whole;
    }
}

/// Like [`find`], for the path alone. Usually this needs no descriptor, and no search through all
/// of the process's mappings.
#[inline(always)]
pub(super) fn path(segments: Segments<'_>, bias: u64, path: &mut [u8]) -> Option<usize> {
    // Memory to which code has been moved may have a file too, but a deleted one.
    if let Some(Target::Present(len)) = read_first_link(segments, bias, path) {
        return Some(len);
    }
    Some(find(segments, bias, path).ok()??.path_len)
}

#[inline(never)]
fn read_first_link(segments: Segments<'_>, bias: u64, path: &mut [u8]) -> Option<Target> {
    Link::to_first(segments, bias)?.read(path)
}

pub(super) enum Target {
    /// With the length of its path.
    Present(usize),
    Deleted,
}

/// The name of a link to a mapping's file. Opening it takes privileges, but reading it does not.
pub(super) struct Link(ArrayString<72>);

impl Link {
    /// To the mapping of the first segment, unless that has been split or joined with another.
    pub fn to_first(segments: Segments<'_>, bias: u64) -> Option<Self> {
        let page = sys::auxiliary_value(libc::AT_PAGESZ).max(PAGE);
        let first = Segments::range_of(segments.loads().next()?);
        let (start, end) = (first.start.wrapping_add(bias), first.end.wrapping_add(bias));
        Some(Self::to(start & !(page - 1)..end.checked_next_multiple_of(page)?))
    }

    /// Copies the file's path into `path`, with a NUL.
    pub fn read(&self, path: &mut [u8]) -> Option<Target> {
        let len = sys::read_link(self.as_c_str(), path).ok()?;
        *path.get_mut(len)? = 0;
        Some(if without_deleted(&path[..len]).is_some() {
            Target::Deleted
        } else {
            Target::Present(len)
        })
    }

    #[inline(never)]
    pub fn to(mapping: Range<u64>) -> Self {
        // `thread-self` has no such links, but leads to `PID/task/TID`, in the numbers of this `/proc`.
        let mut target = [0; 32];
        let len = sys::read_link(c"/proc/thread-self", &mut target).unwrap_or(0);
        let thread = str::from_utf8(&target[..len]).ok().and_then(|target| target.rsplit_once('/'));
        let (thread, mut link) = (thread.map_or("self", |(_, thread)| thread), ArrayString::new());
        // A name that does not fit has no NUL, and leads nowhere.
        let _ = write!(link, "/proc/{thread}/map_files/{:x}-{:x}\0", mapping.start, mapping.end);
        Self(link)
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}
