//! Has the kernel copy memory. Unlike a probe and a load, that cannot race with `munmap`.

use super::file::File;
use super::{PAGE, check, ignoring_tags, is_readable_with_some_tag, thread_id};
use crate::arch::machine::{load, syscall};
use crate::error::Error;

/// Fills `buffer` from the memory of the process that has this `thread`.
pub(crate) fn copy_from_process(thread: u32, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
    let len = buffer.len() as u64;
    let [local, remote] = [[buffer.as_mut_ptr() as u64, len], [address, len]];
    let arguments = [thread.into(), &raw const local as u64, 1, &raw const remote as u64, 1, 0];
    // SAFETY: The arrays have the layout of an `iovec`, and the kernel writes within the buffer.
    match check(unsafe { syscall(libc::SYS_process_vm_readv, arguments) }) {
        Ok(count) if count == len => Ok(()),
        Ok(_) | Err(Error::System(libc::EFAULT)) => Err(Error::UnreadableMemory(address)),
        Err(error) => Err(error),
    }
}

/// Fills `buffer` from this process's memory.
#[inline(never)]
pub(crate) fn copy_memory(address: u64, buffer: &mut [u8]) -> Result<(), Error> {
    match copy_from_process(thread_id(), address, buffer) {
        // qemu lacks the call, and sandboxes forbid it.
        Err(Error::System(_)) => {}
        result => return result,
    }
    match copy_through_pipe(address, buffer) {
        Err(Error::System(_)) => copy_after_probing(address, buffer),
        result => result,
    }
}

fn copy_through_pipe(address: u64, buffer: &mut [u8]) -> Result<(), Error> {
    let (mut ends, flags) = ([0u32; 2], libc::O_CLOEXEC | libc::O_NONBLOCK);
    // SAFETY: The kernel writes two descriptors.
    check(unsafe { syscall(libc::SYS_pipe2, [&raw mut ends as u64, flags as u64, 0, 0, 0, 0]) })?;
    let [output, input] = ends.map(|end| File(end.into()));
    // Every pipe holds a page.
    for (index, piece) in (0..).zip(buffer.chunks_mut(PAGE as usize)) {
        let (start, len) = (address.wrapping_add(index * PAGE), piece.len());
        // SAFETY: The kernel only reads, and fails where it cannot.
        let written = unsafe { syscall(libc::SYS_write, [input.0, start, len as u64, 0, 0, 0]) };
        if written != len as i64 || output.read(piece)? != len {
            return Err(Error::UnreadableMemory(start));
        }
    }
    Ok(())
}

/// The last resort, for a sandboxed process without a free descriptor.
fn copy_after_probing(address: u64, buffer: &mut [u8]) -> Result<(), Error> {
    for (offset, byte) in (0..).zip(buffer) {
        let at = address.wrapping_add(offset);
        if (offset == 0 || at % PAGE == 0) && !is_readable_with_some_tag(at) {
            return Err(Error::UnreadableMemory(at));
        }
        // SAFETY: The aligned word lies in a page that has just been probed.
        let word = ignoring_tags(|| unsafe { load(at & !7) });
        *byte = word.to_le_bytes()[at as usize % 8];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_copies_what_is_there_and_refuses_what_is_not() {
        let source: Vec<u8> = (0..10_000).map(|number: u32| (number % 251) as u8).collect();
        for copy in [copy_memory, copy_through_pipe, copy_after_probing] {
            let mut buffer = vec![0; 9000];
            assert_eq!(copy(source.as_ptr() as u64 + 3, &mut buffer), Ok(()));
            assert_eq!(buffer, source[3..9003]);
            assert_eq!(copy(16, &mut buffer), Err(Error::UnreadableMemory(16)));
        }
    }
}
