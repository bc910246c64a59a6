//! The threads of a process, from `/proc`.

use std::ffi::CStr;

use super::check;
use super::file::File;
use crate::arch::machine::syscall;
use crate::error::Error;

/// Gives `visit` the ID of each thread in a `task` directory. `opendir` would allocate.
pub(crate) fn list(directory: &CStr, mut visit: impl FnMut(u32)) -> Result<(), Error> {
    const LENGTH: usize = std::mem::offset_of!(libc::dirent64, d_reclen);
    const NAME: usize = std::mem::offset_of!(libc::dirent64, d_name);
    let (directory, mut buffer) = (File::open(directory)?, [0u8; 8192]);
    loop {
        let arguments = [directory.0, buffer.as_mut_ptr() as u64, buffer.len() as u64, 0, 0, 0];
        // SAFETY: The kernel writes within the buffer.
        let len = check(unsafe { syscall(libc::SYS_getdents64, arguments) })?;
        let mut entries = &buffer[..len as usize];
        if entries.is_empty() {
            return Ok(());
        }
        while entries.len() > NAME {
            let name = CStr::from_bytes_until_nul(&entries[NAME..]).unwrap_or_default();
            if let Ok(id) = name.to_str().unwrap_or_default().parse() {
                visit(id);
            }
            entries = &entries[u16::from_le_bytes([entries[LENGTH], entries[LENGTH + 1]]).into()..];
        }
    }
}
