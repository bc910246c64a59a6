//! The memory of another process, as it is now.

use std::cell::RefCell;
use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use unwind_cursor::Error;

/// Fills as much of `buffer` as is readable, and returns how much that is.
pub fn read(thread: u32, address: u64, buffer: &mut [u8]) -> usize {
    let source = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    process_vm_readv(Pid::from_raw(thread as i32), &mut [IoSliceMut::new(buffer)], &source)
        .unwrap_or(0)
}

/// Bytes that have been copied from a process.
#[derive(Default)]
pub struct Excerpt {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Excerpt {
    /// It is shorter if the readable memory ends.
    pub fn read(thread: u32, address: u64, len: usize) -> Self {
        let mut bytes = vec![0; len];
        let len = read(thread, address, &mut bytes);
        bytes.truncate(len);
        Self { address, bytes }
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.len() as u64)
    }

    #[inline]
    pub fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(address.wrapping_sub(self.address) as usize..)?.get(..len)
    }
}

/// That of a thread which stands still. It is read as a walk needs it, in pieces that grow.
pub struct Standing {
    thread: u32,
    pieces: RefCell<Vec<Excerpt>>,
}

impl Standing {
    pub fn new(thread: u32) -> Self {
        Self { thread, pieces: RefCell::default() }
    }

    #[inline]
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let mut pieces = self.pieces.borrow_mut();
        if let Some(bytes) = pieces.iter().rev().find_map(|piece| piece.get(address, buffer.len()))
        {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        let piece = self.next_piece(&pieces, address, buffer.len());
        buffer.copy_from_slice(
            piece.get(address, buffer.len()).ok_or(Error::UnreadableMemory(address))?,
        );
        pieces.push(piece);
        Ok(())
    }

    fn next_piece(&self, pieces: &[Excerpt], address: u64, least: usize) -> Excerpt {
        const PAGE: usize = 4096;
        const MAX_LEN: usize = 64 << 10;
        // A walk that has used one piece up is likely to go on.
        let before = pieces.iter().rfind(|it| address.wrapping_sub(it.end()) < PAGE as u64);
        let len = before.map_or(2 * PAGE, |piece| (2 * piece.bytes.len()).min(MAX_LEN));
        let lead = address as usize % PAGE;
        Excerpt::read(self.thread, address - lead as u64, len.max(lead + least))
    }
}
