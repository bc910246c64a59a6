//! MiniDebugInfo: the small ELF file with symbols that some distributions leave in a stripped one.

use object::LittleEndian as Le;
use xz4rust::{XzError, XzNextBlockResult, XzStaticDecoder};

use super::file::ModuleFile;
use crate::elf::inflation_limit;
use crate::error::Error;
use crate::sys::Pages;

/// That file, followed by zeros. An error is a shortage that may pass.
#[inline(never)]
pub(super) fn symbols(file: &ModuleFile) -> Result<Option<Pages>, Error> {
    let section = file.with_sections(|sections| sections.named(b".gnu_debugdata\0"));
    let file_size = file.file.stamp()?.size;
    let Some(section) = section.filter(|it| it.sh_size.get(Le) <= file_size) else {
        return Ok(None);
    };
    let len = section.sh_size.get(Le) as usize;
    let mut stored = Pages::with_bytes(len)?;
    let stored = &mut stored.bytes_mut()[..len];
    if file.file.read_at(section.sh_offset.get(Le), stored).is_err() {
        return Ok(None);
    }
    // The dictionaries of `xz` and of `xz -9`.
    match inflate::<{ 8 << 20 }>(stored)? {
        Err(Failure::Dictionary) => Ok(inflate::<{ 64 << 20 }>(stored)?.ok()),
        inflated => Ok(inflated.ok()),
    }
}

enum Failure {
    /// The stream needs a larger one.
    Dictionary,
    Other,
}

#[inline(never)]
fn inflate<const DICTIONARY: usize>(mut input: &[u8]) -> Result<Result<Pages, Failure>, Error> {
    let size = size_of::<XzStaticDecoder<DICTIONARY>>();
    let memory = Pages::with_bytes(size)?;
    // SAFETY: The pages are aligned and large enough, and serve nothing else until they are dropped.
    let decoder = unsafe {
        &mut *XzStaticDecoder::<DICTIONARY>::init_or_reset_at_address(memory.as_ptr().cast(), size)
    };
    let limit = inflation_limit(input.len());
    let (mut output, mut len) = (Pages::with_bytes(8 * input.len())?, 0);
    while len as u64 <= limit {
        match decoder.decode(input, &mut output.bytes_mut()[len..]) {
            Ok(XzNextBlockResult::EndOfStream(..)) => return Ok(Ok(output)),
            Err(XzError::DictionaryTooLarge(_)) => return Ok(Err(Failure::Dictionary)),
            Ok(XzNextBlockResult::NeedMoreData(taken, given)) if taken + given > 0 => {
                (input, len) = (&input[taken..], len + given);
            }
            _ => break,
        }
        if len == output.bytes().len() {
            let mut larger = Pages::with_bytes(2 * len)?;
            larger.bytes_mut()[..len].copy_from_slice(output.bytes());
            output = larger;
        }
    }
    Ok(Err(Failure::Other))
}
