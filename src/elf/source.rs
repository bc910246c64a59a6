//! Where an ELF file's bytes come from.

use std::cell::Cell;

use object::Pod;

use crate::error::Error;

/// Fills a buffer from an address or an offset.
pub(crate) type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<(), Error>;

/// Bytes by their offset in a file, or by their address in memory.
pub(crate) trait Source {
    fn bytes(&self, at: u64, len: u64) -> Option<&[u8]>;
}

impl dyn Source + '_ {
    pub fn array<T: Pod>(&self, at: u64, count: u64) -> Option<&[T]> {
        object::slice_from_all_bytes(self.bytes(at, count.checked_mul(size_of::<T>() as u64)?)?)
            .ok()
    }
}

impl Source for &[u8] {
    fn bytes(&self, at: u64, len: u64) -> Option<&[u8]> {
        self.get(at as usize..)?.get(..len as usize)
    }
}

/// Copies what is asked for into a buffer, for as long as that has room.
pub(crate) struct Copies<'a> {
    room: Cell<&'a mut [u8]>,
    read: Read<'a>,
}

impl<'a> Copies<'a> {
    pub fn new(buffer: &'a mut [u8], read: Read<'a>) -> Self {
        Self { room: Cell::new(buffer), read }
    }
}

impl Source for Copies<'_> {
    fn bytes(&self, at: u64, len: u64) -> Option<&[u8]> {
        let room = self.room.take();
        let len = len as usize;
        if len > room.len() || (self.read)(at, &mut room[..len]).is_err() {
            self.room.set(room);
            return None;
        }
        let (copy, rest) = room.split_at_mut(len);
        self.room.set(rest);
        Some(copy)
    }
}

/// A [`Read`] of a file that is in memory.
pub(crate) fn read_from(file: &[u8]) -> impl Fn(u64, &mut [u8]) -> Result<(), Error> {
    move |offset, buffer| {
        let stored = Source::bytes(&file, offset, buffer.len() as u64);
        buffer.copy_from_slice(stored.ok_or(Error::UnreadableMemory(offset))?);
        Ok(())
    }
}
